"""Loading of a plan file, from the working tree or a git ref, as an unsaved version."""

import dataclasses
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from eval_pipeline.errors import InputError, SnapshotMismatchError
from eval_pipeline.names import compute_digest
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.functions import build_missing_module_error, find_source_file, list_functions
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.snapshot import Observation
from eval_pipeline.plans.versions import (
    Version,
    expand_declared_files,
    hash_named_file,
    is_restorable,
    list_data_files,
)
from eval_pipeline.runtime.sessions import keep_sessions, open_session, release_session
from eval_pipeline.snapshots import git
from eval_pipeline.snapshots.capture import Capture, analyze_plan, capture_snapshot, save_snapshot
from eval_pipeline.snapshots.project import Project, locate_project
from eval_pipeline.snapshots.refs import RefCheckout, check_out_ref
from eval_pipeline.store import files
from eval_pipeline.store.plans import versions
from eval_pipeline.yaml_files import read_yaml

# After a mismatch the candidate has a new index and the baseline runs in a copy, so neither has a second.
_MAX_ATTEMPTS = 4


def retry_on_mismatch[T](workspace: Workspace, attempt: Callable[[float], T]) -> T:
    """Call `attempt` again if a version proves to differ from its working tree.

    It is passed what the earlier attempts spent, and shares one worker session for each version.
    """
    spent_usd = 0.0
    for _ in range(_MAX_ATTEMPTS - 1):
        try:
            with keep_sessions():
                return attempt(spent_usd)
        except SnapshotMismatchError as error:
            workspace.notify(f"{error} Starting again, so that each version has its own copy.")
            spent_usd += error.spent_usd
    with keep_sessions():
        return attempt(spent_usd)


def _hash_functions(plan: Plan, project: Project, capture: Capture) -> dict[str, str]:
    hashes = dict(capture.code_hashes)
    shared_path = [
        entry
        for entry in project.interpreter.sys_path
        if project.interpreter.is_library_path(entry)
        or not (project.candidate_root and Path(entry).is_relative_to(project.candidate_root))
    ]
    for name in (name for names in list_functions(plan).values() for name in names if name not in hashes):
        source = find_source_file(name, [str(project.plan_directory), *shared_path])
        if source is None and plan.python is None:
            raise build_missing_module_error(name, project.plan_directory)
        if source:
            hashes[str(source)] = hash_named_file(str(source), project.plan_directory)
        hashes[name] = hashes[str(source)] if source else ""
    return hashes


def _build_draft(
    workspace: Workspace, plan: Plan, directory: Path, candidate: Path | None, ref: RefCheckout | None
) -> Version:
    commit = ref.status.commit if ref else git.find_head(directory)
    if not list_functions(plan):
        hashes = {name: hash_named_file(name, directory) for name in list_data_files(plan)}
        return Version(plan, hashes, directory, commit=commit)
    project = locate_project(directory, plan.python, candidate, ref.directory if ref else None)
    analyses = analyze_plan(plan, project)
    used_paths = [
        path for result in analyses.values() for path in result.external_modules | result.base_directories
    ]
    if not ref and (root := project.find_wider_root(used_paths)):
        project = locate_project(directory, plan.python, candidate, root)
        analyses = analyze_plan(plan, project)
    capture = capture_snapshot(workspace.store, plan, project, analyses, ref.status if ref else None)
    snapshot, hashes = capture.snapshot, _hash_functions(plan, project, capture)
    # Modules outside the project are not stored, so the version can run only while they are unchanged.
    for path in sorted(path for result in analyses.values() for path in result.external_modules):
        hashes[str(path)] = hash_named_file(str(path), directory)
    if project.candidate_root:
        snapshot.refresh()
        snapshot.add_observation(Observation("alias", str(project.candidate_root)))
    # Taken from the snapshot, which ignores what the functions themselves write among these files.
    declared_hash = compute_digest(
        *(f"{path} {snapshot.get_state(path)}" for path in snapshot.record.declared_paths)
    )
    for name in list_data_files(plan):
        hashes[name] = (
            declared_hash if is_restorable(name, plan, snapshot) else hash_named_file(name, directory)
        )
    return Version(plan, hashes, directory, snapshot=snapshot, root=project.root, commit=commit)


def _resolve_metrics(workspace: Workspace, draft: Version) -> Version:
    plan = draft.plan
    if not any(metric.functions or metric.files for metric in plan.metrics.values()):
        return draft
    from eval_pipeline.metrics.building import resolve_metric_spec

    with open_session(workspace.store, draft) as session:
        metrics = {check: resolve_metric_spec(metric, session) for check, metric in plan.metrics.items()}
    return dataclasses.replace(draft, plan=plan.model_copy(update={"metrics": metrics}))


def read_draft(
    workspace: Workspace, path: Path, candidate: Path | None = None, ref: RefCheckout | None = None
) -> Version:
    """Return the plan at `path`, checked. For a baseline, `candidate` is the directory of the other plan."""
    plan, directory = read_yaml(path, Plan), path.absolute().parent.resolve()
    draft = _build_draft(workspace, plan, directory, candidate, ref)
    try:
        return _resolve_metrics(workspace, draft)
    except SnapshotMismatchError:
        release_session(workspace.store, draft)
        return _resolve_metrics(workspace, _build_draft(workspace, plan, directory, candidate, ref))


def save_draft(workspace: Workspace, draft: Version, *, as_newest: bool) -> tuple[Version, bool]:
    """Return the version that equals `draft`, and whether it is new."""
    store, name = workspace.store, draft.plan.name
    with versions.lock_plan(store, name):
        if draft.snapshot:
            draft = dataclasses.replace(draft, snapshot=save_snapshot(store, name, draft.snapshot))
        return versions.save_version(store, draft, as_newest=as_newest)


def read_draft_at_ref(workspace: Workspace, path: Path, ref: str, resources: ExitStack) -> Version:
    """Return the plan that `path` held at `ref`. It must be saved before `resources` is closed."""
    directory, store = path.absolute().parent.resolve(), workspace.store
    checkout = resources.enter_context(check_out_ref(directory, ref, store.home))
    relative_directory = directory.relative_to(checkout.repository)
    path_at_ref = checkout.directory / relative_directory / path.name
    if not path_at_ref.is_file():
        raise InputError(
            f"{path} does not exist at {ref}. Give --against with the earlier plan, or another ref."
        )
    try:
        draft = read_draft(workspace, path_at_ref, directory, checkout)
    except InputError as error:
        raise InputError(
            str(error).replace(f"{checkout.directory}/", f"{ref}:").replace(str(checkout.directory), ref)
        ) from None
    release_session(store, draft)
    relocated = dataclasses.replace(
        draft, directory=directory, root=checkout.repository if draft.snapshot else None
    )
    changed = relocated.list_changed_files()
    if not changed or any(name in draft.plan.files or os.path.isabs(name) for name in changed):
        return relocated
    # Recorded answers and schemas are read where they are, so the ref's must outlive its checkout.
    store.ensure_created()
    copy_root = store.home / "refs" / str(checkout.status.commit)
    for name in filter(lambda name: name not in draft.plan.files, list_data_files(draft.plan)):
        for source in expand_declared_files(name, draft.directory):
            if source.is_relative_to(checkout.directory):
                files.write_bytes(copy_root / source.relative_to(checkout.directory), source.read_bytes())
    (copy_root / relative_directory).mkdir(parents=True, exist_ok=True)
    return dataclasses.replace(relocated, directory=copy_root / relative_directory)
