"""Dagster's private API for executing steps on Celery workers.

dagster-celery's task executes each step. Its executor is not used: it has no retry for a killed process,
waits for ever on a killed worker, and puts the instance's settings in each message.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import dagster as dg
from dagster._core.definitions.reconstruct import ReconstructableJob, ReconstructableRepository
from dagster._core.errors import raise_execution_interrupts as raise_execution_interrupts
from dagster._core.execution.api import create_execution_plan, execute_plan_iterator
from dagster._core.execution.context.system import PlanOrchestrationContext as PlanOrchestrationContext
from dagster._core.execution.plan.active import ActiveExecution
from dagster._core.execution.plan.instance_concurrency_context import InstanceConcurrencyContext
from dagster._core.execution.plan.objects import StepFailureData, UserFailureData
from dagster._core.execution.plan.plan import ExecutionPlan as ExecutionPlan
from dagster._core.execution.plan.state import KnownExecutionState
from dagster._core.execution.retries import RetryMode
from dagster._grpc.types import ExecuteStepArgs
from dagster._serdes import pack_value, unpack_value
from dagster_shared.error import SerializableErrorInfo

from eval_pipeline.resources.dagster_internals import DEFINITIONS_MODULE

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class LostStep:
    """The step's process died, so its retry policy applies."""

    reason: str


@dataclass(frozen=True)
class DroppedStep:
    """The step will not be executed."""

    reason: str


class StepDispatcher(Protocol):
    def is_remote_op(self, op: str) -> bool:
        """Return whether the steps of `op` execute on a worker."""

    def send_step(self, key: str, step: str) -> None: ...

    def poll_finished_steps(self) -> Iterator[tuple[str, list[str] | LostStep | DroppedStep]]:
        """Yield each step that has finished since the last call, with its events if it has any."""

    def fail_run(self, reason: str) -> None: ...

    def interrupt_run(self) -> None: ...


def build_reconstructable_job(name: str) -> ReconstructableJob:
    return ReconstructableJob(ReconstructableRepository.for_module(DEFINITIONS_MODULE, "defs"), name)


def execute_plan(
    context: PlanOrchestrationContext, plan: ExecutionPlan, dispatcher: StepDispatcher
) -> Iterator[dg.DagsterEvent]:
    """Execute `plan`: remote steps through `dispatcher`, and the rest in this process."""
    job = (
        context.job
        if isinstance(context.job, ReconstructableJob)
        else build_reconstructable_job(context.job_name)
    )
    with (
        InstanceConcurrencyContext(context.instance, context.dagster_run) as pools,
        plan.start(retry_mode=RetryMode.ENABLED, instance_concurrency_context=pools) as active,
    ):

        def record_events(key: str, events: Iterator[dg.DagsterEvent]) -> Iterator[dg.DagsterEvent]:
            for event in events:
                yield event
                active.handle_event(event)
            active.verify_complete(context, key)

        interrupted = False
        while True:
            if active.check_for_interrupts():
                interrupted = True
                active.mark_interrupted()
                dispatcher.interrupt_run()
            for key, outcome in dispatcher.poll_finished_steps():
                yield from record_events(key, _iter_step_events(context, active, key, outcome, dispatcher))
            yield from active.plan_events_iterator(context)
            steps = [] if interrupted else active.get_steps_to_execute()
            for step in steps:
                known_state = active.get_known_state()
                if dispatcher.is_remote_op(step.node_handle.name):
                    payload = {"job": job.to_dict(), "key": step.key, "known": pack_value(known_state)}
                    dispatcher.send_step(step.key, json.dumps(payload))
                else:
                    yield from record_events(step.key, _execute_local_step(context, step.key, known_state))
            # Only after asking for steps does Dagster know of those that a dynamic output has made.
            if not steps:
                if active.is_complete or (interrupted and not active.has_in_flight_steps):
                    return
                time.sleep(_TICK_SECONDS)


def _execute_local_step(
    context: PlanOrchestrationContext, key: str, known_state: KnownExecutionState
) -> Iterator[dg.DagsterEvent]:
    job, config = context.job, context.run_config
    plan = create_execution_plan(job, config, step_keys_to_execute=[key], known_state=known_state)
    return execute_plan_iterator(plan, job, context.dagster_run, context.instance, RetryMode.DEFERRED, config)


def _iter_step_events(
    context: PlanOrchestrationContext,
    active: ActiveExecution,
    key: str,
    outcome: list[str] | LostStep | DroppedStep,
    dispatcher: StepDispatcher,
) -> Iterator[dg.DagsterEvent]:
    if isinstance(outcome, list):
        yield from (dg.deserialize_value(event, dg.DagsterEvent) for event in outcome)
        return
    step, reason = context.for_step(active.get_step_by_key(key)), outcome.reason
    if isinstance(outcome, LostStep):
        attempt_count = active.retry_state.get_attempt_count(key) + 1
        if step.op_retry_policy and attempt_count <= step.op_retry_policy.max_retries:
            error = SerializableErrorInfo(reason, [], None)
            yield context.executor.log_failure_or_retry_event_after_error(
                step, error, active.get_known_state()
            )
            return
        dispatcher.fail_run(reason := f"{reason} That was try {attempt_count}. The worker's log may say why.")
    failure = StepFailureData(None, UserFailureData("intentional-failure", reason))  # type: ignore[no-untyped-call]
    yield dg.DagsterEvent.step_failure_event(step, failure)


class StepExecutor:
    """Executes, on a worker, the steps that `execute_plan` sends."""

    def __init__(self, app: Any, worker: str) -> None:
        from dagster_celery.tasks import create_task

        self._task, self._worker = create_task(app, shared=False), worker  # type: ignore[no-untyped-call]
        # It is only called from here. Through the broker, it would load any code that a message names.
        app.tasks.unregister(self._task.name)

    def execute_step(self, instance: dg.DagsterInstance, dagster_run: str, step: str) -> list[str]:
        """Execute the serialized `step`, and return its serialized events."""
        payload = json.loads(step)
        arguments = ExecuteStepArgs(
            job_origin=ReconstructableJob.from_dict(payload["job"]).get_python_origin(),
            run_id=dagster_run,
            step_keys_to_execute=[payload["key"]],
            instance_ref=instance.get_ref(),
            retry_mode=RetryMode.DEFERRED,
            known_state=unpack_value(payload["known"], KnownExecutionState),
        )
        self._task.push_request(hostname=self._worker)
        return list(self._task.run(pack_value(arguments), payload["job"]))
