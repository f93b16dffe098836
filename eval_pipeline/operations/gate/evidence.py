"""Which stored runs are evidence for a version, and whether it can be rerun."""

from collections.abc import Iterable, Sequence

from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.snapshots.dependencies import DependencyChecker
from eval_pipeline.snapshots.matching import find_changed_paths, find_lost_paths
from eval_pipeline.snapshots.outputs import ProjectOutputs
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import attempts, records
from eval_pipeline.store.runs.records import Run


def find_equal_numbers(workspace: Workspace, version: Version, numbers: Iterable[int]) -> set[int]:
    """Return those of `numbers` whose saved version has the same digest as `version`."""
    store, name = workspace.store, version.plan.name
    return {
        number
        for number in set(numbers)
        if versions.read_version(store, name, number).digest == version.digest
    }


def has_been_live(workspace: Workspace, version: Version) -> bool:
    history = versions.list_publishes(workspace.store, version.plan.name)
    return bool(find_equal_numbers(workspace, version, (publish.version for publish in history)))


def list_version_runs(workspace: Workspace, version: Version) -> list[Run]:
    """Return the runs of `version` and of equal versions, newest first."""
    plan_runs = [run for run in records.read_all_runs(workspace.store) if run.plan == version.plan.name]
    equal_numbers = find_equal_numbers(workspace, version, (run.version for run in plan_runs))
    return [run for run in plan_runs if run.version in equal_numbers]


def list_completed_runs(workspace: Workspace, version: Version) -> list[Run]:
    runs = list_version_runs(workspace, version)
    return [run for run in runs if attempts.read_attempt(workspace.store, run).status == "completed"]


def find_staleness(checker: DependencyChecker, version: Version, run: Run) -> str | None:
    """Return the reason why `run` is not evidence for the current behavior of `version`, if any."""
    if version.lacks_snapshot:
        return (
            "its version was saved by eval-pipeline 0.1.0, which kept no record of what its functions import"
        )
    return checker.find_change(run) or checker.find_unrecorded_variable(run)


def list_current_runs(workspace: Workspace, version: Version, runs: Iterable[Run]) -> list[Run]:
    checker = DependencyChecker(workspace.store, version)
    return [run for run in runs if not find_staleness(checker, version, run)]


def explain_stale_runs(workspace: Workspace, version: Version, runs: Sequence[Run]) -> str | None:
    """Return a message that explains why `runs[0]` is stale, or None if it is not."""
    reason = find_staleness(DependencyChecker(workspace.store, version), version, runs[0]) if runs else None
    return f"{runs[0].id} is no evidence for the current code: {reason}." if reason else None


def find_unavailable_file(workspace: Workspace, version: Version) -> str | None:
    """Return a file without which `version` cannot be run, and of which no copy is left."""
    paths = version.list_changed_files()
    if not paths and version.snapshot and version.root and not version.snapshot.is_draft:
        paths = find_lost_paths(workspace.store, version.snapshot, version.root)
    return next(iter(paths), None)


def find_edited_file(workspace: Workspace, version: Version) -> str | None:
    """Return a file in which the working tree differs from `version`."""
    paths: Iterable[str] = version.list_changed_files()
    if not paths and version.snapshot and version.root:
        paths = find_changed_paths(
            version.snapshot, version.root, ProjectOutputs(workspace.store, version.root)
        )
    return next(iter(paths), None)


def check_gate_settings(workspace: Workspace, baseline: Version, candidate: Version) -> None:
    """Reject a gated check that no version of the plan has: a misspelling would silently go ungated."""
    store, name = workspace.store, candidate.plan.name
    settings = workspace.settings.get_plan(name).gate
    check_names = _list_check_names([baseline, candidate])
    for check in (*(settings.checks or ()), *settings.min_rate):
        if check.lower() not in check_names and check.lower() not in _list_check_names(
            [
                versions.read_version(store, name, number)
                for number in versions.list_version_numbers(store, name)
            ]
        ):
            hint = format_suggestion(check, check_names, "checks")
            raise InputError(f"{workspace.settings_file} gates {name} on {check!r}, which it lacks. {hint}")


def _list_check_names(plan_versions: Sequence[Version]) -> list[str]:
    return list(dict.fromkeys(check.lower() for version in plan_versions for check in version.plan.checks))
