"""Comparing two runs."""

import contextlib

from eval_pipeline.analysis.gate.comparison import compare_checks
from eval_pipeline.analysis.gate.moved_cases import CaseTransition, TransitionKind, list_case_transitions
from eval_pipeline.analysis.gate.pairing import find_shared_checks
from eval_pipeline.analysis.gate.rules import GateViolation, add_review_violation, decide_gate
from eval_pipeline.analysis.runs.summary import summarise_run
from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.operations.gate.early_evidence import compute_early_result
from eval_pipeline.operations.gate.evidence import check_gate_settings
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.plans.versions import MetricDefinition
from eval_pipeline.reports.gate.comparison_sentences import describe_comparison
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.runner.pending_work import PendingWork
from eval_pipeline.settings import check_confidence_level
from eval_pipeline.statistics.sign_test import preload_scipy
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import comparisons, logs
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets import revisions


def compute_comparison(
    workspace: Workspace,
    baseline: Run,
    candidate: Run,
    *,
    edge: float | None = None,
    near_edge: bool | None = None,
    original_labels: bool = False,
    own_rates: bool = True,
) -> Comparison:
    """Compare two runs from stored data, without calling a target or recording the comparison.

    With `own_rates=False` it is faster, but the rates in `run_a` and `run_b` may predate a label fix.
    """
    if edge is not None:
        check_confidence_level(edge)
    store, settings = workspace.store, workspace.settings.get_plan(candidate.plan)
    baseline_context, candidate_context = get_paired_contexts(workspace, baseline, candidate, original_labels)
    check_gate_settings(workspace, baseline_context.version, candidate_context.version)
    edge = edge or workspace.settings.get_confidence_level(candidate.plan)
    baseline_summary = summarise_run(store, baseline_context, any_labels=not own_rates)
    # The gate reads the candidate's statistics for `min_rate`, and for a check that the baseline lacks.
    has_new_check = len(find_shared_checks(baseline_context.version, candidate_context.version)) < len(
        candidate_context.version.plan.checks
    )
    candidate_summary = summarise_run(
        store, candidate_context, any_labels=not (own_rates or settings.gate.min_rate or has_new_check)
    )
    if baseline_summary.skewed or candidate_summary.skewed:
        cases, (checks, decision) = (
            0,
            compute_early_result(
                workspace, baseline_context, candidate_context, baseline_summary, candidate_summary
            ),
        )
    else:
        near_edge = settings.near_edge if near_edge is None else near_edge
        checks, cases = compare_checks(
            store, baseline_context, candidate_context, edge=edge, near_edge=near_edge
        )
        decision = decide_gate(checks, baseline_summary, candidate_summary, settings.gate)
    if not baseline_context.version.has_same_simulated_user(candidate_context.version):
        violation = GateViolation(
            "review", "redefined", None, "the simulated user changed, so the conversations differ"
        )
        decision = add_review_violation(decision, violation, settings.gate)
    live = versions.find_live_number(store, baseline.plan)
    return describe_comparison(
        baseline_context,
        candidate_context,
        baseline_summary,
        candidate_summary,
        checks,
        decision,
        shared_cases=cases,
        edge=edge,
        live=live,
    )


def compute_verified_comparison(workspace: Workspace, baseline: Run, candidate: Run) -> Comparison:
    """Verify the stored files, then compare, so that a cached result cannot pass on corrupt evidence."""
    store = workspace.store
    for run_context in get_paired_contexts(workspace, baseline, candidate):
        logs.verify_rows(store, run_context.run)
        for revision in (run_context.revision, run_context.labels):
            revisions.verify_cases_and_labels(store, revision)
    return compute_comparison(workspace, baseline, candidate)


def get_paired_contexts(
    workspace: Workspace, baseline: Run, candidate: Run, original_labels: bool = False
) -> tuple[RunContext, RunContext]:
    if baseline.set != candidate.set:
        raise InputError(
            f"{baseline.id} ran on {baseline.set} and {candidate.id} on {candidate.set}, "
            "so no case pairs up. Run both on one set."
        )
    baseline_context, candidate_context = (
        workspace.get_run_context(run, original_labels=original_labels) for run in (baseline, candidate)
    )
    # One set of labels for both, even if a fix lands between the two reads.
    return RunContext(
        baseline, baseline_context.version, baseline_context.revision, candidate_context.labels
    ), candidate_context


def build_baseline_scoring_work(workspace: Workspace, baseline: Run, candidate: Run) -> PendingWork:
    """Return the work of scoring `baseline` with the metrics that `candidate` defines differently."""
    baseline_context, candidate_context = get_paired_contexts(workspace, baseline, candidate)
    baseline_keys = {metric.key for metric in baseline_context.version.metrics.values()}
    shared = (
        check.baseline
        for check in find_shared_checks(baseline_context.version, candidate_context.version).values()
    )
    missing_metrics = [
        check for check in shared if isinstance(check, MetricDefinition) and check.key not in baseline_keys
    ]
    return PendingWork(workspace.store, baseline_context, missing_metrics, calls_target=False)


def prepare_pair(workspace: Workspace, launcher: JobLauncher, baseline: Run, candidate: Run) -> None:
    """Run the verdicts job if scoring `baseline` needs the judge or functions of `candidate`."""
    work = build_baseline_scoring_work(workspace, baseline, candidate)
    if all(metric.spec.is_scored_on_read for metric in work.metrics):
        return
    with workspace.store.open_database() as db:
        count = work.count_items(db)
    if count.items:
        calls = f", in {count.judgements:,} calls to its judge" if count.judgements else ""
        workspace.notify(
            f"Scoring the outputs of {baseline.id} "
            f"with the metrics of {candidate.plan}@{candidate.version}{calls}."
        )
        launcher.execute_comparison(baseline, candidate)


def compare_runs(
    workspace: Workspace,
    launcher: JobLauncher,
    baseline: str,
    candidate: str,
    *,
    edge: float | None = None,
    near_edge: bool | None = None,
    original_labels: bool = False,
) -> Comparison:
    baseline_run, candidate_run = workspace.get_run(baseline), workspace.get_run(candidate)
    prepare_pair(workspace, launcher, baseline_run, candidate_run)
    with preload_scipy():
        comparison = compute_comparison(
            workspace,
            baseline_run,
            candidate_run,
            edge=edge,
            near_edge=near_edge,
            original_labels=original_labels,
        )
    verdicts: dict[str, str] = {check: result.verdict for check, result in comparison.checks.items()}
    is_default_view = edge is None and near_edge is None and not original_labels
    materialization = (
        comparisons.ComparisonMaterialization("", comparison.gate, verdicts) if is_default_view else None
    )
    # The sensor reports the pair to Dagster. Comparing must also work in a read-only store.
    with contextlib.suppress(OSError):
        comparisons.record_pair(workspace.store, baseline_run.id, candidate_run.id, materialization)
    return comparison


def compare_cases(
    workspace: Workspace, baseline: str, candidate: str, check: str, movement: TransitionKind, limit: int = 50
) -> list[CaseTransition]:
    baseline_context, candidate_context = get_paired_contexts(
        workspace, workspace.get_run(baseline), workspace.get_run(candidate)
    )
    shared = {
        name.lower(): pair
        for name, pair in find_shared_checks(baseline_context.version, candidate_context.version).items()
    }
    if check.lower() not in shared:
        raise InputError(
            f"The two runs share no check {check!r}. {format_suggestion(check, shared, 'shared checks')}"
        )
    with workspace.store.open_database() as db:
        return list_case_transitions(
            workspace.store, db, baseline_context, candidate_context, shared[check.lower()], movement, limit
        )
