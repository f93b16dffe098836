"""Conditions for early stopping, and the gate decision for a run that stopped early."""

from dataclasses import replace

from eval_pipeline.analysis.gate.comparison import CheckComparison
from eval_pipeline.analysis.gate.early_stopping import EarlyStopDecision, decide_early_stop
from eval_pipeline.analysis.gate.pairing import SharedCheck, find_shared_checks
from eval_pipeline.analysis.gate.rules import GateDecision, GateViolation, derive_decision, is_gated
from eval_pipeline.analysis.runs.counts import MAX_MISSING_FRACTION, CheckCounts
from eval_pipeline.analysis.runs.summary import RunSummary, summarise_run
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.statistics.paired import Verdict
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.runs import attempts, records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext

STOPPED_EARLY = "It stopped early, as the gate's answer was settled."


def _get_gated_checks(workspace: Workspace, baseline: Version, candidate: Version) -> dict[str, SharedCheck]:
    settings = workspace.settings.get_plan(candidate.plan.name).gate
    return {
        check: pair
        for check, pair in find_shared_checks(baseline, candidate).items()
        if is_gated(check, settings)
    }


def _has_too_many_missing(counts: CheckCounts) -> bool:
    missing = sum(side.failed + side.not_run for side in counts.sides)
    return missing > MAX_MISSING_FRACTION * sum(side.labelled for side in counts.sides)


def find_early_stop_obstacle(
    workspace: Workspace, baseline_context: RunContext, candidate: Version, inputs: str, repeats: int
) -> str | None:
    """Return the reason why only a complete run can decide this gate, if any."""
    settings, baseline_summary = (
        workspace.settings.get_plan(candidate.plan.name).gate,
        summarise_run(workspace.store, baseline_context),
    )
    gated = _get_gated_checks(workspace, baseline_context.version, candidate)
    counts = [
        check_counts for check, check_counts in baseline_summary.checks.items() if is_gated(check, settings)
    ]
    limits = (settings.margin, settings.min_rate or None, settings.max_p95_ms, settings.max_cost_per_case)
    obstacles = {
        "the baseline is not complete": baseline_summary.partial or any(map(_has_too_many_missing, counts)),
        "the baseline ran on other cases": baseline_context.run.inputs != inputs,
        "cases are repeated": max(baseline_context.run.repeats, repeats) > 1,
        "the set has clusters": baseline_context.revision.layout.cluster
        or baseline_context.labels.layout.cluster,
        "the plan sets a margin, a floor or a ceiling": any(limit is not None for limit in limits),
        "the plan accepts Review": settings.accept_review,
        "a gated check was dropped": len(gated) < len(counts),
        "a gated metric's definition changed": any(pair.redefined for pair in gated.values()),
        "the set is too small": all(check_counts.scored < settings.min_pairs for check_counts in counts),
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def evaluate_early_stop(
    workspace: Workspace, db: DatabaseSession, baseline_context: RunContext, candidate_context: RunContext
) -> EarlyStopDecision:
    if candidate_context.run.early_against != baseline_context.run.id or find_early_stop_obstacle(
        workspace,
        baseline_context,
        candidate_context.version,
        candidate_context.run.inputs,
        candidate_context.run.repeats,
    ):
        return EarlyStopDecision()
    settings, gated = (
        workspace.settings.get_plan(candidate_context.run.plan),
        _get_gated_checks(workspace, baseline_context.version, candidate_context.version),
    )
    decision = decide_early_stop(
        workspace.store, db, baseline_context, candidate_context, gated, near_edge=settings.near_edge
    )
    if decision.worse or not decision.is_decided:
        return decision
    # A new check has no pairs, but too many failures of it would leave a full run without evidence.
    new_checks = [
        check
        for check in candidate_context.version.plan.checks
        if check not in gated and is_gated(check, settings.gate)
    ]
    if new_checks and any(
        summarise_run(workspace.store, candidate_context).checks[check].failed for check in new_checks
    ):
        return EarlyStopDecision()
    # Label fixes are biased toward observed regressions, so the original labels must agree.
    if candidate_context.labels.number != candidate_context.revision.number:
        original_decision = evaluate_early_stop(
            workspace,
            db,
            *(
                replace(run_context, labels=candidate_context.revision)
                for run_context in (baseline_context, candidate_context)
            ),
        )
        if original_decision.worse or not original_decision.is_decided:
            return EarlyStopDecision()
    return decision


def is_stopped_early(workspace: Workspace, run: Run) -> bool:
    """Return whether `run` used the early-stopping case order and is cancelled."""
    return run.early_against is not None and attempts.read_attempt(workspace.store, run).status == "cancelled"


def _evaluate_stored_early_stop(
    workspace: Workspace, baseline_context: RunContext, candidate_context: RunContext
) -> EarlyStopDecision:
    """Return the decision. A Worse holds in any run status, or an interrupted resume would erase it."""
    with workspace.store.open_database() as db:
        decision = evaluate_early_stop(workspace, db, baseline_context, candidate_context)
    return (
        decision
        if decision.worse or is_stopped_early(workspace, candidate_context.run)
        else EarlyStopDecision()
    )


def is_decided_early(workspace: Workspace, run: Run) -> bool:
    """Return whether `run` is unfinished because the gate was decided, not merely interrupted."""
    baseline = records.find_run(workspace.store, run.early_against) if run.early_against else None
    if baseline is None or (attempt := attempts.read_attempt(workspace.store, run)).status == "completed":
        return False
    if attempt.reason == STOPPED_EARLY:
        return True
    return _evaluate_stored_early_stop(workspace, *map(workspace.get_run_context, (baseline, run))).is_decided


def compute_early_result(
    workspace: Workspace,
    baseline_context: RunContext,
    candidate_context: RunContext,
    baseline_summary: RunSummary,
    candidate_summary: RunSummary,
) -> tuple[dict[str, CheckComparison], GateDecision]:
    """Return the verdicts and gate decision, without statistics, for a pair with a biased sample."""
    decision = _evaluate_stored_early_stop(workspace, baseline_context, candidate_context)
    checks = {
        check: CheckComparison(
            title=candidate_context.version.plan.title(check),
            verdict=Verdict.WORSE if check in decision.worse else Verdict.CANT_TELL,
            detectable_drop=decision.detectable_drops.get(check),
        )
        for check in candidate_context.version.plan.checks
    }
    if not decision.is_decided:
        run = candidate_summary if candidate_summary.skewed else baseline_summary
        text = f"run {run.run} has asked only some cases, which do not settle this comparison"
        violations = [GateViolation("no_evidence", "unfinished", None, text)]
    else:
        violations = [
            GateViolation("review", "worse", check, f"{checks[check].title} is worse")
            for check in decision.worse
        ]
    # The full run might have been a Block, so an early Review is never accepted.
    return checks, derive_decision(violations, accept_review=False)
