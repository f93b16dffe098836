"""Starting, resuming and inspecting runs."""

from os import fspath
from typing import TYPE_CHECKING

import msgspec

from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.api.dataframes import (
    DEFAULT_CALL_OPTIONS,
    DEFAULT_READ_OPTIONS,
    DEFAULT_RUN_OPTIONS,
    NameOrPath,
    open_default_workspace,
    rows_to_dataframe,
    structs_to_dataframe,
)
from eval_pipeline.launcher import LocalLauncher
from eval_pipeline.operations import deletion
from eval_pipeline.operations.runs import lifecycle, queries
from eval_pipeline.operations.runs.run_options import RunOptions
from eval_pipeline.reports.test_sets.sets import DeletionResult
from eval_pipeline.store.files import get_author
from eval_pipeline.store.integrity import IntegrityReport, check_store
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.test_sets.reading import ReadOptions

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["cancel", "delete_run", "doctor", "export", "resume", "run", "runs", "show"]


def run(
    plan: NameOrPath,
    test_set: NameOrPath,
    options: RunOptions = DEFAULT_RUN_OPTIONS,
    *,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    queue: bool = False,
) -> RunSummary:
    """Execute the Dagster job and wait for it. If `queue` is true, queue it for the daemon instead."""
    with open_default_workspace() as workspace:
        return lifecycle.run_plan(
            workspace, LocalLauncher(workspace, queue), fspath(plan), fspath(test_set), reading, options
        )


def resume(
    run: str | None = None, calls: CallOptions = DEFAULT_CALL_OPTIONS, *, queue: bool = False
) -> RunSummary:
    """Execute the cases of `run` that failed or were not run."""
    with open_default_workspace() as workspace:
        return lifecycle.resume_run(workspace, LocalLauncher(workspace, queue), run, calls)


def cancel(run: str) -> RunSummary:
    with open_default_workspace() as workspace:
        return lifecycle.cancel_run(workspace, run, get_author())


def runs(*, plan: str | None = None, test_set: str | None = None) -> DataFrame:
    """Return one row per run, newest first."""
    with open_default_workspace() as workspace:
        summaries = msgspec.to_builtins(queries.list_runs(workspace, plan=plan, test_set=test_set))
    for check in (check for summary in summaries for check in summary["checks"].values()):
        del check["options"], check["confusion"]
    return structs_to_dataframe(summaries)


def show(run: str, *, original_labels: bool = False) -> RunSummary:
    with open_default_workspace() as workspace:
        return queries.show_run(workspace, run, original_labels=original_labels)


def export(run: str, *, misses: bool = False, evaluation: bool = False, full: bool = False) -> DataFrame:
    """Return one row per visible case and check.

    `misses` selects only incorrect results. `evaluation` returns the statistics of each check instead.
    """
    with (
        open_default_workspace() as workspace,
        queries.export_run(workspace, run, misses=misses, evaluation=evaluation, full=full) as table,
    ):
        return rows_to_dataframe(table.rows, list(table.columns))


def delete_run(run: str) -> DeletionResult:
    """Delete `run` permanently, without confirmation."""
    with open_default_workspace() as workspace:
        return deletion.delete_run(workspace, LocalLauncher(workspace), run, lambda _: True)


def doctor() -> IntegrityReport:
    """Verify the store's checksums. The result's `damaged` lists each corrupt file."""
    with open_default_workspace() as workspace:
        return check_store(workspace.store)
