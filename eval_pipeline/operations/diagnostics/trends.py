"""Analyses across several runs."""

from collections.abc import Sequence

from eval_pipeline.analysis.runs.summary import summarise_runs
from eval_pipeline.errors import InputError
from eval_pipeline.operations.diagnostics.diagnoses import get_unbiased_run, score_and_compare
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.reports.diagnostics.trends import MultiRunComparison, PlanTrend, TrendPoint
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.attempts import read_attempt


def compare_side_by_side(
    workspace: Workspace, baseline: str, others: Sequence[str], launcher: JobLauncher | None = None
) -> MultiRunComparison:
    baseline_run, *other_runs = (get_unbiased_run(workspace, run) for run in (baseline, *others))
    candidates = {run.id: run for run in other_runs if run.id != baseline_run.id}
    if not candidates:
        raise InputError(f"There is nothing to set beside {baseline_run.id}. Name at least one other run.")
    return MultiRunComparison(
        baseline_run.id,
        [
            score_and_compare(workspace, launcher, baseline_run, candidate_run)
            for candidate_run in candidates.values()
        ],
    )


def compute_trend(
    workspace: Workspace, plan: str, *, test_set: str | None = None, limit: int = 30
) -> PlanTrend:
    """Return the trend over the newest `limit` completed runs on each test set."""
    store, name = workspace.store, workspace.get_version(plan).plan.name
    requested_set = workspace.get_revision(test_set).set if test_set else None
    by_set: dict[str, list[records.Run]] = {}
    for run in records.read_all_runs(store):
        if (
            run.plan == name
            and requested_set in (None, run.set)
            and read_attempt(store, run).status == "completed"
        ):
            by_set.setdefault(run.set, []).append(run)
    result = PlanTrend(name, {}, [])
    for newest_first in by_set.values():
        selected_runs = newest_first[:limit][::-1]
        summaries = summarise_runs(store, [workspace.get_run_context(run) for run in selected_runs])
        for previous_run, run, summary in zip(
            [selected_runs[0], *selected_runs], selected_runs, summaries, strict=False
        ):
            result.titles |= {check: counts.title for check, counts in summary.checks.items()}
            point = TrendPoint(
                run=run.id,
                version=run.version,
                live=summary.live,
                set=run.set,
                revision=run.revision,
                created=run.created,
                new_inputs=run.inputs != previous_run.inputs,
                pass_rate=summary.pass_rate,
                pass_range=summary.pass_range,
                errors=summary.failed + summary.failed_scores,
                rates={check: counts.rate for check, counts in summary.checks.items()},
                p95_ms=summary.latency_ms.p95,
                cost_per_answer=summary.cost_usd.per_answer,
            )
            result.points.append(point)
    return result
