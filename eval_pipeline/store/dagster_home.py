"""The directory of the Dagster instance."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eval_pipeline.errors import InputError
from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import lock_file

# JSON is YAML too.
_DAGSTER_CONFIG = {
    "telemetry": {"enabled": False},
    # What a user's function prints may be a held-out case.
    "compute_logs": {
        "module": "dagster._core.storage.noop_compute_log_manager",
        "class": "NoOpComputeLogManager",
    },
    "concurrency": {
        "runs": {"max_concurrent_runs": 10, "tag_concurrency_limits": [{"key": "evalpipe/waits", "limit": 4}]}
    },
    "retention": {"sensor": {"purge_after_days": {"skipped": 1}}},
}


def ensure_dagster_home(store: Store) -> Path:
    """Return DAGSTER_HOME, or else an instance directory inside the store, created on first use."""
    if configured_home := os.environ.get("DAGSTER_HOME"):
        if not Path(configured_home).expanduser().is_dir():
            raise InputError(
                f"DAGSTER_HOME is {configured_home!r}, which is not a folder. Make it, or unset the variable."
            )
        return Path(configured_home).expanduser().absolute()
    directory = store.home / "dagster"
    if not (directory / "dagster.yaml").exists():
        store.ensure_created()
        files.create_record(directory / "dagster.yaml", _DAGSTER_CONFIG)
    return directory


def ensure_postgres_home(store: Store, variable: str) -> Path:
    """Return a home with the instance's config and the Postgres storage whose URL is in `variable`."""
    import yaml

    home = ensure_dagster_home(store)
    storage = {"postgres": {"postgres_url": {"env": variable}}}
    config = yaml.safe_load((home / "dagster.yaml").read_text()) | {"storage": storage}
    config_path = home / "postgres" / "dagster.yaml"
    if files.find_record(config_path, dict) != config:
        files.write_record(config_path, config)
    return config_path.parent


def has_local_history(store: Store) -> bool:
    return (store.home / "dagster" / "history").exists()


@contextmanager
def guard_table_creation(store: Store) -> Iterator[None]:
    """Serialize opening the instance, and reset it if a crash left its tables partly created."""
    directory = store.home / "dagster"
    incomplete_marker = directory / "unfinished"
    with lock_file(store.prepare_lock_path("dagster")):
        if incomplete_marker.exists():
            for name in ("history", "schedules"):
                shutil.rmtree(directory / name, ignore_errors=True)
        if ensure_dagster_home(store) == directory and not has_local_history(store):
            incomplete_marker.touch()
        yield
        incomplete_marker.unlink(missing_ok=True)


def has_instance(store: Store) -> bool:
    return bool(os.environ.get("DAGSTER_HOME")) or (store.home / "dagster").exists()
