"""The stop request and progress counters that a run's processes share."""

import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from eval_pipeline.store import files
from eval_pipeline.store.locks import SharedCounters


class StopRequest(msgspec.Struct, frozen=True):
    status: Literal["failed", "cancelled"]
    reason: str
    # Whether calls in flight are waited for, however long they take.
    patient: bool = False


INTERRUPT_STOP = StopRequest("cancelled", "It was interrupted.")


class RunProgress(msgspec.Struct):
    """Stored as packed doubles, so the order of the fields is part of the format."""

    # Cases of this attempt.
    total: float = 0
    done: float = 0
    failed: float = 0
    retries: float = 0
    # Replies from a judge or a simulated user.
    judged: float = 0
    # Over the whole run.
    answered: float = 0
    spent: float = 0


class RunControl:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._stop = directory / "stop.json"

    def write_stop(self, stop: StopRequest) -> None:
        """Store `stop`, unless a stop request already exists."""
        files.create_record(self._stop, stop)

    def read_stop(self) -> StopRequest | None:
        # Checked before every call, so the common case must be fast.
        return files.find_record(self._stop, StopRequest) if os.access(self._stop, os.F_OK) else None

    def reset_state(self, progress: RunProgress) -> None:
        self._stop.unlink(missing_ok=True)
        self.set_progress(progress)

    def set_progress(self, progress: RunProgress) -> None:
        self._update_progress(msgspec.structs.astuple(progress), keep=0)

    def add_progress(self, delta: RunProgress) -> RunProgress:
        return self._update_progress(msgspec.structs.astuple(delta), keep=1)

    def read_progress(self) -> RunProgress:
        return self.add_progress(RunProgress())

    def _update_progress(self, delta: Sequence[float], keep: int) -> RunProgress:
        counters = SharedCounters(self.directory / "progress", len(delta))
        try:
            return RunProgress(
                *counters.update_values(
                    lambda old_values: tuple(
                        map(operator.add, (keep * value for value in old_values), delta, strict=False)
                    )
                )
            )
        finally:
            counters.close()
