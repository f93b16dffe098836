"""A run's mutable state. An attempt is one execution of a run: the first, or a resume.

Only `operations.runs.run_state` calls `create_attempt`, `update_attempt`, `request_stop` and `close_run`.
"""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import is_locked, lock_file
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.store.runs.control import RunControl, RunProgress, StopRequest
from eval_pipeline.store.runs.records import Run, get_run_directory

RunStatus = Literal["queued", "running", "completed", "failed", "cancelled"]
ACTIVE_STATUSES = ("queued", "running")

# Under the daemon each step is a process, and nobody holds the run between two of them.
_LEASE_SECONDS = 30


class RunAttempt(msgspec.Struct, frozen=True, kw_only=True):
    number: int
    # Distinguishes this attempt's steps from those of another.
    token: str
    options: CallOptions
    status: RunStatus = "queued"
    reason: str = ""
    # Whether Dagster drives it, as opposed to a command that holds the run from start to end.
    for_daemon: bool = False
    requested: str
    finished: str | None = None
    dagster_run: str | None = None
    earlier_dagster_runs: tuple[str, ...] = ()

    @property
    def awaits_daemon(self) -> bool:
        return self.for_daemon and self.dagster_run is None

    @property
    def is_claimed(self) -> bool:
        """Whether a process is working on it. One that awaits a daemon is free, as there may be none."""
        return self.status in ACTIVE_STATUSES and not self.awaits_daemon


def _get_directory(store: Store, run: Run) -> Path:
    return get_run_directory(store, run.id)


def lock_attempt(store: Store, run: Run) -> AbstractContextManager[None]:
    return lock_file(_get_directory(store, run) / "launch.lock")


def get_run_control(store: Store, run: Run) -> RunControl:
    return RunControl(_get_directory(store, run))


def find_stored_attempt(store: Store, run: Run) -> RunAttempt | None:
    return files.find_record(_get_directory(store, run) / "launch.json", RunAttempt)


def read_attempt(store: Store, run: Run) -> RunAttempt:
    """Return the newest attempt with its actual status, whatever a dead process left stored."""
    directory = _get_directory(store, run)
    # Read the lock first: an attempt writes its final status before it releases the lock.
    is_held = is_locked(directory / "working.lock")
    attempt = files.read_record(directory / "launch.json", RunAttempt)
    if attempt.status == "completed" or is_held:
        return attempt
    if stop := get_run_control(store, run).read_stop():
        return msgspec.structs.replace(attempt, status=stop.status, reason=stop.reason)
    if attempt.awaits_daemon or _has_lease(directory) or is_locked(directory / "working.lock"):
        return attempt
    return msgspec.structs.replace(attempt, status="failed", reason="Its process died.")


def _has_lease(directory: Path) -> bool:
    try:
        return time.time() - (directory / "lease").stat().st_mtime < _LEASE_SECONDS
    except FileNotFoundError:
        return False


def create_attempt(
    store: Store, run: Run, options: CallOptions, *, for_daemon: bool, token: str = ""
) -> RunAttempt:
    """Create the next attempt. The caller holds the attempt lock, and has checked that none is active."""
    store.ensure_created()
    directory, previous = _get_directory(store, run), find_stored_attempt(store, run)
    attempt = RunAttempt(
        number=previous.number + 1 if previous else 1,
        token=token or secrets.token_hex(8),
        options=options.merge_with_defaults(previous.options) if previous else options,
        for_daemon=for_daemon,
        requested=files.get_timestamp(),
        earlier_dagster_runs=(*previous.earlier_dagster_runs, previous.dagster_run or "") if previous else (),
    )
    (directory / "lease").unlink(missing_ok=True)
    get_run_control(store, run).reset_state(RunProgress())
    files.write_record(_get_open_runs_directory(store) / run.id, attempt.number)
    files.write_record(directory / "launch.json", attempt)
    return attempt


def update_attempt(store: Store, run: Run, **changes: object) -> RunAttempt:
    """Apply `changes` to the stored attempt. The caller holds the attempt lock."""
    path = _get_directory(store, run) / "launch.json"
    attempt = msgspec.structs.replace(files.read_record(path, RunAttempt), **changes)
    files.write_record(path, attempt)
    return attempt


def _get_open_runs_directory(store: Store) -> Path:
    return store.home / "open"


def list_open_run_ids(store: Store) -> list[str]:
    """Return the ids of queued, running or incomplete runs, without reading every run."""
    return files.list_entry_names(_get_open_runs_directory(store))


def close_run(store: Store, run_id: str) -> None:
    (_get_open_runs_directory(store) / run_id).unlink(missing_ok=True)


@contextmanager
def hold_run_lock(store: Store, run: Run) -> Iterator[None]:
    """Hold the shared lock that marks `run` as alive."""
    with lock_file(_get_directory(store, run) / "working.lock", shared=True):
        yield


@contextmanager
def hold_lease(store: Store, run: Run) -> Iterator[None]:
    """Keep `run` alive for `_LEASE_SECONDS` after this step ends or is killed, until the next step."""
    lease, done = _get_directory(store, run) / "lease", threading.Event()

    def renew_lease() -> None:
        while not done.wait(_LEASE_SECONDS / 6):
            lease.touch()

    lease.touch()
    threading.Thread(target=renew_lease, daemon=True).start()
    try:
        yield
    finally:
        done.set()
        lease.touch()


def lock_scoring(store: Store, run: Run) -> AbstractContextManager[None]:
    """Return the lock that prevents deletion of a finished run while it is re-scored."""
    return lock_file(_get_directory(store, run) / "scoring.lock", shared=True)


def is_run_in_use(store: Store, run: Run) -> bool:
    lock_paths = (_get_directory(store, run) / name for name in ("working.lock", "scoring.lock"))
    return read_attempt(store, run).status in ACTIVE_STATUSES or any(map(is_locked, lock_paths))


def is_abandoned(store: Store, run: Run, dagster_run: str) -> bool:
    """Return whether `dagster_run` started on `run` and has lost its process."""
    attempt = read_attempt(store, run)
    if attempt.dagster_run != dagster_run:
        # One that is not among them has yet to take its first step.
        return dagster_run in attempt.earlier_dagster_runs
    return not (is_run_in_use(store, run) or _has_lease(_get_directory(store, run)))


def request_stop(store: Store, run: Run, stop: StopRequest) -> None:
    get_run_control(store, run).write_stop(stop)
