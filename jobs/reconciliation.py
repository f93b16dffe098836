"""Ends Dagster runs and run attempts whose counterpart has died."""

import dagster as dg

from eval_pipeline.assets import partitions
from eval_pipeline.assets.answers import ANSWERS, LAUNCH_TAG
from eval_pipeline.assets.metadata import ASSET_GROUP
from eval_pipeline.assets.partitions import PARTITION_TAG
from eval_pipeline.jobs.asset_jobs import run_job
from eval_pipeline.operations.runs import run_state
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store import job_liveness
from eval_pipeline.store.runs import attempts, records
from eval_pipeline.store.runs.control import StopRequest
from eval_pipeline.store.runs.records import Run

_ACTIVE_STATUSES = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def fail_dead_runs(instance: dg.DagsterInstance, workspace: Workspace) -> None:
    """Fail Dagster runs whose process was killed; they would stay started and hold a queue slot forever."""
    store = workspace.store
    for job_id in job_liveness.iter_killed_jobs(store):
        if (killed_run := instance.get_run_by_id(job_id)) and not killed_run.is_finished:
            instance.report_run_failed(killed_run, "Its process died.")
    for dagster_run in filter(
        _has_only_run_assets, instance.get_runs(dg.RunsFilter(statuses=_ACTIVE_STATUSES))
    ):
        for run_id in partitions.run_ids(dagster_run.tags.get(PARTITION_TAG, "")):
            run = records.find_run(store, run_id)
            if run and attempts.is_abandoned(store, run, dagster_run.run_id):
                instance.report_run_failed(
                    dagster_run, f"Its process died. Materialise the partition again to resume {run_id}."
                )


def _has_only_run_assets(dagster_run: dg.DagsterRun) -> bool:
    """Return whether `dagster_run` has only our assets. Otherwise it may be alive in a team's asset."""
    assets = dagster_run.asset_selection or frozenset()
    return dagster_run.job_name == run_job.name or (
        ANSWERS in assets and all(key.has_prefix([ASSET_GROUP]) for key in assets)
    )


def stop_orphaned_attempt(
    instance: dg.DagsterInstance, workspace: Workspace, run: Run, attempt: attempts.RunAttempt
) -> None:
    """Stop `attempt` if its Dagster run has already finished, as when a worker is permanently killed."""
    if attempt.dagster_run:
        runs_filter = dg.RunsFilter(run_ids=[attempt.dagster_run])
    else:
        runs_filter = dg.RunsFilter(tags={LAUNCH_TAG: attempt.token})
    for finished_run in (
        dagster_run for dagster_run in instance.get_runs(runs_filter, limit=1) if dagster_run.is_finished
    ):
        if finished_run.status is dg.DagsterRunStatus.CANCELED:
            stop = StopRequest("cancelled", f"Dagster run {finished_run.run_id} was cancelled.")
        else:
            stop = StopRequest("failed", f"Dagster run {finished_run.run_id} failed.")
        run_state.stop_orphaned_attempt(workspace.store, run, attempt.token, stop)
