"""Locks and counters that processes share. The system frees a lock when its holder dies."""

import fcntl
import math
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

SLOT_POLL_SECONDS = 0.02
_RESERVATION_SECONDS = 5 * SLOT_POLL_SECONDS
# A process that wants a slot and has none holds a shared lock on this byte, which is beyond every slot.
_WAITER_BYTE = 2**20

_held_descriptors: set[int] = set()


def _release_inherited_locks() -> None:
    """Release locks in a forked child, which would otherwise hold them after the parent is killed."""
    while _held_descriptors:
        with open(os.devnull, "rb") as null_file:
            os.dup2(null_file.fileno(), _held_descriptors.pop(), inheritable=False)


os.register_at_fork(after_in_child=_release_inherited_locks)


def _open_descriptor(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


@contextmanager
def lock_file(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock on `path`. If `wait` is false, raise `BlockingIOError` when it is already held."""
    _held_descriptors.add(descriptor := _open_descriptor(path))
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        _held_descriptors.discard(descriptor)
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Return whether a process holds the lock on `path`. Works in a read-only store."""
    try:
        # Probes serialize on the directory, or one would mistake another for the holder.
        directory = os.open(path.parent, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(directory, fcntl.LOCK_EX)
        # NFS gives an exclusive lock only on a file that is open for writing.
        with path.open("r+b" if os.access(path, os.W_OK) else "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    finally:
        os.close(directory)
    return False


class SharedCounters:
    """A fixed number of doubles in a file, updated under a lock."""

    def __init__(self, path: Path, count: int) -> None:
        self._layout = struct.Struct(f"<{count}d")
        self._descriptor = _open_descriptor(path)

    def update_values(self, update: Callable[[Sequence[float]], Sequence[float]]) -> Sequence[float]:
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        try:
            stored = os.pread(self._descriptor, self._layout.size, 0)
            old_values = self._layout.unpack(stored.ljust(self._layout.size, b"\0"))
            new_values = update(old_values)
            if new_values != old_values:
                os.pwrite(self._descriptor, self._layout.pack(*new_values), 0)
            return new_values
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._descriptor)


class SlotSemaphore:
    """A cross-process semaphore whose numbered slots are one-byte locks on a single file."""

    # Such locks belong to the process, and closing any descriptor drops them all: so there is one, shared.
    _open_files: ClassVar[dict[Path, SlotSemaphore]] = {}
    _lock = threading.Lock()

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = _open_descriptor(path)
        self._taken: set[int] = set()
        self._freed: list[int] = []
        self._last_slot = -1
        # When a search under each limit last found nothing.
        self._all_taken: dict[int, float] = {}
        self._is_waiting = False
        # A slot that is reserved for a waiting process, and until when.
        self._reserved_slot: int | None = None
        self._reserved_until = 0.0
        self._reference_count = 0

    @classmethod
    def open(cls, path: Path) -> SlotSemaphore:
        with cls._lock:
            semaphore = cls._open_files[path] = cls._open_files.get(path) or cls(path)
            semaphore._reference_count += 1
            return semaphore

    def try_acquire(self, limit: int) -> int | None:
        with self._lock:
            slot = self._find_free_slot(limit)
            if slot is None and not self._taken:
                self._is_waiting = self._is_waiting or self._lock_byte(_WAITER_BYTE, fcntl.LOCK_SH)
            elif self._is_waiting:
                self._is_waiting = not self._lock_byte(_WAITER_BYTE, fcntl.LOCK_UN)
            return slot

    def _find_free_slot(self, limit: int) -> int | None:
        while self._freed:
            if (slot := self._freed.pop()) < limit and self._try_lock_slot(slot):
                return slot
        # With every slot taken, a search is a system call for each, so it is not repeated at once.
        if time.monotonic() - self._all_taken.get(limit, -math.inf) < SLOT_POLL_SECONDS:
            return None
        for step in range(1, limit + 1):
            if self._try_lock_slot(slot := (self._last_slot + step) % limit):
                self._last_slot = slot
                return slot
        self._all_taken[limit] = time.monotonic()
        return None

    def _try_lock_slot(self, slot: int) -> bool:
        is_reserved = slot == self._reserved_slot and time.monotonic() < self._reserved_until
        if slot in self._taken or is_reserved or not self._lock_byte(slot, fcntl.LOCK_EX):
            return False
        self._taken.add(slot)
        return True

    def _lock_byte(self, offset: int, operation: int) -> bool:
        try:
            fcntl.lockf(
                self._descriptor,
                operation if operation == fcntl.LOCK_UN else operation | fcntl.LOCK_NB,
                1,
                offset,
            )
        except BlockingIOError, PermissionError:
            return False
        return True

    def release(self, slot: int) -> None:
        with self._lock:
            self._lock_byte(slot, fcntl.LOCK_UN)
            self._taken.discard(slot)
            self._freed.append(slot)
            # Taking every slot straight back would leave another worker's core idle for a whole batch.
            if self._taken and (now := time.monotonic()) > self._reserved_until:
                no_waiters = self._lock_byte(_WAITER_BYTE, fcntl.LOCK_EX) and self._lock_byte(
                    _WAITER_BYTE, fcntl.LOCK_UN
                )
                self._reserved_slot, self._reserved_until = (
                    None if no_waiters else slot,
                    now + _RESERVATION_SECONDS,
                )

    def close(self) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                os.close(self._open_files.pop(self._path)._descriptor)
