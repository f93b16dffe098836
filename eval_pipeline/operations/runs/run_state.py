"""A run's state transitions. An attempt (`RunAttempt`) is a run's first execution or a resume.

    new run, or inactive run -> queued      AttemptLocks.start_attempt, join_attempt without a token
    queued                   -> queued      mark_waiting, set_queued_reason
    queued                   -> running     mark_running
    queued, running          -> completed   complete_attempt
    queued, running          -> failed      fail_attempt, fail_incomplete_attempt, stop_orphaned_attempt
    queued, running          -> cancelled   cancel_attempt, cancel_if_active, interrupt_attempt, stop_early,
                                            stop_orphaned_attempt

`queued`, `running` and `completed` are stored in launch.json. `failed` and `cancelled` are requested in
stop.json, where the first request wins, and take effect once no process holds the working lock.
`attempts.read_attempt` derives the status, and reports `failed` if the attempt's processes have died.

Outside this module, only a batch requests a stop, through its `RunControl`.
Lock order: set or turn, then launch, then working.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import Self

from eval_pipeline.errors import EvalpipeError, NoEvidenceError
from eval_pipeline.plans.snapshot import Observation
from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs import attempts
from eval_pipeline.store.runs.attempts import ACTIVE_STATUSES, RunAttempt, RunStatus
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.store.runs.control import INTERRUPT_STOP, StopRequest
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext


class RunStopped(NoEvidenceError):
    """The run was cancelled or hit a fatal error, so the step must not be retried."""


class AttemptLocks:
    """The locks of a process that starts an attempt. Their lifetimes overlap, so `with` blocks cannot nest.

    Call `acquire_launch_lock`, `start_attempt` and `release_to_steps` in that order, or call
    `release_launch_lock` instead of starting. On exit, any lock still held is released: launch, then working.
    """

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run = store, run
        self._launch_lock, self._working_lock = ExitStack(), ExitStack()
        self._for_daemon = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            self.release_launch_lock()
        finally:
            self._working_lock.__exit__(error_type, error, trace)

    def acquire_launch_lock(self) -> None:
        """Block other processes from starting or joining an attempt."""
        self._launch_lock.enter_context(attempts.lock_attempt(self._store, self._run))

    def release_launch_lock(self) -> None:
        self._launch_lock.close()

    def start_attempt(self, options: CallOptions, *, for_daemon: bool) -> None:
        """Acquire the working lock and queue the next attempt. No other attempt may be in progress."""
        self._for_daemon = for_daemon
        self._working_lock.enter_context(self._hold_attempt(options))

    def release_to_steps(self) -> None:
        """Let steps join the attempt. The working lock stays held unless the daemon executes them."""
        if self._for_daemon:
            self._working_lock.close()
        self.release_launch_lock()

    @contextmanager
    def _hold_attempt(self, options: CallOptions) -> Iterator[None]:
        store, run = self._store, self._run
        # A stop is recorded before the lock is released, or a reader would report a dead process.
        with attempts.hold_run_lock(store, run):
            try:
                attempts.create_attempt(store, run, options, for_daemon=self._for_daemon)
                yield
            except KeyboardInterrupt:
                interrupt_attempt(store, run)
                raise
            except EvalpipeError as error:
                fail_attempt(store, run, str(error))
                raise


@contextmanager
def join_attempt(
    store: Store, run: Run, token: str | None, dagster_run: str, *, last_try: bool
) -> Iterator[RunAttempt]:
    """Keep the attempt that `token` names alive during a step, and stop it if the step raises.

    Without `token`, as from Dagster's UI, the first step of `dagster_run` starts a new attempt.
    An unexpected exception fails the attempt only on the step's `last_try`.
    """
    with ExitStack() as liveness:
        with attempts.lock_attempt(store, run):
            attempt = attempts.read_attempt(store, run)
            if attempt.token != (token or dagster_run):
                if token or attempt.is_claimed or dagster_run in attempt.earlier_dagster_runs:
                    raise RunStopped(f"Another process has taken up {run.id}.")
                attempt = attempts.create_attempt(
                    store, run, CallOptions(), for_daemon=True, token=dagster_run
                )
            liveness.enter_context(attempts.hold_run_lock(store, run))
            if attempt.for_daemon:
                liveness.enter_context(attempts.hold_lease(store, run))
            if attempt.dagster_run != dagster_run:
                attempt = attempts.update_attempt(store, run, dagster_run=dagster_run)
        try:
            yield attempt
        except EvalpipeError as error:
            fail_attempt(store, run, str(error))
            raise
        except Exception as error:
            if last_try:
                reason = (
                    f"A step crashed with {type(error).__name__}. Dagster run {dagster_run} has the details."
                )
                fail_attempt(store, run, reason)
            raise
        except BaseException:
            interrupt_attempt(store, run)
            raise


def mark_waiting(store: Store, run: Run, reason: str) -> None:
    with attempts.lock_attempt(store, run):
        attempts.update_attempt(store, run, status="queued", reason=reason)


def set_queued_reason(store: Store, run: Run, reason: str) -> None:
    """Unlike `mark_waiting`, do nothing if the attempt is no longer queued."""
    with attempts.lock_attempt(store, run):
        if attempts.read_attempt(store, run).status == "queued":
            attempts.update_attempt(store, run, reason=reason)


def mark_running(store: Store, run: Run) -> None:
    with attempts.lock_attempt(store, run):
        attempts.update_attempt(store, run, status="running", reason="")


def complete_attempt(store: Store, context: RunContext, *, too_many_failed: bool) -> None:
    """With `too_many_failed`, the run stays in the index of open runs, since it needs a resume."""
    run = context.run
    with attempts.lock_attempt(store, run):
        attempts.update_attempt(store, run, status="completed", reason="", finished=files.get_timestamp())
        if not too_many_failed:
            if snapshot := context.version.snapshot:
                snapshot.refresh()
                snapshot.add_observation(Observation("completed"))
            attempts.close_run(store, run.id)


def fail_attempt(store: Store, run: Run, reason: str) -> None:
    attempts.request_stop(store, run, StopRequest("failed", reason))


def fail_incomplete_attempt(store: Store, run: Run, not_run_count: int) -> None:
    with attempts.lock_attempt(store, run):
        fail_attempt(store, run, f"{not_run_count:,} cases were never asked.")


def cancel_attempt(store: Store, run: Run, reason: str) -> None:
    attempts.request_stop(store, run, StopRequest("cancelled", reason))


def cancel_if_active(store: Store, run: Run, reason: str) -> RunStatus:
    """Return the status before the request."""
    with attempts.lock_attempt(store, run):
        status = attempts.read_attempt(store, run).status
        if status in ACTIVE_STATUSES:
            cancel_attempt(store, run, reason)
    return status


def interrupt_attempt(store: Store, run: Run) -> None:
    attempts.request_stop(store, run, INTERRUPT_STOP)


def stop_orphaned_attempt(store: Store, run: Run, token: str, stop: StopRequest) -> None:
    """Stop the attempt that `token` names, unless it has ended or a newer attempt has replaced it."""
    with attempts.lock_attempt(store, run):
        attempt = attempts.read_attempt(store, run)
        if attempt.token == token and attempt.status in ACTIVE_STATUSES:
            attempts.request_stop(store, run, stop)


def stop_early(store: Store, run: Run, reason: str) -> None:
    """Cancel the attempt and close the run, whose remaining cases cannot change the verdict."""
    cancel_attempt(store, run, reason)
    attempts.close_run(store, run.id)


def abandon_run(store: Store, run: Run) -> None:
    """Remove a superseded or deleted run from the index of open runs. Its status does not change."""
    attempts.close_run(store, run.id)
