"""Judge the change between two runs from the counts of their paired answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from eval_pipeline.statistics.numeric import TOLERANCE, is_below
from eval_pipeline.statistics.power import compute_detectable_drop, compute_flips_needed, estimate_extra_cases
from eval_pipeline.statistics.sign_test import ALPHA, compute_cluster_mid_p, compute_mid_p
from eval_pipeline.statistics.tango import compute_tango_interval

__all__ = [
    "ALPHA",
    "DEFAULT_CONFIDENCE_LEVEL",
    "NEAR_THRESHOLD_MARGIN",
    "TOLERANCE",
    "Change",
    "Flips",
    "PairedCounts",
    "Verdict",
    "VerdictNote",
    "assess_non_inferiority",
    "compute_p_worse",
    "compute_verdict",
    "judge_change",
]

DEFAULT_CONFIDENCE_LEVEL = 0.90
NEAR_THRESHOLD_MARGIN = 0.05

_NEAR_ALPHA = 0.025
_MIN_FLIPS_TO_LEAN = 3
_MIN_RELIABLE_CLUSTERS = 30

VerdictNote = Literal["close_call", "near_edge_left_out"]


class Verdict(StrEnum):
    BETTER = "better"
    LEANING_BETTER = "leaning_better"
    CANT_TELL = "cant_tell"
    LEANING_WORSE = "leaning_worse"
    WORSE = "worse"
    NOT_ASKED = "not_asked"


@dataclass(frozen=True)
class Flips:
    """Pairs that went from wrong to right (`fixed`) and from right to wrong (`broke`).

    `nets` maps a cluster's fixed minus broke to the number of such clusters; a net of zero may be
    left out. It is None when every case is its own cluster.
    """

    fixed: int = 0
    broke: int = 0
    nets: Mapping[int, int] | None = None

    @property
    def total(self) -> int:
        return self.fixed + self.broke


@dataclass(frozen=True)
class PairedCounts:
    """All `flips`, those `near` the edge, and the `clear` rest (None: the same as `flips`).

    `clusters` is the number of clusters among the pairs, or None when there are none.
    """

    pairs: int
    flips: Flips
    near: Flips = Flips()
    clear: Flips | None = None
    clusters: int | None = None


@dataclass(frozen=True)
class Change:
    """The p-values, verdict, `flips_needed` and `more_cases` use the counted flips; the rest use all."""

    pairs: int
    fixed: int
    broke: int
    near_edge_left_out: int
    change: float | None
    range: tuple[float, float] | None
    p_worse: float
    p_better: float
    verdict: Verdict
    note: VerdictNote | None
    reaches_zero: bool
    rough: bool
    design_effect: float
    flips_needed: int | None
    more_cases: int | None
    detectable_drop: float | None


def compute_p_worse(flips: Flips) -> float:
    return (
        compute_mid_p(flips.fixed, flips.broke) if flips.nets is None else compute_cluster_mid_p(flips.nets)
    )


def compute_verdict(flips: Flips, edge: float = DEFAULT_CONFIDENCE_LEVEL) -> Verdict:
    return _classify_p_value(compute_p_worse(flips), flips, edge)


def judge_change(
    counts: PairedCounts, edge: float = DEFAULT_CONFIDENCE_LEVEL, near_edge: bool = True
) -> Change:
    """Return the verdict and statistics for `counts`, with `edge` as the confidence level for leaning.

    If `near_edge` is false, near-threshold flips always count towards the verdict.
    """
    pairs, flips = counts.pairs, counts.flips
    counted = _select_counted_flips(counts) if near_edge else flips
    excluded_count = flips.total - counted.total
    p_value = compute_p_worse(counted)
    verdict = _classify_p_value(p_value, counted, edge)
    leaning = verdict in (Verdict.LEANING_BETTER, Verdict.LEANING_WORSE)
    clustered = flips.nets is not None if counts.clusters is None else counts.clusters < pairs
    design_effect = _compute_design_effect(counts)
    interval = (
        compute_tango_interval(
            pairs / design_effect, flips.fixed / design_effect, flips.broke / design_effect
        )
        if pairs
        else None
    )
    return Change(
        pairs=pairs,
        fixed=flips.fixed,
        broke=flips.broke,
        near_edge_left_out=excluded_count,
        change=(flips.fixed - flips.broke) / pairs if pairs else None,
        range=interval,
        p_worse=p_value,
        p_better=1 - p_value,
        verdict=verdict,
        note=_select_note(verdict, interval, excluded_count),
        reaches_zero=interval is not None and _get_interval_sign(interval) == 0,
        rough=clustered and counts.clusters is not None and counts.clusters < _MIN_RELIABLE_CLUSTERS,
        design_effect=design_effect,
        flips_needed=None if clustered else compute_flips_needed(min(counted.fixed, counted.broke)),
        more_cases=estimate_extra_cases(pairs, counted.fixed, counted.broke)
        if leaning and not clustered
        else None,
        detectable_drop=_estimate_detectable_drop(counts, design_effect),
    )


def assess_non_inferiority(
    interval: tuple[float, float] | None, margin: float
) -> Literal["pass", "fail", "undecided"]:
    """Return whether `interval` excludes a drop as large as `margin`, shows one, or does neither."""
    if interval is None:
        return "undecided"
    low, high = interval
    if is_below(-margin, low):
        return "pass"
    return "fail" if is_below(high, -margin) else "undecided"


def _classify_p_value(p_value: float, flips: Flips, confidence_level: float) -> Verdict:
    smaller = min(p_value, 1 - p_value)
    if is_below(smaller, ALPHA):
        return Verdict.WORSE if p_value < 0.5 else Verdict.BETTER
    changed_count = (
        flips.total if flips.nets is None else sum(count for net, count in flips.nets.items() if net)
    )
    if changed_count >= _MIN_FLIPS_TO_LEAN and is_below(smaller, 1 - confidence_level):
        return Verdict.LEANING_WORSE if p_value < 0.5 else Verdict.LEANING_BETTER
    return Verdict.CANT_TELL


def _select_counted_flips(counts: PairedCounts) -> Flips:
    """Exclude near-threshold flips as noise, unless they are significantly one-sided themselves."""
    if counts.clear is None:
        return counts.flips
    p_value = compute_p_worse(counts.near)
    return counts.flips if is_below(min(p_value, 1 - p_value), _NEAR_ALPHA) else counts.clear


def _compute_design_effect(counts: PairedCounts) -> float:
    flips = counts.flips
    if not flips.total:
        # Without flips, the intracluster correlation cannot be estimated, so assume that it is 1.
        return max(1.0, counts.pairs / counts.clusters) if counts.clusters else 1.0
    if flips.nets is None:
        return 1.0
    return max(1.0, sum(net * net * count for net, count in flips.nets.items()) / flips.total)


def _estimate_detectable_drop(counts: PairedCounts, design_effect: float) -> float | None:
    # Too few clusters give no verdict, however many of their cases break.
    if not counts.pairs or (counts.clusters is not None and counts.clusters < compute_flips_needed(0)):
        return None
    return compute_detectable_drop(counts.pairs / design_effect, counts.flips.total / counts.pairs)


def _get_interval_sign(interval: tuple[float, float]) -> int:
    low, high = interval
    return is_below(0, low) - is_below(high, 0)


def _select_note(
    verdict: Verdict, interval: tuple[float, float] | None, excluded_count: int
) -> VerdictNote | None:
    direction = {Verdict.BETTER: 1, Verdict.WORSE: -1}.get(verdict, 0)
    if interval is None or _get_interval_sign(interval) == direction:
        return None
    return "near_edge_left_out" if excluded_count else "close_call"
