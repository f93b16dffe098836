"""Power analysis: the smallest detectable change, and the cases needed to detect a given change."""

import math

import msgspec

from eval_pipeline.analysis.gate.pairing import count_transitions
from eval_pipeline.statistics.paired import judge_change
from eval_pipeline.statistics.power import compute_detectable_drop, compute_pairs_needed
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import Revision


class PowerEstimate(msgspec.Struct, kw_only=True):
    # None for a flip rate that was assumed.
    check: str | None
    flip_rate: float
    # The set's visible pairs, and how many of them are equivalent to one independent pair.
    pairs: int
    design_effect: float
    detectable_change: float | None
    # In the whole set, held-out and unlabelled ones too.
    cases_needed: int | None


class SampleSizeAnalysis(msgspec.Struct, kw_only=True):
    set: str
    revision: int
    cases: int
    # The runs between which the flip rates were observed.
    a: str | None
    b: str | None
    change: float | None
    checks: list[PowerEstimate]


def estimate_observed_power(
    store: Store, baseline: RunContext, candidate: RunContext, revision: Revision, change: float | None
) -> list[PowerEstimate]:
    estimates = []
    for check, (visible, _) in count_transitions(store, baseline, candidate).items():
        observed = judge_change(visible.paired_counts)
        if observed.pairs:
            # The set may have grown or shrunk since.
            pairs = round(observed.pairs * revision.cases / min(baseline.run.cases, candidate.run.cases))
            flip_rate = (observed.fixed + observed.broke) / observed.pairs
            estimates.append(
                estimate_power(revision, change, flip_rate, pairs, observed.design_effect, check)
            )
    return estimates


def estimate_power(
    revision: Revision,
    change: float | None,
    flip_rate: float,
    pairs: int,
    design_effect: float = 1.0,
    check: str | None = None,
) -> PowerEstimate:
    independent, needed = pairs / design_effect, None
    if change is not None and pairs:
        needed = math.ceil(compute_pairs_needed(change, flip_rate) * revision.cases / independent)
    return PowerEstimate(
        check=check,
        flip_rate=flip_rate,
        pairs=pairs,
        design_effect=design_effect,
        detectable_change=compute_detectable_drop(independent, flip_rate),
        cases_needed=needed,
    )
