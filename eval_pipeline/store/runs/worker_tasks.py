"""Steps that a Dagster run delegates to workers. The broker transports only their names.

A task is claimed once, however often its name is delivered, and the claimant holds a lock until the reply
is written. So a task that is claimed, unlocked and has no reply has lost its process.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import is_locked, lock_file
from eval_pipeline.store.runs.records import get_run_directory


class WorkerTask(msgspec.Struct, frozen=True, kw_only=True):
    # What Dagster needs to execute the step.
    step: str
    # As the sender sees them.
    home: str
    settings_file: str
    directory: str
    release: str


class TaskReply(msgspec.Struct, frozen=True):
    # Dagster's events, or else why the worker cannot do the step.
    events: list[str] = []
    refusal: str = ""


class TaskStore:
    def __init__(self, store: Store, run_id: str, dagster_run: str) -> None:
        self._directory = get_run_directory(store, run_id) / "tasks" / dagster_run

    @contextmanager
    def hold_sender_lock(self) -> Iterator[None]:
        """Hold the sender's lock. Workers claim tasks only while it is held."""
        for name in files.list_entry_names(self._directory.parent):
            if not is_locked(self._directory.with_name(name) / "sender.lock"):
                shutil.rmtree(self._directory.with_name(name), ignore_errors=True)
        try:
            with lock_file(self._directory / "sender.lock"):
                yield
        finally:
            shutil.rmtree(self._directory, ignore_errors=True)

    def has_sender(self) -> bool:
        return is_locked(self._directory / "sender.lock")

    def add_task(self, task: WorkerTask) -> str:
        name = secrets.token_hex(8)
        files.write_record(self._directory / f"{name}.task", task)
        return name

    def find_task(self, name: str) -> WorkerTask | None:
        return files.find_record(self._directory / f"{name}.task", WorkerTask)

    @contextmanager
    def claim_task(self, name: str, claimant: str) -> Iterator[bool]:
        """Claim task `name` for `claimant`, and yield whether this is the first claim."""
        temp_path = self._directory / f".{secrets.token_hex(8)}"
        temp_path.write_text(claimant)
        with lock_file(temp_path):
            try:
                os.link(temp_path, self._directory / f"{name}.taken")
                is_claimed = True
            except FileExistsError:
                is_claimed = False
            yield is_claimed

    def withdraw_task(self, name: str) -> bool:
        """Prevent workers from claiming task `name`. Return False if one already has."""
        with self.claim_task(name, "") as is_claimed:
            return is_claimed

    def list_claimed_tasks(self) -> set[str]:
        return {
            name.removesuffix(".taken")
            for name in files.list_entry_names(self._directory)
            if name.endswith(".taken")
        }

    def read_claimant(self, name: str) -> str:
        return (self._directory / f"{name}.taken").read_text()

    def is_in_progress(self, name: str) -> bool:
        return is_locked(self._directory / f"{name}.taken")

    def write_reply(self, name: str, reply: TaskReply) -> None:
        if self.has_sender():
            files.write_record(self._directory / f"{name}.reply", reply)

    def read_reply(self, name: str) -> TaskReply | None:
        return files.find_record(self._directory / f"{name}.reply", TaskReply)
