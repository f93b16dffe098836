"""Executes a job in this process, on the instance that the UI and the daemon share."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import dagster as dg

from eval_pipeline.errors import StoreError, find_cause
from eval_pipeline.jobs.asset_jobs import ASSETS, IN_PROCESS_CONFIG, compare_job, run_job
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.resources.dagster_internals import execute_job_in_process, is_asset_check_failure
from eval_pipeline.resources.workspace import build_default_resources
from eval_pipeline.store.dagster_home import ensure_dagster_home, guard_table_creation


@contextmanager
def open_instance(workspace: Workspace) -> Iterator[dg.DagsterInstance]:
    home = ensure_dagster_home(workspace.store)
    try:
        with guard_table_creation(workspace.store):
            instance = dg.DagsterInstance.from_config(str(home))
            instance.has_dynamic_partition("evalpipe_runs", "")
            instance.has_run("")
        with instance:
            yield instance
    except Exception as error:
        if (cause := find_cause(error, sqlite3.Error)) is None:
            raise
        raise StoreError(
            f"Dagster cannot use its records in {home}: {cause}. No answer is lost. Free some space or fix "
            "the permissions, and try again. If they are damaged, remove that folder: it holds only history."
        ) from None


@cache
def _resolve_job(name: str) -> dg.JobDefinition:
    jobs = [job for job in (run_job, compare_job) if job.name == name]
    return dg.Definitions(assets=ASSETS, jobs=jobs, resources=build_default_resources()).resolve_job_def(name)


def execute_job(
    instance: dg.DagsterInstance, workspace: Workspace, job: str, partition: str, tags: Mapping[str, str]
) -> str | None:
    """Execute `job`. Return the error message if a step failed other than by a blocking check."""
    paths = {"home": str(workspace.store.home), "settings": str(workspace.settings_file)}
    config = {
        **IN_PROCESS_CONFIG,
        "resources": {"evalpipe": {"config": paths}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    result = execute_job_in_process(instance, _resolve_job(job), partition, config, tags)
    for event in result.all_events:
        failure = event.step_failure_data if event.is_step_failure else None
        if failure and failure.user_failure_data:
            return failure.user_failure_data.description
        if failure and failure.error and not is_asset_check_failure(failure):
            raise RuntimeError(f"The step {event.step_key} crashed:\n{failure.error.to_string()}")
    if not result.success and not any(event.is_step_failure for event in result.all_events):
        raise RuntimeError(f"Dagster run {result.run_id} failed: {result.all_events[-1].message}")
    return None
