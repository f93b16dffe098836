"""Forecast whether a full run would give a Worse verdict, from a random prefix of its cases."""

from functools import lru_cache
from typing import Literal

from eval_pipeline.statistics.power import compute_flips_needed

VerdictForecast = Literal["worse", "not_worse"]

# Ten interim analyses at `_INTERIM_ALPHA` each bound the forecast's error rate at 1%.
_INTERIM_PERCENTS = (1, 2, 5, 10, 20, 35, 50, 65, 80, 90)
_INTERIM_ALPHA = 0.001


class EarlyStopRule:
    """One check's rule, for the `remaining` cases that can only break or stay right.

    `fixed` and `broke` are the counted flips among the other cases, which are all asked first.
    `forecast` is None until it is settled, which it may be from the start, and then never changes.
    """

    def __init__(self, fixed: int, broke: int, remaining: int) -> None:
        self.remaining = remaining
        # The breaks among the remaining cases that make the check Worse.
        self.needed = compute_flips_needed(fixed) - broke
        self.seen = self.breaks = 0
        self._interim_counts = {-(-remaining * percent // 100) for percent in _INTERIM_PERCENTS}
        self.forecast = self._forecast_exactly()

    @property
    def next_interim_count(self) -> int:
        """The number of cases at which the next interim analysis occurs."""
        return min((look for look in self._interim_counts if look > self.seen), default=self.remaining)

    def add_case(self, broke: bool) -> VerdictForecast | None:
        """Record the next case and return the forecast.

        Call in shuffled order: completion order would be biased towards fast answers.
        """
        if self.forecast is None:
            self.seen += 1
            self.breaks += broke
            self.forecast = self._forecast_exactly()
            if self.forecast is None and self.seen in self._interim_counts:
                self.forecast = _forecast_from_sample(self.remaining, self.needed, self.seen, self.breaks)
        return self.forecast

    def _forecast_exactly(self) -> VerdictForecast | None:
        if self.breaks >= self.needed:
            return "worse"
        return "not_worse" if self.breaks + self.remaining - self.seen < self.needed else None


@lru_cache(maxsize=4096)
def _forecast_from_sample(remaining: int, needed: int, seen: int, breaks: int) -> VerdictForecast | None:
    from scipy.stats import hypergeom

    if hypergeom.sf(breaks - 1, remaining, needed - 1, seen) <= _INTERIM_ALPHA:
        return "worse"
    return "not_worse" if hypergeom.cdf(breaks, remaining, needed, seen) <= _INTERIM_ALPHA else None
