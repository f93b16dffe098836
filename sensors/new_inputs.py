"""Imports watched files, and tests newly saved versions."""

import json
import time

import dagster as dg

from eval_pipeline.jobs.request_jobs import (
    GateConfig,
    ImportConfig,
    RunConfig,
    evalpipe_gate,
    evalpipe_import,
    evalpipe_start,
)
from eval_pipeline.names import compute_digest
from eval_pipeline.operations.gate.evidence import find_unavailable_file, has_been_live, list_version_runs
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.resources.workspace import WorkspaceResource
from eval_pipeline.store import files
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import comparisons
from eval_pipeline.store.test_sets import revisions

# A file this new may still be being written, and a version this new may be about to be run by its author.
_DEBOUNCE_SECONDS = 2


def build_files_sensor(interval: int) -> dg.SensorDefinition:
    @dg.sensor(
        name="evalpipe_files_changed",
        job=evalpipe_import,
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def evalpipe_files_changed(
        context: dg.SensorEvaluationContext, evalpipe: WorkspaceResource
    ) -> dg.SensorResult:
        """Imports each file under `watch` in evalpipe.yaml when it changes."""
        requests, missing_messages, imported = [], [], json.loads(context.cursor or "{}")
        with evalpipe.open_workspace(context.log.info) as workspace:
            for name, watch in workspace.settings.watch.items():
                path = workspace.settings_file.parent / watch.file
                if not path.exists():
                    missing_messages.append(f"{path} does not exist yet.")
                    continue
                stat_result = path.stat()
                fingerprint = compute_digest(
                    f"{stat_result.st_mtime_ns} {stat_result.st_size}", watch.model_dump_json()
                )
                if (
                    fingerprint != imported.get(name)
                    and abs(time.time() - stat_result.st_mtime) > _DEBOUNCE_SECONDS
                ):
                    config = ImportConfig(set=name, file=str(path), **watch.model_dump(exclude={"file"}))
                    requests.append(dg.RunRequest(run_config=dg.RunConfig(ops={"import_file": config})))
                    imported[name] = fingerprint
        reason = None if requests else " ".join(missing_messages) or "No watched file has changed."
        return dg.SensorResult(requests, skip_reason=reason, cursor=json.dumps(imported))

    return evalpipe_files_changed


def build_versions_sensor(interval: int) -> dg.SensorDefinition:
    @dg.sensor(
        name="evalpipe_versions_saved",
        jobs=[evalpipe_start, evalpipe_gate],
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def evalpipe_versions_saved(
        context: dg.SensorEvaluationContext, evalpipe: WorkspaceResource
    ) -> dg.SensorResult:
        """Tests each newly saved version on the sets under `test_on_save` in evalpipe.yaml."""
        requests, previous_cursor, last_processed = [], json.loads(context.cursor or "{}"), {}
        with evalpipe.open_workspace(context.log.info) as workspace:
            store = workspace.store
            for plan, settings in workspace.settings.plans.items():
                numbers = versions.list_version_numbers(store, plan)
                for test_set in settings.test_on_save:
                    key = f"{plan} on {test_set}"
                    # Of the versions saved before the setting was declared, test only the newest, to limit
                    # cost.
                    last_processed[key] = previous_cursor.get(key, max(numbers, default=1) - 1)
                    for number in (candidate for candidate in numbers if candidate > last_processed[key]):
                        version = versions.read_version(store, plan, number)
                        if not _is_ready(workspace, version, test_set):
                            break
                        last_processed[key] = number
                        # An older version cannot run if one of its files is unavailable.
                        if number == numbers[-1] or not find_unavailable_file(workspace, version):
                            requests += _build_test_requests(workspace, version, test_set)
        reason = None if requests else "No version is waiting to be tested."
        return dg.SensorResult(requests, skip_reason=reason, cursor=json.dumps(last_processed))

    return evalpipe_versions_saved


def _is_ready(workspace: Workspace, version: Version, test_set: str) -> bool:
    return (
        bool(revisions.list_revision_numbers(workspace.store, test_set))
        and files.compute_age_seconds(version.created) > _DEBOUNCE_SECONDS
        and not comparisons.is_gate_locked(workspace.store, version.plan.name, test_set)
    )


def _build_test_requests(workspace: Workspace, version: Version, test_set: str) -> list[dg.RunRequest]:
    """Request a gate if a version is live, else a run; nothing if `version` has a run on `test_set`."""
    if any(run.set == test_set for run in list_version_runs(workspace, version)):
        return []
    name = version.plan.name
    config = RunConfig(plan=str(version), set=test_set, max_cost=workspace.settings.get_plan(name).max_cost)
    if workspace.get_live_version(name) and not has_been_live(workspace, version):
        job, run_config = evalpipe_gate, dg.RunConfig(ops={"gate_version": GateConfig(**config.model_dump())})
    else:
        job, run_config = evalpipe_start, dg.RunConfig(ops={"queue_run": config})
    return [dg.RunRequest(job_name=job.name, run_config=run_config)]
