"""Deleting runs, older revisions and sets."""

from collections.abc import Callable

from eval_pipeline.errors import InputError
from eval_pipeline.operations.runs import run_state
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.reports.test_sets.sets import DeletionResult
from eval_pipeline.store import cache, events, files
from eval_pipeline.store.runs import attempts, comparisons, records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets import revisions

# Receives what would be deleted, and returns whether to proceed.
ConfirmCallback = Callable[[DeletionResult], bool]


def delete_run(
    workspace: Workspace, launcher: JobLauncher, argument: str, confirm: ConfirmCallback
) -> DeletionResult:
    run = workspace.get_run(argument)
    return _execute_deletion(workspace, launcher, run.set, confirm, lambda: ([], [run]), lambda: None)


def prune_set(
    workspace: Workspace, launcher: JobLauncher, name: str, confirm: ConfirmCallback
) -> DeletionResult:
    store = workspace.store
    workspace.get_revision(_require_bare_name(name))

    def find_prunable() -> tuple[list[int], list[Run]]:
        revision_numbers = revisions.list_prunable_numbers(store, name)
        return revision_numbers, [
            run
            for run in records.read_all_runs(store)
            if run.set == name and run.revision in revision_numbers
        ]

    def remove_revisions() -> None:
        revisions.delete_older_revisions(store, workspace.get_revision(name))

    return _execute_deletion(workspace, launcher, name, confirm, find_prunable, remove_revisions)


def delete_set(
    workspace: Workspace, launcher: JobLauncher, name: str, confirm: ConfirmCallback
) -> DeletionResult:
    store = workspace.store
    workspace.get_revision(_require_bare_name(name))

    def find_all() -> tuple[list[int], list[Run]]:
        return revisions.list_revision_numbers(store, name), [
            run for run in records.read_all_runs(store) if run.set == name
        ]

    return _execute_deletion(
        workspace,
        launcher,
        name,
        confirm,
        find_all,
        lambda: files.remove_directory(revisions.get_set_directory(store, name)),
    )


def _require_bare_name(name: str) -> str:
    if "@" in name:
        raise InputError(
            f"{name} is one revision. Name the set alone; `evalpipe set prune` deletes older revisions."
        )
    return name


def _require_not_in_use(workspace: Workspace, runs_to_delete: list[Run]) -> None:
    for run in runs_to_delete:
        if attempts.is_run_in_use(workspace.store, run):
            raise InputError(
                f"{run.id} is still in use. Wait for it, or stop it with `evalpipe cancel {run.id}`."
            )
        if comparisons.is_gate_locked(workspace.store, run.plan, run.set):
            raise InputError(f"A gate of {run.plan} on {run.set} may be using {run.id}. Wait for it to end.")


def _execute_deletion(
    workspace: Workspace,
    launcher: JobLauncher,
    name: str,
    confirm: ConfirmCallback,
    find_targets: Callable[[], tuple[list[int], list[Run]]],
    remove_revisions: Callable[[], None],
) -> DeletionResult:
    store = workspace.store
    revision_numbers, runs_to_delete = find_targets()
    _require_not_in_use(workspace, runs_to_delete)
    run_ids = {run.id for run in runs_to_delete}
    pairs = [pair for pair in comparisons.list_pairs(store) if run_ids & {pair.a, pair.b}]
    deletion = DeletionResult(
        set=name, revisions=revision_numbers, runs=[run.id for run in runs_to_delete], comparisons=len(pairs)
    )
    if not (revision_numbers or runs_to_delete) or not confirm(deletion):
        return deletion
    with revisions.lock_test_set(store, name):
        if find_targets() != (revision_numbers, runs_to_delete):
            raise InputError(f"{name} changed while you were asked, so nothing was deleted. Try again.")
        _require_not_in_use(workspace, runs_to_delete)
        # Delete dependents first, so that a crash leaves a valid store and the deletion can be retried.
        revision_names = [f"{name}@{number}" for number in revision_numbers]
        launcher.delete_partitions(revision_names, runs_to_delete)
        for pair in pairs:
            comparisons.delete_pair(store, pair)
        cache.delete_dependent_caches(store, run_ids)
        for event in events.list_recorded_events(store):
            if run_ids & set(event.runs):
                events.delete_event(store, event)
        for run in runs_to_delete:
            with attempts.lock_attempt(store, run):
                _require_not_in_use(workspace, [run])
                files.remove_directory(records.get_run_directory(store, run.id))
            run_state.abandon_run(store, run)
        remove_revisions()
        # The sensor may have registered them again meanwhile.
        launcher.delete_partitions(revision_names, runs_to_delete)
    deletion.deleted = True
    return deletion
