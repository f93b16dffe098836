"""Cached listing of open runs, for a sensor that polls every few seconds."""

import contextlib
from pathlib import Path

from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store.runs import attempts, records
from eval_pipeline.store.runs.attempts import RunAttempt
from eval_pipeline.store.runs.records import Run

# Keyed by run directory. A run that stopped stays open until it is resumed or deleted, which may be never.
_stopped_run_cache: dict[Path, tuple[list[tuple[int, int]], Run, RunAttempt]] = {}


def _read_fingerprint(directory: Path) -> list[tuple[int, int]]:
    """Stat the files that change when a stopped run restarts: by a new attempt, or a step's lease."""
    fingerprint = []
    for name in ("launch.json", "lease"):
        with contextlib.suppress(FileNotFoundError):
            stat_result = (directory / name).stat()
            fingerprint.append((stat_result.st_ino, stat_result.st_mtime_ns))
    return fingerprint


def list_open_attempts(workspace: Workspace) -> list[tuple[Run, RunAttempt]]:
    """Return open runs with their attempts, oldest first. A stopped run is reread only if it changed."""
    store, open_attempts = workspace.store, []
    for run_id in attempts.list_open_run_ids(store):
        directory = records.get_run_directory(store, run_id)
        fingerprint, cached = _read_fingerprint(directory), _stopped_run_cache.get(directory)
        if cached and cached[0] == fingerprint:
            open_attempts.append(cached[1:])
        elif run := records.find_run(store, run_id):
            open_attempts.append((run, attempt := attempts.read_attempt(store, run)))
            if attempt.status not in attempts.ACTIVE_STATUSES:
                _stopped_run_cache[directory] = fingerprint, run, attempt
    return sorted(open_attempts, key=lambda entry: entry[0].created)
