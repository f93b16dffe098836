"""Compares a baseline with a candidate: each check's change and its significance."""

from typing import Literal

import msgspec

from eval_pipeline.analysis.gate.pairing import (
    TransitionCounts,
    build_shared_cases_sql,
    count_transitions,
    find_shared_checks,
)
from eval_pipeline.analysis.runs.counts import MAX_MISSING_FRACTION
from eval_pipeline.statistics.holdout import HoldoutFinding, compute_holdout_finding
from eval_pipeline.statistics.paired import Change, Verdict, VerdictNote, compute_verdict, judge_change
from eval_pipeline.statistics.rates import compute_rate
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext


class PairedResult(msgspec.Struct, kw_only=True):
    pairs: int = 0
    right_a: int = 0
    right_b: int = 0
    rate_a: float | None = None
    rate_b: float | None = None
    fixed: int = 0
    broke: int = 0
    near_edge_left_out: int = 0
    change: float | None = None
    range: tuple[float, float] | None = None
    p_worse: float | None = None
    verdict: Verdict = Verdict.NOT_ASKED


class CheckComparison(PairedResult, kw_only=True):
    """One check's comparison on the visible cases."""

    title: str
    # The run whose version lacks the check.
    not_asked_in: Literal["a", "b"] | None = None
    redefined: bool = False
    note: VerdictNote | None = None
    reaches_zero: bool = False
    rough: bool = False
    flips_needed: int | None = None
    more_cases: int | None = None
    detectable_drop: float | None = None
    near_edge: int = 0
    changed: int = 0
    usable_only_in_a: int = 0
    usable_only_in_b: int = 0
    answers_less_often: bool = False
    # Labelled cases, held-out ones too, and how many of them failed or were not run.
    labelled: int = 0
    missing_a: int = 0
    missing_b: int = 0
    holdout: PairedResult | None = None
    holdout_finding: HoldoutFinding | None = None

    @property
    def too_many_missing(self) -> bool:
        return max(self.missing_a, self.missing_b) > MAX_MISSING_FRACTION * self.labelled + 1e-9


def compare_checks(
    store: Store, baseline: RunContext, candidate: RunContext, *, edge: float, near_edge: bool
) -> tuple[dict[str, CheckComparison], int]:
    """Return a comparison for each check of either version, and the count of cases with equal text."""
    shared_checks = find_shared_checks(baseline.version, candidate.version)
    transitions, case_count = count_transitions(store, baseline, candidate), candidate.run.cases
    if baseline.revision.inputs != candidate.revision.inputs:
        with store.open_database() as db:
            (case_count,) = db.fetch_row(
                f"SELECT count(*) FROM {build_shared_cases_sql(store, baseline, candidate)}"
            )
    checks = {}
    for check in candidate.version.plan.checks:
        title = candidate.version.plan.title(check)
        if check in shared_checks:
            checks[check] = _build_check_comparison(
                title, *transitions[check], edge, near_edge, has_holdout=candidate.revision.held_out > 0
            )
            checks[check].redefined = shared_checks[check].redefined
        else:
            checks[check] = CheckComparison(title=title, not_asked_in="a")
    for check in baseline.version.plan.checks:
        if check.lower() not in map(str.lower, shared_checks):
            checks[check] = CheckComparison(title=baseline.version.plan.title(check), not_asked_in="b")
    return checks, case_count


def _build_paired_result(transitions: TransitionCounts, change: Change) -> PairedResult:
    baseline_correct = transitions.totals["right_a"]
    candidate_correct = baseline_correct + change.fixed - change.broke
    return PairedResult(
        pairs=change.pairs,
        right_a=baseline_correct,
        right_b=candidate_correct,
        rate_a=compute_rate(baseline_correct, change.pairs),
        rate_b=compute_rate(candidate_correct, change.pairs),
        fixed=change.fixed,
        broke=change.broke,
        near_edge_left_out=change.near_edge_left_out,
        change=change.change,
        range=change.range,
        p_worse=change.p_worse,
        verdict=change.verdict,
    )


def _build_check_comparison(
    title: str,
    visible: TransitionCounts,
    holdout: TransitionCounts,
    confidence_level: float,
    near_edge: bool,
    *,
    has_holdout: bool,
) -> CheckComparison:
    change, holdout_change = (
        judge_change(transitions.paired_counts, confidence_level, near_edge)
        for transitions in (visible, holdout)
    )
    totals = visible.totals + holdout.totals
    return CheckComparison(
        **msgspec.structs.asdict(_build_paired_result(visible, change)),
        title=title,
        note=change.note,
        reaches_zero=change.reaches_zero,
        rough=change.rough,
        flips_needed=change.flips_needed,
        more_cases=change.more_cases,
        detectable_drop=change.detectable_drop,
        near_edge=visible.totals["near_fixed"] + visible.totals["near_broke"],
        changed=visible.totals["changed"],
        usable_only_in_a=visible.usable_flips.broke,
        usable_only_in_b=visible.usable_flips.fixed,
        answers_less_often=compute_verdict(visible.usable_flips) is Verdict.WORSE,
        labelled=totals["labelled"],
        missing_a=totals["missing_a"],
        missing_b=totals["missing_b"],
        holdout=_build_paired_result(holdout, holdout_change) if has_holdout else None,
        holdout_finding=compute_holdout_finding(
            change, holdout_change.pairs, holdout_change.fixed, holdout_change.broke
        ),
    )
