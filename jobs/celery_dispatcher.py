"""Dispatches a Dagster run's batches to Celery workers, and tracks each until it finishes or is dropped."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import dagster as dg

from eval_pipeline.assets.answers import answer_batch, get_attempt_token, open_batches
from eval_pipeline.assets.partitions import PARTITION_TAG, run_ids
from eval_pipeline.errors import EvalpipeError, NoEvidenceError
from eval_pipeline.jobs.instances import require_postgres, translate_postgres_errors
from eval_pipeline.operations.runs import run_state
from eval_pipeline.operations.runs.job_steps import StepContext, open_step
from eval_pipeline.operations.workspace import open_workspace
from eval_pipeline.resources.celery_internals import (
    DroppedStep,
    ExecutionPlan,
    LostStep,
    PlanOrchestrationContext,
    execute_plan,
    raise_execution_interrupts,
)
from eval_pipeline.source import SOURCE_HASH
from eval_pipeline.store.runs import attempts
from eval_pipeline.store.runs.worker_tasks import TaskStore, WorkerTask

if TYPE_CHECKING:
    from eval_pipeline.resources.broker import CeleryBroker

_POLL_SECONDS = 2


def describe_release() -> str:
    """Return the code versions. A worker with different ones could store different answers."""
    return f"eval-pipeline {version('eval-pipeline')} (source {SOURCE_HASH[:8]}) and dagster {dg.__version__}"


def execute_on_celery(
    context: PlanOrchestrationContext, plan: ExecutionPlan, home: Path | None, settings: Path | None
) -> Iterator[dg.DagsterEvent]:
    dagster_run = context.dagster_run
    with open_workspace(context.log.warning, home, settings) as workspace, ExitStack() as stack:
        run = workspace.get_run(*run_ids(dagster_run.tags[PARTITION_TAG]))
        # Joining the attempt keeps it alive while all its batches wait in the queue.
        step_context = stack.enter_context(
            open_step(workspace, run, get_attempt_token(dagster_run), dagster_run.run_id, last_try=True)
        )
        with translate_postgres_errors():
            yield from execute_plan(
                context, plan, _CeleryDispatcher(step_context, context.instance, dagster_run.run_id, stack)
            )


class _CeleryDispatcher:
    def __init__(
        self, step_context: StepContext, instance: dg.DagsterInstance, dagster_run: str, stack: ExitStack
    ) -> None:
        self._step_context, self._instance, self._dagster_run, self._stack = (
            step_context,
            instance,
            dagster_run,
            stack,
        )
        self._workspace, self._run = step_context.workspace, step_context.run_context.run
        assert self._workspace.settings.celery
        self._settings = self._workspace.settings.celery
        self._control = attempts.get_run_control(self._workspace.store, self._run)
        self._tasks = TaskStore(self._workspace.store, self._run.id, dagster_run)
        stack.enter_context(self._tasks.hold_sender_lock())
        self._broker: CeleryBroker | None = None
        # Each task's name, to its step's key.
        self._step_keys_by_task: dict[str, str] = {}
        self._last_poll_time = self._last_worker_seen_time = time.monotonic()
        self._lost_tasks: set[str] = set()
        self._last_message = ""

    def is_remote_op(self, op: str) -> bool:
        # A run that may stop early makes its first calls in the step that lists the batches.
        return op == answer_batch.name or (op == open_batches.name and self._run.early_against is not None)

    def fail_run(self, reason: str) -> None:
        run_state.fail_attempt(self._workspace.store, self._run, reason)

    def interrupt_run(self) -> None:
        run_state.interrupt_attempt(self._workspace.store, self._run)

    def send_step(self, key: str, step: str) -> None:
        task = WorkerTask(
            step=step,
            home=str(self._workspace.store.home),
            settings_file=str(self._workspace.settings_file),
            directory=str(Path.cwd()),
            release=describe_release(),
        )
        self._step_keys_by_task[name := self._tasks.add_task(task)] = key
        if self._broker is None and not self._control.read_stop():
            try:
                with raise_execution_interrupts():
                    self._connect_broker()
            except EvalpipeError as error:
                self.fail_run(str(error))
        if self._broker and not self._control.read_stop():
            with suppress(NoEvidenceError):  # It is sent again once the broker is back.
                self._broker.enqueue_task(self._run.id, self._dagster_run, name)

    def _connect_broker(self) -> None:
        require_postgres(self._instance)
        from eval_pipeline.resources.broker import CeleryBroker

        # A worker checks for this, to verify that it shares the directory through which steps pass values.
        Path(self._instance.storage_directory(), self._dagster_run).mkdir(parents=True, exist_ok=True)
        self._broker = broker = self._stack.enter_context(closing(CeleryBroker(self._settings)))
        broker.get_queue_length()
        self._last_worker_seen_time = time.monotonic()
        while not (broker.has_worker() or self._control.read_stop()):
            self._handle_unavailable(self._no_worker_message)
        # On a worker, a batch waiting for the endpoint would block the run ahead of it.
        self._step_context.wait_for_endpoint()
        self._last_poll_time = self._last_worker_seen_time = time.monotonic()

    @property
    def _no_worker_message(self) -> str:
        return (
            f"No worker is listening on the broker in {self._settings.broker_env}. "
            "Start one with `evalpipe worker`."
        )

    def _handle_unavailable(self, message: str) -> None:
        """Report `message`, and fail the run once the `celery.patience` timeout has expired."""
        if time.monotonic() - self._last_worker_seen_time > self._settings.patience:
            self.fail_run(message)
        elif message != self._last_message:
            self._last_message, reason = (
                message,
                f"{message} The run waits {self._settings.patience:g} seconds.",
            )
            self._workspace.notify(reason)
            run_state.set_queued_reason(self._workspace.store, self._run, reason)

    def poll_finished_steps(self) -> Iterator[tuple[str, list[str] | LostStep | DroppedStep]]:
        if not self._step_keys_by_task:
            return
        claimed_tasks, stop = self._tasks.list_claimed_tasks(), self._control.read_stop()
        for name in list(self._step_keys_by_task):
            if name not in claimed_tasks:
                if stop and self._tasks.withdraw_task(name):
                    yield self._step_keys_by_task.pop(name), DroppedStep(stop.reason)
            elif self._tasks.is_in_progress(name):
                self._last_worker_seen_time = time.monotonic()
            else:
                yield self._step_keys_by_task.pop(name), self._read_outcome(name)
        if self._broker and not stop and time.monotonic() - self._last_poll_time > _POLL_SECONDS:
            self._poll_broker(
                self._broker, [name for name in self._step_keys_by_task if name not in claimed_tasks]
            )
            self._last_poll_time = time.monotonic()

    def _read_outcome(self, name: str) -> list[str] | LostStep | DroppedStep:
        reply, worker = self._tasks.read_reply(name), self._tasks.read_claimant(name)
        if reply is None:
            stop = self._control.read_stop()
            return (
                DroppedStep(stop.reason)
                if stop
                else LostStep(f"A batch's process died on the worker {worker}.")
            )
        if reply.refusal:
            self.fail_run(reason := f"The worker {worker} cannot work on it. {reply.refusal}")
            return DroppedStep(reason)
        return reply.events

    def _poll_broker(self, broker: CeleryBroker, unclaimed_tasks: list[str]) -> None:
        """Check that a worker can still claim `unclaimed_tasks`, and enqueue lost ones again."""
        if not unclaimed_tasks:
            return None
        try:
            if worker_error := broker.get_worker_error(self._dagster_run):
                return self.fail_run(worker_error)
            # Neither queued nor claimed on two consecutive polls: a worker died with it, or Redis lost it.
            lost_tasks = set() if broker.get_queue_length() else set(unclaimed_tasks)
            for name in lost_tasks & self._lost_tasks:
                broker.enqueue_task(self._run.id, self._dagster_run, name)
            self._lost_tasks = lost_tasks - self._lost_tasks
            if time.monotonic() - self._last_worker_seen_time > _POLL_SECONDS:
                if not broker.has_worker():
                    return self._handle_unavailable(self._no_worker_message)
                self._last_worker_seen_time, self._last_message = time.monotonic(), ""
        except NoEvidenceError as error:
            self._handle_unavailable(str(error))
