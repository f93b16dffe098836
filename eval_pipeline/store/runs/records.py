"""A run's immutable record, and the paths of its files."""

import math
import secrets
from pathlib import Path

import msgspec

from eval_pipeline.plans.versions import Version
from eval_pipeline.settings import MAX_BATCHES
from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdRange
from eval_pipeline.store.test_sets.revisions import Revision


class Run(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    plan: str
    version: int
    set: str
    revision: int
    inputs: str
    cases: int
    repeats: int
    batches: int
    reuse: bool
    # The identity of the target, which says whose answers `--reuse` may take.
    target: str
    created: str
    author: str
    # For a run that its gate may stop early: the baseline, whose answers set the order of its cases.
    early_against: str | None = None
    # For a drift check: the earlier run of the same version that it is compared with.
    drift_against: str | None = None
    commit: str | None = None
    # For a run in a restored copy of its project: the checkout that the copy is made from.
    copy_source: str | None = None

    @property
    def calls(self) -> int:
        return self.cases * self.repeats

    def get_batch_index(self, case_id: int) -> int:
        return IdRange.from_case_id(case_id, self.batches).number


def build_run(
    version: Version,
    revision: Revision,
    *,
    repeats: int,
    reuse: bool,
    concurrency: int,
    batch_size: int | None,
) -> Run:
    call_count = revision.cases * repeats
    # Each batch costs a step and its own connections, so batches grow with the run and its width.
    size = batch_size or max(25 * math.isqrt(call_count), 100 * concurrency)
    return Run(
        id=f"{version.plan.name}-v{version.number}-{secrets.token_hex(3)}",
        plan=version.plan.name,
        version=version.number,
        set=revision.set,
        revision=revision.number,
        inputs=revision.inputs,
        cases=revision.cases,
        repeats=repeats,
        batches=min(MAX_BATCHES, revision.cases, math.ceil(call_count / size)),
        reuse=reuse,
        target=version.hash_target(version.plan.target),
        created=files.get_timestamp(),
        author=files.get_author(),
        commit=version.commit,
        copy_source=str(version.root) if version.is_isolated else None,
    )


def get_run_directory(store: Store, run_id: str) -> Path:
    return store.home / "runs" / run_id


def get_part_manifest_path(store: Store, run: Run) -> Path:
    """Return the path of the manifest of row files, which is used to detect a missing one."""
    return get_run_directory(store, run.id) / "parts.json"


def commit_run(store: Store, run: Run) -> None:
    files.create_record(get_part_manifest_path(store, run), [])
    files.create_record(get_run_directory(store, run.id) / "run.json", run)


def list_run_ids(store: Store) -> list[str]:
    return files.list_entry_names(store.home / "runs")


def find_run(store: Store, run_id: str) -> Run | None:
    path = get_run_directory(store, run_id) / "run.json"
    run = files.find_record(path, Run)
    # Without rows, it is being made, or a crash came first.
    return files.read_record(path, Run) if run is None and path.with_name("rows").exists() else run


def read_all_runs(store: Store) -> list[Run]:
    """Return all runs, newest first."""
    runs = filter(None, (find_run(store, run_id) for run_id in list_run_ids(store)))
    return sorted(runs, key=lambda run: run.created, reverse=True)


def read_cache_entry[T](store: Store, run: Run, name: str, entry_type: type[T]) -> T | None:
    """Return the entry, or None if it is absent or unreadable, because it can be recomputed."""
    try:
        return files.find_record(get_run_directory(store, run.id) / "notes" / name, entry_type)
    except OSError, files.CorruptFileError:
        return None


def write_cache_entry(store: Store, run: Run, name: str, entry: object) -> None:
    if find_run(store, run.id):
        files.write_record(get_run_directory(store, run.id) / "notes" / name, entry)
