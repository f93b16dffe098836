"""The schedules that evalpipe.yaml declares."""

import dagster as dg

from eval_pipeline.errors import InputError
from eval_pipeline.jobs.request_jobs import GateConfig, evalpipe_gate
from eval_pipeline.operations.gate.evidence import has_been_live
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.resources.workspace import WorkspaceResource
from eval_pipeline.settings import CRON_RULE, ScheduleSettings, get_settings_path
from eval_pipeline.store import events
from eval_pipeline.store.events import AlertEvent

_UNFINISHED_STATUSES = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED]
_SCHEDULE_TAG = "evalpipe/schedule"


def build_schedule(name: str, declared: ScheduleSettings) -> dg.ScheduleDefinition:
    def evaluate(
        context: dg.ScheduleEvaluationContext, evalpipe: WorkspaceResource
    ) -> dg.RunRequest | dg.SkipReason:
        if context.instance.get_runs(
            dg.RunsFilter(tags={_SCHEDULE_TAG: name}, statuses=_UNFINISHED_STATUSES), limit=1
        ):
            return dg.SkipReason("Its last check is still running.")
        with evalpipe.open_workspace(context.log.info) as workspace:
            # Read again, so that removing `publish` takes effect without a reload.
            settings = workspace.settings.schedules.get(name)
            if settings is None:
                return dg.SkipReason(f"{workspace.settings_file} no longer declares it.")
            try:
                return _build_run_request(workspace, name, settings)
            except InputError as error:
                text = f"The schedule {name} cannot run. {error}"
                events.record_event(workspace.store, AlertEvent(key=text, kind="job_failed", text=text))
                return dg.SkipReason(text)

    subject = "live version for drift" if declared.kind == "drift" else "newest version against the live one"
    try:
        return dg.schedule(
            name=name.replace("-", "_"),
            job=evalpipe_gate,
            cron_schedule=declared.cron,
            execution_timezone=declared.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description=f"Checks {declared.plan}'s {subject}, on {declared.set}.",
        )(evaluate)
    except dg.DagsterInvalidDefinitionError as error:
        raise InputError(f"{get_settings_path()}, in schedules.{name}: {error} {CRON_RULE}") from None


def _build_run_request(
    workspace: Workspace, name: str, settings: ScheduleSettings
) -> dg.RunRequest | dg.SkipReason:
    live, newest = workspace.get_version(f"{settings.plan}@live"), workspace.get_version(settings.plan)
    workspace.get_revision(settings.set)
    # A version that was rolled back must not be republished automatically.
    if settings.kind == "compare" and has_been_live(workspace, newest):
        return dg.SkipReason(f"The newest version of {settings.plan} is live, or has been.")
    config = GateConfig(
        plan=str(live if settings.kind == "drift" else newest),
        set=settings.set,
        concurrency=settings.concurrency,
        max_cost=settings.max_cost,
        publish=settings.publish,
        early_stop=settings.early_stop,
    )
    return dg.RunRequest(run_config=dg.RunConfig(ops={"gate_version": config}), tags={_SCHEDULE_TAG: name})
