"""Dagster's private API, except that in celery_internals.py. Check both when upgrading Dagster."""

import shutil
import sqlite3
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.definitions.partitions.mapping import UpstreamPartitionsResult
from dagster._core.definitions.partitions.subset import PartitionsSubset
from dagster._core.errors import DagsterAssetCheckFailedError
from dagster._core.execution.api import create_execution_plan, execute_run
from dagster._core.execution.context.system import PlanOrchestrationContext as PlanOrchestrationContext
from dagster._core.execution.plan.objects import StepFailureData
from dagster._core.execution.plan.plan import ExecutionPlan as ExecutionPlan
from dagster._core.execution.retries import RetryMode as RetryMode
from dagster._core.remote_origin import (
    ManagedGrpcPythonEnvCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.storage.event_log import SqlEventLogStorage, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import (
    AssetCheckExecutionsTable,
    AssetKeyTable,
    SqlEventLogStorageTable,
)
from dagster._core.storage.event_log.sqlite.sqlite_event_log import INDEX_SHARD_NAME
from dagster._core.system_config.objects import ResolvedRunConfig
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin

DEFINITIONS_MODULE = "eval_pipeline.definitions"
CODE_LOCATION = "eval_pipeline"


class ParentMapping(dg.PartitionMapping):
    """Maps a partition to the parents that its key names.

    Dagster's default between two dynamic sets maps equal keys, which is silently wrong here. Custom
    mappings are unsupported, so this serves lineage only: no step loads its input through it.
    """

    def __init__(self, parents: Callable[[str], list[str]]) -> None:
        self._parents = parents

    @property
    def description(self) -> str:
        return "Each partition depends on those whose keys are inside its own."

    def validate_partition_mapping(
        self, upstream_partitions_def: Any, downstream_partitions_def: Any
    ) -> None:
        return None

    def get_upstream_mapped_partitions_result_for_partitions(
        self,
        downstream_partitions_subset: PartitionsSubset[str] | None,
        downstream_partitions_def: Any,
        upstream_partitions_def: Any,
        current_time: datetime | None = None,
        dynamic_partitions_store: Any = None,
    ) -> UpstreamPartitionsResult:
        children = downstream_partitions_subset.get_partition_keys() if downstream_partitions_subset else ()
        empty_subset = upstream_partitions_def.empty_subset()
        parents = empty_subset.with_partition_keys(
            {parent for key in children for parent in self._parents(key)}
        )
        return UpstreamPartitionsResult(
            partitions_subset=parents, required_but_nonexistent_subset=empty_subset
        )

    def get_downstream_partitions_for_partitions(
        self,
        upstream_partitions_subset: PartitionsSubset[str],
        upstream_partitions_def: Any,
        downstream_partitions_def: Any,
        current_time: datetime | None = None,
        dynamic_partitions_store: Any = None,
    ) -> Any:
        parents = set(upstream_partitions_subset.get_partition_keys())
        keys = downstream_partitions_def.get_partition_keys(dynamic_partitions_store=dynamic_partitions_store)
        children = [key for key in keys if parents.intersection(self._parents(key))]
        return downstream_partitions_def.empty_subset().with_partition_keys(children)


def build_blocking_check(
    name: str, asset: dg.AssetKey, partitions: dg.PartitionsDefinition[str], description: str
) -> dg.AssetCheckSpec:
    """Build a check with a result per partition, which is still a preview feature of Dagster."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return dg.AssetCheckSpec(
            name, asset=asset, blocking=True, description=description, partitions_def=partitions
        )


def delete_history(
    instance: dg.DagsterInstance, assets: Sequence[dg.AssetKey], keys: Sequence[str], run_ids: Sequence[str]
) -> None:
    """Delete runs and partitions' events. Dagster leaves copies behind, and cannot wipe one partition."""
    storage = instance.event_log_storage
    for run_id in run_ids:
        instance.delete_run(run_id)
        shutil.rmtree(Path(instance.storage_directory(), run_id), ignore_errors=True)
        if isinstance(storage, SqliteEventLogStorage):
            shard = Path(storage.path_for_shard(run_id))
            for path in shard.parent.glob(f"{shard.name}*"):
                path.unlink(missing_ok=True)
    if not isinstance(storage, SqlEventLogStorage):
        return
    events, checks = SqlEventLogStorageTable, AssetCheckExecutionsTable
    asset_filter = events.c.asset_key.in_([asset.to_string() for asset in assets])
    # Events that belong to no run are kept under an empty run id, and again in the index.
    for connect in (partial(storage.run_connection, ""), storage.index_connection):
        with connect() as connection:
            connection.execute(events.delete().where(asset_filter, events.c.partition.in_(keys)))
    with storage.index_connection() as connection:
        connection.execute(checks.delete().where(checks.c.run_id.in_(run_ids)))
    for asset in assets:
        # Each asset keeps a copy of its newest materialisation, with the metadata.
        newest = next(iter(instance.fetch_materializations(asset, limit=1).records), None)
        update_statement = AssetKeyTable.update().values(
            last_materialization=dg.serialize_value(newest) if newest else None,
            last_run_id=newest.run_id if newest else None,
            cached_status_data=None,
        )
        with storage.index_connection() as connection:
            connection.execute(update_statement.where(AssetKeyTable.c.asset_key == asset.to_string()))


def vacuum_sqlite_storage(instance: dg.DagsterInstance) -> None:
    """Vacuum the databases: without `secure_delete`, SQLite keeps deleted rows in free pages."""
    storage = instance.event_log_storage
    if not isinstance(storage, SqliteEventLogStorage):
        return
    index_path = Path(storage.path_for_shard(INDEX_SHARD_NAME))
    paths = (index_path, Path(storage.path_for_shard("")), index_path.parents[1] / "runs.db")
    for path in filter(Path.exists, paths):
        with closing(sqlite3.connect(path, timeout=30, autocommit=True)) as connection:
            connection.execute("VACUUM")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def get_resource_config(context: PlanOrchestrationContext, key: str) -> dict[str, Any]:
    resource = ResolvedRunConfig.build(context.job.get_definition(), context.run_config).resources.get(key)
    return dict(resource.config or {}) if resource else {}


def get_op_names(context: PlanOrchestrationContext, plan: ExecutionPlan) -> set[str]:
    return {plan.get_step(handle).node_handle.name for handle in plan.step_handles_to_execute}


def create_executor(definition: dg.ExecutorDefinition, context: dg.InitExecutorContext) -> dg.Executor:
    assert definition.executor_creation_fn
    return definition.executor_creation_fn(context)


def is_asset_check_failure(failure: StepFailureData) -> bool:
    """Return whether an asset check failed. The error is serialized, so its class name is compared."""
    return failure.error is not None and failure.error.cls_name == DagsterAssetCheckFailedError.__name__


def execute_job_in_process(
    instance: dg.DagsterInstance,
    job: dg.JobDefinition,
    partition: str,
    run_config: Mapping[str, Any],
    tags: Mapping[str, str],
) -> dg.JobExecutionResult:
    """Execute `job` like `execute_in_process`, but with a code location, so the UI can re-execute it."""
    target = LoadableTargetOrigin(executable_path=sys.executable, module_name=DEFINITIONS_MODULE)
    repository = RemoteRepositoryOrigin(
        ManagedGrpcPythonEnvCodeLocationOrigin(target, CODE_LOCATION), "__repository__"
    )
    tags = {**job.run_tags, **tags, "dagster/partition": partition}
    plan = create_execution_plan(job, run_config=run_config, tags=tags)
    run_id = str(uuid.uuid4())
    with _open_event_log(instance, run_id):
        run = instance.create_run_for_job(
            job,
            execution_plan=plan,
            run_id=run_id,
            run_config=run_config,
            tags=tags,
            remote_job_origin=RemoteJobOrigin(repository, job.name),
        )
        return execute_run(InMemoryJob(job), run, instance)


@contextmanager
def _open_event_log(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Create a run's SQLite event log and hold it open, which saves a fifth of a small job's time.

    Dagster would commit each table separately. It also connects for each event, and closing a file's last
    connection costs several disk syncs.
    """
    storage = instance.event_log_storage
    if not isinstance(storage, SqliteEventLogStorage):
        yield
        return
    with (
        closing(sqlite3.connect(storage.path_for_shard(INDEX_SHARD_NAME), timeout=30)) as index,
        closing(sqlite3.connect(storage.path_for_shard(run_id))) as log,
    ):
        schema = index.execute("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY rowid")
        log.executescript(";".join(["PRAGMA journal_mode = WAL", "BEGIN", *(sql for (sql,) in schema)]))
        log.executemany(
            "INSERT INTO alembic_version VALUES (?)", index.execute("SELECT * FROM alembic_version")
        )
        log.commit()
        yield
