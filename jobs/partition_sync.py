"""Synchronizes Dagster's partitions with the store."""

from collections.abc import Sequence

import dagster as dg

from eval_pipeline.assets import partitions
from eval_pipeline.assets.partitions import COMPARISONS, PARTITION_TAG, REVISIONS, RUNS
from eval_pipeline.assets.revisions import build_revision_materialisation
from eval_pipeline.jobs.asset_jobs import ASSETS
from eval_pipeline.jobs.reconciliation import fail_dead_runs
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.resources.dagster_internals import delete_history, vacuum_sqlite_storage
from eval_pipeline.store.runs import comparisons, records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets import revisions

# Tags that link an unpartitioned job to its run or revision, so that they are deleted together.
RUN_TAG, BASELINE_TAG, REVISION_TAG = "evalpipe/run", "evalpipe/baseline", "evalpipe/revision"

# Each revision costs an event, and a command should not wait for hundreds.
_MAX_REVISIONS_PER_LAUNCH = 5


def _register_revision(instance: dg.DagsterInstance, workspace: Workspace, name: str) -> None:
    if not instance.has_dynamic_partition(REVISIONS, name):
        revision = workspace.get_revision(name)
        instance.add_dynamic_partitions(REVISIONS, [name])
        instance.report_runless_asset_event(build_revision_materialisation(revision))


def _register_runs(instance: dg.DagsterInstance, workspace: Workspace, runs: Sequence[Run]) -> None:
    for name in dict.fromkeys(map(partitions.format_revision_key, runs)):
        _register_revision(instance, workspace, name)
    instance.add_dynamic_partitions(RUNS, list(dict.fromkeys(map(partitions.format_run_key, runs))))


def register_run(instance: dg.DagsterInstance, workspace: Workspace, run: Run) -> str:
    _register_runs(instance, workspace, [run])
    return partitions.format_run_key(run)


def register_comparison(
    instance: dg.DagsterInstance, workspace: Workspace, baseline: Run, candidate: Run
) -> str:
    _register_runs(instance, workspace, [baseline, candidate])
    instance.add_dynamic_partitions(COMPARISONS, [partitions.format_comparison_key(baseline, candidate)])
    return partitions.format_comparison_key(baseline, candidate)


def register_missing_partitions(
    instance: dg.DagsterInstance, workspace: Workspace, max_revisions: int
) -> bool:
    """Register what commands stored without Dagster. Return False if `max_revisions` left some out."""
    store, known_revisions = workspace.store, set(instance.get_dynamic_partitions(REVISIONS))
    saved_revisions = (
        f"{name}@{number}"
        for name in revisions.list_set_names(store)
        for number in revisions.list_revision_numbers(store, name)
    )
    new_revisions = [name for name in saved_revisions if name not in known_revisions]
    for name in new_revisions[-max_revisions:]:
        _register_revision(instance, workspace, name)
    # The UI lets people add any key, so one may name no run.
    known_runs = {run for key in instance.get_dynamic_partitions(RUNS) for run in partitions.run_ids(key)}
    runs = (
        records.find_run(store, run_id) for run_id in records.list_run_ids(store) if run_id not in known_runs
    )
    _register_runs(instance, workspace, list(filter(None, runs)))
    known_pairs = {tuple(partitions.run_ids(key)) for key in instance.get_dynamic_partitions(COMPARISONS)}
    for pair in comparisons.list_pair_ids(store):
        if tuple(pair) not in known_pairs:
            baseline, candidate = (records.find_run(store, run_id) for run_id in pair)
            if baseline and candidate:
                register_comparison(instance, workspace, baseline, candidate)
    return len(new_revisions) <= max_revisions


def sync_partitions(instance: dg.DagsterInstance, workspace: Workspace) -> None:
    """Do the sensors' synchronization, for a launch without a daemon."""
    fail_dead_runs(instance, workspace)
    register_missing_partitions(instance, workspace, _MAX_REVISIONS_PER_LAUNCH)


def delete_partitions(
    instance: dg.DagsterInstance, revision_names: Sequence[str], deleted_runs: Sequence[Run]
) -> None:
    """Delete the partitions of `revision_names` and `deleted_runs`, with their Dagster runs and events."""
    ids, names = [run.id for run in deleted_runs], set(revision_names)
    keys_to_delete = {
        definition_name: [
            key
            for key in instance.get_dynamic_partitions(definition_name)
            if key in names or not set(ids).isdisjoint(partitions.run_ids(key))
        ]
        for definition_name in (COMPARISONS, RUNS, REVISIONS)
    }
    keys = [key for partition_keys in keys_to_delete.values() for key in partition_keys]
    tag_values = {PARTITION_TAG: keys, RUN_TAG: ids, BASELINE_TAG: ids, REVISION_TAG: list(names)}
    dagster_runs = {
        run_id
        for tag, values in tag_values.items()
        if values
        for run_id in instance.get_run_ids(dg.RunsFilter(tags={tag: values}))
    }
    if keys or dagster_runs:
        delete_history(instance, [key for asset in ASSETS for key in asset.keys], keys, sorted(dagster_runs))
    for definition_name, partition_keys in keys_to_delete.items():
        for key in partition_keys:
            instance.delete_dynamic_partition(definition_name, key)
    if keys or dagster_runs:
        vacuum_sqlite_storage(instance)
