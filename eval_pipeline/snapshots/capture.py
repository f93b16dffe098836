"""Finds the snapshot of a plan's functions: a stored one that the project matches, or a new one."""

import glob
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from eval_pipeline.names import compute_digest
from eval_pipeline.plans.functions import list_functions, split_function_name
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.snapshot import DraftStorage, Group, Snapshot, SnapshotRecord
from eval_pipeline.plans.versions import expand_declared_files
from eval_pipeline.snapshots import git
from eval_pipeline.snapshots.contents import store_content
from eval_pipeline.snapshots.file_states import is_hash, read_state
from eval_pipeline.snapshots.git import GitStatus
from eval_pipeline.snapshots.index import build_index
from eval_pipeline.snapshots.matching import covers_usage, find_changed_paths
from eval_pipeline.snapshots.outputs import ProjectOutputs
from eval_pipeline.snapshots.project import Project
from eval_pipeline.snapshots.static.analyzer import StaticFiles, analyze_module
from eval_pipeline.store.home import Store
from eval_pipeline.store.plans import snapshots, versions


@dataclass(frozen=True)
class Capture:
    snapshot: Snapshot
    # For each function whose module is in the project, a hash of the modules that it imports.
    code_hashes: dict[str, str]


def analyze_plan(plan: Plan, project: Project) -> dict[str, StaticFiles]:
    """Return the static analysis of each module that `plan` names."""
    names = (name for group_names in list_functions(plan).values() for name in group_names)
    return {
        module: analyze_module(project, module) for module in {split_function_name(name)[0] for name in names}
    }


def _select_working_directory(project: Project, analyses: Iterable[StaticFiles]) -> Path:
    """The plan's directory, unless the source's relative paths exist only from one above it."""
    directories = {
        path for result in analyses for path in result.base_directories if path.is_relative_to(project.root)
    }
    return max(directories, key=lambda path: len(path.parts), default=project.plan_directory)


def _hash_modules(states: dict[str, str]) -> str:
    return next(iter(states.values())) if len(states) == 1 else compute_digest(*sorted(states.values()))


def _build_record(
    plan: Plan, project: Project, analyses: dict[str, StaticFiles], outputs: ProjectOutputs
) -> tuple[SnapshotRecord, dict[str, str]]:
    def read_states(paths: Iterable[Path], *, skip_generated: bool = False) -> dict[str, str]:
        relative_paths = sorted(filter(str.isprintable, map(project.get_relative_path, paths)))
        return {
            path: read_state(project.root / path)
            for path in relative_paths
            if not (skip_generated and outputs.is_generated(path))
        }

    declared_paths = (
        path for name in plan.files for path in expand_declared_files(name, project.plan_directory)
    )
    declared = read_states(path for path in declared_paths if path.is_relative_to(project.root))
    functions = list_functions(plan)
    static_files: dict[Group, dict[str, str]] = {}
    provisional: set[Path] = set()
    hints: set[str] = set()
    code_hashes: dict[str, str] = {}
    for group, names in functions.items():
        static_files[group] = dict(declared)
        for module_name in dict.fromkeys(split_function_name(name)[0] for name in names):
            result = analyses[module_name]
            modules = read_states(result.modules)
            static_files[group] |= modules | read_states(result.data_files, skip_generated=True)
            provisional |= result.provisional_files - result.data_files
            hints |= result.variable_hints
            if modules:
                own_names = (name for name in names if split_function_name(name)[0] == module_name)
                code_hashes |= dict.fromkeys(own_names, _hash_modules(modules))
    record = SnapshotRecord(
        created=time.time(),
        commit=None,
        plan_directory=project.get_relative_path(project.plan_directory),
        working_directory=project.get_relative_path(_select_working_directory(project, analyses.values())),
        import_roots=list(map(project.get_relative_path, project.import_roots)),
        entry_points=compute_digest(repr((functions, plan.files, plan.python))),
        static_files=static_files,
        provisional_files=read_states(provisional, skip_generated=True),
        declared_paths=[path for path in declared if path in plan.files or not outputs.is_generated(path)],
        variable_hints=sorted(hints),
    )
    return record, code_hashes


def _list_stored_snapshots(store: Store, plan_name: str) -> Iterator[Snapshot]:
    """Newest first."""
    seen = set()
    for number in reversed(versions.list_version_numbers(store, plan_name)):
        snapshot = versions.read_version(store, plan_name, number).snapshot
        if snapshot and snapshot.id not in seen:
            seen.add(snapshot.id)
            yield snapshot


def _has_same_import_roots(snapshot: Snapshot, record: SnapshotRecord, root: Path) -> bool:
    """Ignore roots that provide none of the snapshot's modules, such as a notebook's working directory."""
    if snapshot.record.import_roots == record.import_roots:
        return True
    parts = {
        part.removesuffix(".py")
        for path in snapshot.get_files()
        if path.endswith(".py")
        for part in path.split("/")
    }

    def list_providers(roots: list[str]) -> list[str]:
        modules = (f"{glob.escape(part)}{suffix}" for part in parts for suffix in (".py", "/__init__.py"))
        patterns = list(modules)
        return [
            path for path in roots if any(glob.glob(pattern, root_dir=root / path) for pattern in patterns)
        ]

    return list_providers(snapshot.record.import_roots) == list_providers(record.import_roots)


def _matches(snapshot: Snapshot, record: SnapshotRecord, root: Path, outputs: ProjectOutputs) -> bool:
    stored = snapshot.record
    if (stored.entry_points, stored.plan_directory) != (record.entry_points, record.plan_directory):
        return False
    provisional = {} if snapshot.get_paths("completed") else record.provisional_files
    for files in (*record.static_files.values(), provisional):
        if any(
            snapshot.get_state(path) != state and not snapshot.is_output(path)
            for path, state in files.items()
        ):
            return False
    return _has_same_import_roots(snapshot, record, root) and not any(
        find_changed_paths(snapshot, root, outputs)
    )


def capture_snapshot(
    store: Store,
    plan: Plan,
    project: Project,
    analyses: dict[str, StaticFiles],
    status: GitStatus | None = None,
) -> Capture:
    """Nothing is stored. `status` describes a checkout that is not a git work tree."""
    outputs = ProjectOutputs(store, project.root)
    record, code_hashes = _build_record(plan, project, analyses, outputs)
    stored = _list_stored_snapshots(store, plan.name)
    snapshot = next((other for other in stored if _matches(other, record, project.root, outputs)), None)
    if snapshot is None:
        status = status or git.read_status(project.root)
        record = msgspec.structs.replace(record, commit=status.commit)
        storage = DraftStorage(record, build_index(project.root, status, store.home), project.root)
        snapshot = Snapshot(os.urandom(12).hex(), storage)
    return Capture(snapshot, code_hashes)


def save_snapshot(store: Store, plan_name: str, draft: Snapshot) -> Snapshot:
    """Store `draft`, unless an equal snapshot has been stored since it was captured.

    The caller holds the plan's lock.
    """
    if not isinstance(storage := draft.storage, DraftStorage):
        return draft
    root, outputs = storage.source_root, ProjectOutputs(store, storage.source_root)
    for other in _list_stored_snapshots(store, plan_name):
        if _matches(other, draft.record, root, outputs) and covers_usage(other, root, draft):
            return other
    for path, state in (draft.record.provisional_files | draft.get_files()).items():
        if is_hash(state):
            store_content(store, draft, path, root / path, state)
    snapshots.write_snapshot(store, draft, storage.observations)
    return draft
