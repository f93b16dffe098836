"""The gate's decision on whether a candidate may be published."""

from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from eval_pipeline.analysis.gate.comparison import CheckComparison
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.settings import GateSettings
from eval_pipeline.statistics.paired import ALPHA, TOLERANCE, Verdict, assess_non_inferiority

GateOutcome = Literal["pass", "review", "block", "no_evidence"]
ViolationCause = Literal[
    "unfinished",
    "missing",
    "few_pairs",
    "worse",
    "holdout",
    "less_often",
    "dropped",
    "redefined",
    "margin",
    "limit",
]


class GateViolation(msgspec.Struct, frozen=True):
    gate: GateOutcome
    cause: ViolationCause
    check: str | None
    # A clause, without a full stop.
    text: str


class GateDecision(msgspec.Struct):
    gate: GateOutcome
    # Whether the candidate may be published: the gate passes, or is a Review that the plan accepts.
    passes: bool
    objections: list[GateViolation]


def is_gated(check: str, settings: GateSettings) -> bool:
    return settings.checks is None or check.lower() in map(str.lower, settings.checks)


def select_gated_checks(
    checks: Mapping[str, CheckComparison], settings: GateSettings
) -> dict[str, CheckComparison]:
    return {check: result for check, result in checks.items() if is_gated(check, settings)}


def decide_gate(
    checks: Mapping[str, CheckComparison], baseline: RunSummary, candidate: RunSummary, settings: GateSettings
) -> GateDecision:
    gated = select_gated_checks(checks, settings)
    violations = [
        *_find_evidence_violations(gated, baseline, candidate, settings),
        *_find_regressions(gated, settings),
        *_find_limit_violations(candidate, settings),
    ]
    return derive_decision(violations, accept_review=settings.accept_review)


def derive_decision(violations: list[GateViolation], *, accept_review: bool) -> GateDecision:
    """Return the decision at the highest level in `violations`. `accept_review` never waives a margin."""
    order: tuple[GateOutcome, ...] = ("no_evidence", "block", "review")
    gate: GateOutcome = next(
        (level for level in order if any(violation.gate == level for violation in violations)), "pass"
    )
    accepted = (
        gate == "review" and accept_review and all(violation.cause != "margin" for violation in violations)
    )
    return GateDecision(gate, gate == "pass" or accepted, violations)


def _find_evidence_violations(
    gated: Mapping[str, CheckComparison], baseline: RunSummary, candidate: RunSummary, settings: GateSettings
) -> Iterator[GateViolation]:
    unfinished = [run for run in (baseline, candidate) if run.partial]
    for run in unfinished:
        yield GateViolation(
            "no_evidence", "unfinished", None, f"run {run.run} is {run.status}, not completed"
        )
    for check, result in gated.items():
        if unfinished:
            break
        if result.too_many_missing:
            run = baseline if result.missing_a > result.missing_b else candidate
            cases = f"{max(result.missing_a, result.missing_b):,} of {result.labelled:,} cases"
            text = f"{cases} of {result.title} failed or were not run in {run.run}"
            yield GateViolation("no_evidence", "missing", check, text)
        elif result.not_asked_in == "a" and candidate.checks[check].too_many_failed:
            text = f"too many cases of the new check {result.title} failed in {candidate.run}"
            yield GateViolation("no_evidence", "missing", check, text)
    max_pairs = max((result.pairs for result in gated.values()), default=0)
    if max_pairs < settings.min_pairs and not unfinished:
        text = (
            f"no gated check has {settings.min_pairs} cases that both runs answered (the most is {max_pairs})"
        )
        yield GateViolation("no_evidence", "few_pairs", None, text)


def _find_regressions(
    gated: Mapping[str, CheckComparison], settings: GateSettings
) -> Iterator[GateViolation]:
    tested_count, margin = sum(result.pairs > 0 for result in gated.values()), settings.margin
    for check, result in gated.items():
        title, holdout = result.title, result.holdout
        flips = f"({result.broke:,} broke, {result.fixed:,} fixed)"
        margin_result = assess_non_inferiority(result.range, margin) if margin and result.pairs else None
        # A drop smaller than the margin is acceptable, even if it is significant.
        if result.verdict is Verdict.WORSE and margin_result != "pass":
            blocks = result.p_worse is not None and result.p_worse < ALPHA / tested_count - TOLERANCE
            yield GateViolation("block" if blocks else "review", "worse", check, f"{title} is worse {flips}")
        if margin and margin_result in ("fail", "undecided"):
            verb = "has dropped" if margin_result == "fail" else "may have dropped"
            text = f"{title} {verb} by more than the margin of {margin * 100:g} points"
            yield GateViolation("block" if margin_result == "fail" else "review", "margin", check, text)
        if (
            holdout
            and holdout.verdict is Verdict.WORSE
            and not (margin and assess_non_inferiority(holdout.range, margin) == "pass")
        ):
            text = f"{title} is worse on the holdout ({holdout.broke:,} broke, {holdout.fixed:,} fixed)"
            yield GateViolation("review", "holdout", check, text)
        if result.answers_less_often:
            usable_text = f"({result.usable_only_in_a:,} lost, {result.usable_only_in_b:,} gained)"
            yield GateViolation(
                "review", "less_often", check, f"{title} is answered less often {usable_text}"
            )
        if result.not_asked_in == "b":
            yield GateViolation("review", "dropped", check, f"{title} is no longer checked")
        if result.redefined:
            yield GateViolation("review", "redefined", check, f"the definition of {title} changed")


def _find_limit_violations(candidate: RunSummary, settings: GateSettings) -> Iterator[GateViolation]:
    """Yield the limits that `candidate` violates. A limit that cannot be measured is violated."""
    if candidate.partial:
        return
    by_id = {check.lower(): counts for check, counts in candidate.checks.items()}
    for check, min_rate in settings.min_rate.items():
        counts = by_id.get(check.lower())
        if counts is None or counts.rate is None:
            yield GateViolation(
                "block", "limit", check, f"{check} has no rate to hold against its floor of {min_rate:.0%}"
            )
        elif counts.rate < min_rate - TOLERANCE:
            text = f"{counts.title} is at {counts.rate:.1%}, under its floor of {min_rate * 100:g}%"
            yield GateViolation("block", "limit", check, text)
    limits = (
        ("p95 latency", candidate.latency_ms.p95, settings.max_p95_ms, "{:,.0f} ms"),
        ("the cost of a case", candidate.cost_usd.per_answer, settings.max_cost_per_case, "${:g}"),
    )
    for name, value, max_value, template in limits:
        if max_value is not None and (value is None or value > max_value + TOLERANCE):
            value_text = "unknown" if value is None else template.format(value)
            yield GateViolation(
                "block",
                "limit",
                None,
                f"{name} is {value_text}, against a ceiling of {template.format(max_value)}",
            )


def add_review_violation(
    decision: GateDecision, violation: GateViolation, settings: GateSettings
) -> GateDecision:
    return derive_decision([*decision.objections, violation], accept_review=settings.accept_review)
