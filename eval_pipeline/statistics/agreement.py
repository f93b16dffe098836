"""Agreement between a judge's verdicts and human marks of the same rows."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from eval_pipeline.statistics.rates import compute_wilson_interval

# The default number of rows sampled for marking.
DEFAULT_MARK_SAMPLE_SIZE = 50
_POSTERIOR_DRAWS = 20_000


class IntervalEstimate(NamedTuple):
    value: float
    range: tuple[float, float]


class AgreementCounts(NamedTuple):
    """The confusion matrix of judge verdicts and human marks."""

    both_pass: int
    wrongly_passed: int
    wrongly_failed: int
    both_fail: int

    @classmethod
    def from_verdicts(cls, verdicts_and_marks: Iterable[tuple[bool, bool]]) -> AgreementCounts:
        counts = Counter(verdicts_and_marks)
        return cls(counts[True, True], counts[True, False], counts[False, True], counts[False, False])

    @property
    def agreed_count(self) -> int:
        return self.both_pass + self.both_fail


def estimate_kappa(counts: AgreementCounts) -> IntervalEstimate | None:
    """Estimate Cohen's kappa. Return None if all verdicts and marks have the same value."""
    if sum(counts) in (counts.both_pass, counts.both_fail):
        return None
    import numpy as np

    # The usual standard error is zero at perfect agreement, so use the Jeffreys posterior interval.
    tables = np.random.default_rng(0).dirichlet(np.array(counts) + 0.5, _POSTERIOR_DRAWS)
    low, high = np.quantile(_compute_kappa(*tables.T), [0.025, 0.975])
    value = _compute_kappa(*counts)
    return IntervalEstimate(value, (min(float(low), value), max(float(high), value)))


def _compute_kappa(a: Any, b: Any, c: Any, d: Any) -> Any:
    return 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))


def estimate_corrected_rate(
    passed: int, scored: int, sample: AgreementCounts, unmarked_passed: int = 0, unmarked_failed: int = 0
) -> IntervalEstimate:
    """Estimate the human pass rate, given that the judge passed `passed` of `scored` rows.

    `sample` must be random. `unmarked_passed` and `unmarked_failed` count the sampled rows without a
    mark, by judge verdict. They may not be missing at random, so the interval covers either outcome.
    """
    pass_rate = passed / scored
    passed_stratum = _estimate_stratum_rate(sample.both_pass, sample.wrongly_passed, default=1.0)
    failed_stratum = _estimate_stratum_rate(sample.wrongly_failed, sample.both_fail, default=0.0)
    value = pass_rate * passed_stratum.value + (1 - pass_rate) * failed_stratum.value
    judged_interval = compute_wilson_interval(passed, scored)
    assert judged_interval is not None
    # The change in the result at the bounds of each of the three rates (Zou and Donner's MOVER).
    deviations = [
        sorted(weight * (bound - rate) for bound in interval)
        for weight, rate, interval in (
            (pass_rate, *passed_stratum),
            (1 - pass_rate, *failed_stratum),
            (passed_stratum.value - failed_stratum.value, pass_rate, judged_interval),
        )
    ]
    lower_margin, upper_margin = (math.hypot(*side) for side in zip(*deviations, strict=True))
    # Unmarked rows shift both strata at once, so their effects add up where sampling errors would not.
    shifts = [
        (pass_rate, passed_stratum.value, unmarked_passed, sample.both_pass + sample.wrongly_passed),
        (1 - pass_rate, failed_stratum.value, unmarked_failed, sample.wrongly_failed + sample.both_fail),
    ]
    for weight, rate, unmarked, marked in shifts:
        if marked:
            lower_margin += weight * rate * unmarked / (marked + unmarked)
            upper_margin += weight * (1 - rate) * unmarked / (marked + unmarked)
    return IntervalEstimate(value, (max(0.0, value - lower_margin), min(1.0, value + upper_margin)))


def _estimate_stratum_rate(passes: int, fails: int, default: float) -> IntervalEstimate:
    interval = compute_wilson_interval(passes, passes + fails)
    return (
        IntervalEstimate(passes / (passes + fails), interval)
        if interval
        else IntervalEstimate(default, (0.0, 1.0))
    )


def find_best_threshold(
    scores_and_marks: Sequence[tuple[float, bool]], current: float, *, passes_below: bool
) -> tuple[float, int]:
    """Return the threshold that agrees with the most marks, and that count.

    Ties go to the threshold nearest to `current`.
    """
    sign = -1 if passes_below else 1
    # The change in agreement when the threshold is raised past each score.
    gains: Counter[float] = Counter()
    for score, mark in scores_and_marks:
        gains[score] += -sign if mark else sign
    agreed = sum(mark != passes_below for _, mark in scores_and_marks)
    candidates = []
    for low, high in pairwise([0.0, *sorted(gains), 1.0]):
        if low < high:
            candidates.append((agreed, _round_midpoint(low, high)))
        agreed += gains[high]
    agreed, threshold = max(candidates, key=lambda candidate: (candidate[0], -abs(candidate[1] - current)))
    return threshold, agreed


def _round_midpoint(low: float, high: float) -> float:
    middle = (low + high) / 2
    return next(
        (rounded for digits in range(1, 9) if low < (rounded := round(middle, digits)) < high), middle
    )
