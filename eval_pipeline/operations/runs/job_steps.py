"""The steps of a run's job. Any step may be the first of an attempt, in any process."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from eval_pipeline.analysis.runs.summary import RunSummary, summarise_run
from eval_pipeline.analysis.runs.usage import compute_total_spend
from eval_pipeline.errors import EvalpipeError
from eval_pipeline.operations.runs import run_state
from eval_pipeline.operations.runs.batch_prefetch import BatchPrefetcher, get_prefetcher
from eval_pipeline.operations.runs.preflight import require_same_dependencies
from eval_pipeline.operations.runs.run_state import RunStopped
from eval_pipeline.operations.workspace import Workspace, open_workspace
from eval_pipeline.runner.batch import BatchResult, run_batch
from eval_pipeline.runner.pending_work import PendingWork
from eval_pipeline.snapshots.dependencies import ALL_KINDS
from eval_pipeline.store import events
from eval_pipeline.store.endpoints import EndpointFiles
from eval_pipeline.store.runs import attempts, logs
from eval_pipeline.store.runs.attempts import RunAttempt
from eval_pipeline.store.runs.control import RunProgress
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext

_ENDPOINT_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class StepContext:
    workspace: Workspace
    run_context: RunContext
    attempt: RunAttempt
    # A relation of case ids, if the step is restricted to those cases.
    case_filter_sql: str | None = None

    @property
    def _pending_work(self) -> PendingWork:
        metrics = list(self.run_context.version.metrics.values())
        store, number = self.workspace.store, self.attempt.number
        return PendingWork(
            store,
            self.run_context,
            metrics,
            calls_target=True,
            launch=number,
            case_filter_sql=self.case_filter_sql,
        )

    @property
    def _prefetcher(self) -> BatchPrefetcher | None:
        return (
            None
            if self.case_filter_sql or self.workspace.settings.celery
            else get_prefetcher(self.attempt.token)
        )

    def prepare_batches(self) -> list[int]:
        """Initialize the run's progress and return the batches with pending work."""
        store, run = self.workspace.store, self.run_context.run
        with store.open_database() as db:
            count = self._pending_work.count_items(db)
            if count.items and self.attempt.number > 1:
                require_same_dependencies(self.workspace, self.run_context.version, run, ALL_KINDS)
            (answered,) = db.fetch_row(
                f"SELECT count(*) FROM {logs.get_answer_log(store, run).build_sql(db)} WHERE error IS NULL"
            )
            progress = RunProgress(
                total=count.items, answered=answered, spent=compute_total_spend(store, db, run)
            )
        attempts.get_run_control(store, run).set_progress(progress)
        if self._prefetcher:
            self._prefetcher.set_pending_batches(count.batches)
        return count.batches

    def process_batch(self, batch: int) -> BatchResult:
        future = self._prefetcher and self._prefetcher.claim_batch(batch)
        return future.result() if future else self._execute_batch(batch)

    def _prefetch_next_batch(self) -> None:
        if self._prefetcher:
            self._prefetcher.start_next_batch(self._prefetch_batch)

    def _prefetch_batch(self, batch: int) -> BatchResult:
        # Open a separate store, since the job may end before this batch does.
        parent = self.workspace
        with open_workspace(parent.notify, parent.store.home, parent.settings_file) as workspace:
            return StepContext(
                workspace, workspace.get_run_context(self.run_context.run), self.attempt
            )._execute_batch(batch)

    def _execute_batch(self, batch: int) -> BatchResult:
        store, run = self.workspace.store, self.run_context.run
        self._raise_if_stopped()
        # Reading a recorded file that has been edited would mix two versions in one run.
        self.run_context.version.require_files()
        require_same_dependencies(self.workspace, self.run_context.version, run, ("variable", "distribution"))
        control = attempts.get_run_control(store, run)
        if not control.read_progress().total:
            self.prepare_batches()  # Dagster is running only this step again.
        self.wait_for_endpoint()
        settings, options = self.workspace.settings, self.attempt.options
        result = run_batch(self._pending_work, batch, settings, options, control, self._prefetch_next_batch)
        if result.unfinished or (result.stop and result.stop.status == "failed"):
            self._raise_if_stopped()
        return result

    def _raise_if_stopped(self) -> None:
        if stop := attempts.get_run_control(self.workspace.store, self.run_context.run).read_stop():
            raise RunStopped(f"{self.run_context.run.id} is {stop.status}. {stop.reason}")

    def wait_for_endpoint(self) -> None:
        store, run, endpoint = (
            self.workspace.store,
            self.run_context.run,
            self.run_context.version.plan.target.endpoint,
        )
        is_exclusive = endpoint is not None and self.workspace.settings.get_endpoint(*endpoint).take_turns
        endpoint_files = EndpointFiles.open_shared(store, endpoint) if endpoint and is_exclusive else None
        while (attempt := attempts.read_attempt(store, run)).status == "queued":
            with ExitStack() as locks:
                if endpoint_files:
                    locks.enter_context(endpoint_files.lock_queue())
                blocker = (
                    endpoint_files.enqueue_and_find_blocker(run, attempt.requested)
                    if endpoint_files
                    else None
                )
                reason = f"It is waiting for {blocker}, which uses the same endpoint." if blocker else ""
                if not blocker:
                    run_state.mark_running(store, run)
                elif reason != attempt.reason:
                    run_state.mark_waiting(store, run, reason)
            if blocker:
                time.sleep(_ENDPOINT_POLL_SECONDS)
                self._raise_if_stopped()

    def finish_run(self) -> RunSummary:
        """Complete the run if every case has an answer or an error, and return its summary."""
        store, run = self.workspace.store, self.run_context.run
        with store.open_database() as db:
            # A crash can leave a journal in a batch that then had no pending cases.
            for log in logs.list_logs(store, run):
                for batch in log.list_unsealed_batches():
                    with logs.lock_batch(store, run, batch):
                        log.seal_batch(db, batch)
        summary = summarise_run(store, self.run_context)
        if summary.not_run:
            run_state.fail_incomplete_attempt(store, run, summary.not_run)
            return summary
        run_state.complete_attempt(store, self.run_context, too_many_failed=summary.too_many_failed)
        events.record_activity(store)
        return summarise_run(store, self.run_context)


def _redact_error(error: Exception) -> None:
    """Remove the message, which may quote a held-out case. Keep the type and traceback for Dagster's log."""
    error.__cause__ = error.__context__ = None
    if not isinstance(error, OSError):
        error.args = ("The message is withheld, as it may quote a held-out case.",)


@contextmanager
def open_step(
    workspace: Workspace, run: Run, token: str | None, dagster_run: str, *, last_try: bool
) -> Iterator[StepContext]:
    """Join the attempt that `token` names. Without `token`, as from Dagster's UI, resume the run."""
    with run_state.join_attempt(workspace.store, run, token, dagster_run, last_try=last_try) as attempt:
        try:
            yield StepContext(workspace, workspace.get_run_context(run), attempt)
        except Exception as error:
            if not isinstance(error, EvalpipeError):
                _redact_error(error)
            raise
