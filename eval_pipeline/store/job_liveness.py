"""Marker files that distinguish a killed job from an idle one."""

from collections.abc import Iterator
from contextlib import contextmanager

from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import is_locked, lock_file


@contextmanager
def hold_job_lock(store: Store, job_id: str) -> Iterator[None]:
    """Hold a locked marker file for `job_id`. Only a killed process leaves it behind, unlocked."""
    store.ensure_created()
    marker_path, temp_path = store.home / "jobs" / job_id, store.home / "jobs" / f".{job_id}"
    with lock_file(temp_path):
        temp_path.replace(marker_path)
        try:
            yield
        finally:
            marker_path.unlink(missing_ok=True)


def iter_killed_jobs(store: Store) -> Iterator[str]:
    """Yield the ids of killed jobs, deleting each marker after the caller has handled it."""
    for job_id in files.list_entry_names(store.home / "jobs"):
        marker_path = store.home / "jobs" / job_id
        if not is_locked(marker_path) and marker_path.exists():
            yield job_id
            marker_path.unlink(missing_ok=True)
