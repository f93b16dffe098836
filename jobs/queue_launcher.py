"""The launcher and workspace shared by unattended jobs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import dagster as dg

from eval_pipeline.errors import EvalpipeError, InputError
from eval_pipeline.operations.gate.run_comparison import build_baseline_scoring_work
from eval_pipeline.operations.runs import lifecycle, run_state
from eval_pipeline.operations.runs.rescoring import score_outputs
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.resources.workspace import WorkspaceResource
from eval_pipeline.store import events
from eval_pipeline.store.events import AlertEvent
from eval_pipeline.store.runs.records import Run


@dataclass
class QueueLauncher:
    """The launcher inside a job: it leaves each run to the sensor."""

    workspace: Workspace
    waits_for_run: bool
    uses_daemon: bool = True

    def execute_run(self, run: Run) -> None:
        try:
            if self.waits_for_run:
                lifecycle.wait_for_run(self.workspace, run)
        except dg.DagsterExecutionInterruptedError:
            run_state.cancel_attempt(self.workspace.store, run, "Its gate was terminated.")
            raise

    def execute_comparison(self, a: Run, b: Run) -> None:
        score_outputs(self.workspace, build_baseline_scoring_work(self.workspace, a, b), b)

    def delete_partitions(self, revision_names: Sequence[str], gone: Sequence[Run]) -> None:
        raise InputError("A job cannot delete runs. Use `evalpipe delete`.")


@contextmanager
def open_job_workspace(
    context: dg.OpExecutionContext, evalpipe: WorkspaceResource, description: str
) -> Iterator[Workspace]:
    """Open the workspace. The job is unattended, so any exception also records an alert."""
    with evalpipe.open_workspace(context.log.info) as workspace:
        try:
            yield workspace
        except Exception as error:
            run_id = context.run.run_id
            reason = (
                str(error) if isinstance(error, EvalpipeError) else f"Dagster run {run_id} has the details."
            )
            event = AlertEvent(key=run_id, kind="job_failed", text=f"{description} failed. {reason}")
            events.record_event(workspace.store, event)
            raise
