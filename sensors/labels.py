"""Re-scores runs and their verdicts when labels change. Its jobs cannot call a target."""

import time
from collections.abc import Iterator
from itertools import islice

import dagster as dg

from eval_pipeline.assets.partitions import run_ids
from eval_pipeline.jobs.asset_jobs import compare_job, rescore_job
from eval_pipeline.jobs.partition_sync import register_comparison, register_missing_partitions, register_run
from eval_pipeline.names import compute_digest
from eval_pipeline.operations.monitoring.stale_results import StalePartitions, find_stale_partitions
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.resources.workspace import WorkspaceResource
from eval_pipeline.store import events
from eval_pipeline.store.events import AlertEvent

_REFRESH_TAG = "evalpipe/refresh"
# So that a tick ends well within the minute that Dagster allows it.
_MAX_REVISIONS_PER_TICK = 100
_MAX_REQUESTS_PER_TICK = 50
_MAX_BACKOFF_SECONDS = 3600
_FAILURES_BEFORE_ALERT = 3


def _build_refresh_request(
    instance: dg.DagsterInstance, workspace: Workspace, job: str, partition: str, refresh_key: str
) -> dg.RunRequest | None:
    """Return the next request for `refresh_key`, or None if one is in progress or within its backoff."""
    tags = {_REFRESH_TAG: compute_digest(refresh_key)}
    run_records = instance.get_run_records(dg.RunsFilter(tags=tags))
    if run_records:
        latest = run_records[0]
        backoff_seconds = min(
            workspace.settings.sensors.interval * 2 ** (len(run_records) - 1), _MAX_BACKOFF_SECONDS
        )
        if not latest.dagster_run.is_finished or time.time() < (latest.end_time or 0) + backoff_seconds:
            return None
        if len(run_records) == _FAILURES_BEFORE_ALERT:
            ids = tuple(run_ids(partition))
            text = (
                f"Re-scoring {' and '.join(ids)} keeps failing. See Dagster run {latest.dagster_run.run_id}."
            )
            events.record_event(
                workspace.store, AlertEvent(key=refresh_key, kind="job_failed", text=text, runs=ids)
            )
    # Dagster never requests a key twice, even after a failure.
    return dg.RunRequest(
        f"{refresh_key} try {len(run_records) + 1}", job_name=job, partition_key=partition, tags=tags
    )


def _iter_refresh_requests(
    instance: dg.DagsterInstance, workspace: Workspace, stale: StalePartitions
) -> Iterator[dg.RunRequest | None]:
    for run, refresh_key in stale.runs:
        yield _build_refresh_request(
            instance, workspace, rescore_job.name, register_run(instance, workspace, run), refresh_key
        )
    for baseline, candidate, refresh_key in stale.pairs:
        partition = register_comparison(instance, workspace, baseline, candidate)
        yield _build_refresh_request(instance, workspace, compare_job.name, partition, refresh_key)


def build_labels_sensor(interval: int) -> dg.SensorDefinition:
    @dg.sensor(
        name="evalpipe_labels_changed",
        jobs=[rescore_job, compare_job],
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def evalpipe_labels_changed(
        context: dg.SensorEvaluationContext, evalpipe: WorkspaceResource
    ) -> dg.SensorResult:
        """Registers what is new, re-scores the runs that a label change affects, and refreshes verdicts."""
        instance = context.instance
        with evalpipe.open_workspace(context.log.info) as workspace:
            fingerprint = compute_digest(
                events.compute_store_fingerprint(workspace.store), workspace.settings.model_dump_json()
            )
            if fingerprint == context.cursor:
                return dg.SensorResult(skip_reason="Nothing has changed.")
            registered = register_missing_partitions(instance, workspace, _MAX_REVISIONS_PER_TICK)
            stale = find_stale_partitions(workspace)
            requests = list(
                islice(
                    filter(None, _iter_refresh_requests(instance, workspace, stale)), _MAX_REQUESTS_PER_TICK
                )
            )
        settled = registered and not (stale.runs or stale.pairs or stale.has_deferred)
        reason = (
            None if requests else "Scores are up to date." if settled else "Waiting for changes to settle."
        )
        return dg.SensorResult(requests, skip_reason=reason, cursor=fingerprint if settled else "unsettled")

    return evalpipe_labels_changed
