"""Cache entries that are tables, or that depend on several runs. All can be recomputed."""

import contextlib
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from eval_pipeline.store import files
from eval_pipeline.store.database import DatabaseSession, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.records import Run, find_run, get_run_directory
from eval_pipeline.store.test_sets.revisions import (
    Revision,
    get_cache_directory,
    get_file_path,
    lock_test_set,
)


def build_cache_stem(subject: str, other_runs: Sequence[Run]) -> str:
    """Return a file stem that names `other_runs`, so that the entry is deleted with any of them."""
    return "~".join([subject, *(run.id for run in other_runs)])


def delete_dependent_caches(store: Store, run_ids: Collection[str]) -> None:
    for cache_file in store.home.glob("runs/*/notes/*~*"):
        if any(f"~{run_id}." in cache_file.name for run_id in run_ids):
            cache_file.unlink(missing_ok=True)


def _replace_cache_file(
    db: DatabaseSession, computed_path: Path, directory: Path, stem: str, cache_key: str
) -> None:
    files.commit_parquet_file(
        shutil.copyfile(computed_path, db.make_temp_path()), directory, f"{stem}.{cache_key}"
    )
    for stale in directory.glob(f"{stem}.*.parquet"):
        if not stale.name.startswith(f"{stem}.{cache_key}."):
            stale.unlink(missing_ok=True)


def get_cached_counts(
    store: Store, db: DatabaseSession, run: Run, stem: str, cache_key: str, compute: Callable[[], Path]
) -> Path:
    """Return a small Parquet file, cached under `run` for the newest `cache_key` only."""
    directory = get_run_directory(store, run.id) / "notes"
    for cached_path in directory.glob(f"{stem}.{cache_key}.*.parquet"):
        # Copy it, because another process may replace the entry before it is read.
        with contextlib.suppress(OSError, files.CorruptFileError):
            files.verify_checksum(
                copy := shutil.copyfile(cached_path, db.make_temp_path(f"-{cached_path.name}"))
            )
            return copy
    computed_path = compute()
    with contextlib.suppress(OSError):  # A store that cannot be written can still be read.
        if find_run(store, run.id):
            _replace_cache_file(db, computed_path, directory, stem, cache_key)
    return computed_path


def get_cached_table(
    store: Store,
    db: DatabaseSession,
    revision: Revision,
    stem: str,
    cache_key: str,
    compute: Callable[[], Path],
) -> str:
    """Return SQL for a table derived from the cases of `revision`, cached for the newest key only."""
    directory = get_cache_directory(store, revision.set)
    for cached_path in directory.glob(f"{stem}.{cache_key}.*.parquet"):
        with contextlib.suppress(files.CorruptFileError):
            return scan_parquet(cached_path)
    computed_path = compute()
    # Skip caching in a read-only store or during an import. Deleted cases must not reappear in the cache.
    with contextlib.suppress(OSError), lock_test_set(store, revision.set, wait=False):
        if get_file_path(store, revision, revision.cases_file).exists():
            _replace_cache_file(db, computed_path, directory, stem, cache_key)
    return scan_parquet(computed_path)
