"""Run queries and row export."""

from collections.abc import Iterator
from contextlib import contextmanager

from eval_pipeline.analysis.queries.run_rows import TypedRows, build_evaluation_rows, query_run_rows
from eval_pipeline.analysis.runs.summary import JudgeReviewStatus, RunSummary, summarise_run, summarise_runs
from eval_pipeline.errors import InputError
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.reports.diagnostics.judges import list_judge_notes
from eval_pipeline.store.runs import records


def show_run(workspace: Workspace, argument: str, *, original_labels: bool = False) -> RunSummary:
    run_context = workspace.get_run_context(workspace.get_run(argument), original_labels=original_labels)
    summary = summarise_run(workspace.store, run_context)
    notes = list_judge_notes(workspace.store, run_context)
    summary.judges = [JudgeReviewStatus(note.check, note.checked, note.sentence) for note in notes]
    return summary


def list_runs(
    workspace: Workspace, *, plan: str | None = None, test_set: str | None = None, limit: int | None = None
) -> list[RunSummary]:
    """Return the summaries of matching runs, newest first."""
    matching_runs = [
        run
        for run in records.read_all_runs(workspace.store)
        if plan in (None, run.plan) and test_set in (None, run.set)
    ]
    return summarise_runs(workspace.store, [workspace.get_run_context(run) for run in matching_runs[:limit]])


@contextmanager
def export_run(
    workspace: Workspace,
    argument: str,
    *,
    misses: bool = False,
    evaluation: bool = False,
    full: bool = False,
    original_labels: bool = False,
) -> Iterator[TypedRows]:
    if evaluation and (misses or full):
        raise InputError("--evaluation gives figures, not cases. Use it without --misses and --full.")
    run_context = workspace.get_run_context(workspace.get_run(argument), original_labels=original_labels)
    if run_context.labels.number != run_context.revision.number:
        workspace.notify(f"Scored with the labels of revision {run_context.labels.number}.")
    if evaluation:
        yield build_evaluation_rows(summarise_run(workspace.store, run_context))
        return
    with workspace.store.open_database() as db:
        yield query_run_rows(workspace.store, db, run_context, misses=misses, full=full)
