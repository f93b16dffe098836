"""Launches the runs that were left to the daemon."""

import dagster as dg

from eval_pipeline.assets.answers import LAUNCH_TAG
from eval_pipeline.jobs.asset_jobs import run_job
from eval_pipeline.jobs.partition_sync import register_run
from eval_pipeline.jobs.reconciliation import fail_dead_runs, stop_orphaned_attempt
from eval_pipeline.operations.monitoring.open_runs import list_open_attempts
from eval_pipeline.resources.workspace import WorkspaceResource
from eval_pipeline.store.runs import attempts


def build_queue_sensor(interval: int) -> dg.SensorDefinition:
    @dg.sensor(
        name="evalpipe_runs_queued",
        job=run_job,
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def evalpipe_runs_queued(
        context: dg.SensorEvaluationContext, evalpipe: WorkspaceResource
    ) -> dg.SensorResult:
        """Launches queued runs, and ends those whose process has died."""
        requests = []
        with evalpipe.open_workspace(context.log.info) as workspace:
            fail_dead_runs(context.instance, workspace)
            for run, attempt in list_open_attempts(workspace):
                if attempt.status not in attempts.ACTIVE_STATUSES or not attempt.for_daemon:
                    continue
                stop_orphaned_attempt(context.instance, workspace, run, attempt)
                if attempt.awaits_daemon:
                    partition = register_run(context.instance, workspace, run)
                    requests.append(
                        dg.RunRequest(
                            attempt.token, partition_key=partition, tags={LAUNCH_TAG: attempt.token}
                        )
                    )
        return dg.SensorResult(requests, skip_reason=None if requests else "No run is queued.")

    return evalpipe_runs_queued
