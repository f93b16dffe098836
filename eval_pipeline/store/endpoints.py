"""What the users of one endpoint share, across batches, runs and processes."""

from contextlib import AbstractContextManager
from pathlib import Path

from eval_pipeline.names import compute_digest
from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import SharedCounters, SlotSemaphore, lock_file
from eval_pipeline.store.runs.attempts import read_attempt
from eval_pipeline.store.runs.records import Run, find_run


class EndpointFiles:
    def __init__(self, store: Store, directory: Path) -> None:
        self._store, self._directory = store, directory

    @classmethod
    def open_shared(cls, store: Store, endpoint: tuple[str, str]) -> EndpointFiles:
        store.ensure_created()
        return cls(store, store.home / "endpoints" / compute_digest(*endpoint))

    def open_slots(self) -> SlotSemaphore:
        return SlotSemaphore.open(self._directory / "slots")

    def open_rate_state(self, value_count: int) -> SharedCounters:
        """Open the shared counters of the endpoint's rate-limit usage."""
        return SharedCounters(self._directory / "rates", value_count)

    def lock_queue(self) -> AbstractContextManager[None]:
        return lock_file(self._directory / "turn.lock")

    def enqueue_and_find_blocker(self, run: Run, requested: str) -> str | None:
        """Enqueue `run`, and return the id of a run ahead of it, if any. The caller holds the queue lock."""
        queue_directory = self._directory / "line"
        queue_directory.mkdir(exist_ok=True)
        (queue_directory / run.id).touch()
        for other_id in files.list_entry_names(queue_directory):
            if other_id == run.id:
                continue
            other_run = find_run(self._store, other_id)
            attempt = read_attempt(self._store, other_run) if other_run else None
            if attempt is None or attempt.awaits_daemon or attempt.status not in ("queued", "running"):
                (queue_directory / other_id).unlink()
            elif attempt.status == "running" or (attempt.requested, other_id) < (requested, run.id):
                return other_id
        return None
