"""Saving and inspecting plans."""

import dataclasses
from pathlib import Path

from eval_pipeline.names import is_file_argument
from eval_pipeline.operations.drafts import read_draft, save_draft
from eval_pipeline.operations.gate.evidence import find_unavailable_file
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.differences import diff_versions
from eval_pipeline.plans.snapshot import ABSENT, DIRECTORY
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.plans import PlanDetails, PlanDiff, PlanInfo, PlanSaveResult
from eval_pipeline.snapshots.differences import list_file_differences
from eval_pipeline.store.plans import versions


def resolve_version(workspace: Workspace, argument: str, candidate: Path | None = None) -> Version:
    """Resolve a plan file or version name. For a baseline, `candidate` is the other plan's directory."""
    if is_file_argument(argument):
        return read_draft(workspace, Path(argument), candidate)
    return workspace.get_version(argument)


def ensure_saved(workspace: Workspace, version: Version) -> Version:
    if version.number:
        return version
    saved, is_new = save_draft(workspace, version, as_newest=False)
    if is_new:
        workspace.notify(f"Saved {saved}.")
    return saved


def _read_without_saving(workspace: Workspace, argument: str) -> Version:
    """Return the version that `argument` names. A file has a number only if it equals a saved version."""
    version = resolve_version(workspace, argument)
    if version.number:
        return version
    store, name = workspace.store, version.plan.name
    number = versions.find_equal_number(store, version, reversed(versions.list_version_numbers(store, name)))
    if number is None:
        return version
    return dataclasses.replace(
        versions.read_version(store, name, number), directory=version.directory, root=version.root
    )


def save_plan(workspace: Workspace, path: Path) -> PlanSaveResult:
    version, is_new = save_draft(workspace, read_draft(workspace, path), as_newest=True)
    return PlanSaveResult(version.plan.name, version.number, is_new)


def _build_plan_info(workspace: Workspace, version: Version) -> PlanInfo:
    plan = version.plan
    return PlanInfo(
        plan=plan.name,
        version=version.number or None,
        live=versions.find_live_number(workspace.store, plan.name),
        mode=plan.mode,
        model=plan.target.model_name,
        checks=list(plan.checks),
        created=version.created,
        author=version.author,
    )


def list_plans(workspace: Workspace) -> list[PlanInfo]:
    return [
        _build_plan_info(workspace, workspace.get_version(name))
        for name in versions.list_plan_names(workspace.store)
    ]


def show_plan(workspace: Workspace, argument: str) -> PlanDetails:
    version = _read_without_saving(workspace, argument)
    states = version.snapshot.get_files() if version.snapshot else {}
    unavailable = find_unavailable_file(workspace, version)
    info = _build_plan_info(workspace, version)
    return PlanDetails(
        **{name: getattr(info, name) for name in info.__struct_fields__},
        versions=versions.list_version_numbers(workspace.store, info.plan),
        content=version.content,
        written=version.plan.model_dump(mode="json", by_alias=True, exclude_defaults=True),
        files=version.hashes,
        changed_files=version.list_changed_files() or ([unavailable] if unavailable else []),
        project_files={
            path: state for path, state in sorted(states.items()) if state not in (ABSENT, DIRECTORY)
        },
        commit=version.commit,
    )


def diff_plans(workspace: Workspace, old_argument: str, new_argument: str) -> PlanDiff:
    old_version, new_version = (
        _read_without_saving(workspace, argument) for argument in (old_argument, new_argument)
    )
    file_differences = list_file_differences(old_version, new_version, workspace.store)
    return PlanDiff(
        str(old_version) if old_version.number else old_argument,
        str(new_version) if new_version.number else new_argument,
        diff_versions(old_version, new_version) + file_differences,
    )


def list_publish_history(workspace: Workspace, plan: str) -> list[versions.PublishRecord]:
    """Return the publish records of `plan`, newest first."""
    return versions.list_publishes(workspace.store, workspace.get_version(plan).plan.name)[::-1]
