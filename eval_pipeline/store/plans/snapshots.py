"""Stored snapshots, and the files that functions have written in each project root."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from eval_pipeline.names import compute_digest
from eval_pipeline.plans.snapshot import Observation, ProjectIndex, Snapshot, SnapshotRecord
from eval_pipeline.store import files
from eval_pipeline.store.append_logs import AppendLog
from eval_pipeline.store.home import Store
from eval_pipeline.store.plans.blobs import sync_blobs


class _FileSnapshotStorage:
    def __init__(self, store: Store, snapshot_id: str) -> None:
        self.directory = store.home / "snapshots" / snapshot_id
        self.log = AppendLog(self.directory / "observations.log", Observation)
        self._has_checked_log = False

    def read_record(self) -> SnapshotRecord:
        return files.read_record(self.directory / "snapshot.json", SnapshotRecord)

    def read_index(self) -> ProjectIndex:
        return files.read_record(self.directory / "index.json", ProjectIndex)

    def read_new_observations(self) -> Iterable[Observation]:
        if not self._has_checked_log and not self.log.path.exists():
            raise files.CorruptFileError(self.log.path, "no such file")
        self._has_checked_log = True
        return self.log.read_new_records()

    def append_observation(self, observation: Observation) -> None:
        self.log.append(observation)

    def sync(self) -> None:
        sync_blobs()
        self.log.sync()


def open_snapshot(store: Store, snapshot_id: str) -> Snapshot:
    """Return the snapshot, which is loaded lazily."""
    return Snapshot(snapshot_id, _FileSnapshotStorage(store, snapshot_id))


def write_snapshot(store: Store, snapshot: Snapshot, observations: Iterable[Observation]) -> None:
    """Store a draft, which from then on appends its observations to the store."""
    storage = _FileSnapshotStorage(store, snapshot.id)
    files.write_record(storage.directory / "index.json", snapshot.index)
    files.write_record(storage.directory / "snapshot.json", snapshot.record)
    storage.log.path.touch()
    for observation in observations:
        storage.append_observation(observation)
    storage.sync()
    snapshot.storage = storage


class OutputEvent(msgspec.Struct, frozen=True, omit_defaults=True):
    # created: a function wrote all of the content. modified: it wrote some. closed: its worker has ended.
    kind: Literal["created", "modified", "closed"]
    path: str
    # The snapshot's id, or for `closed` the file's state.
    value: str


def open_output_log(store: Store, root: Path) -> AppendLog[OutputEvent]:
    """Open the log of `root`, named by relative path so that it survives a move with the store."""
    name = (
        "external"
        if root == Path(root.anchor)
        else compute_digest(os.path.relpath(root, store.home.resolve()))
    )
    return AppendLog(store.home / "outputs" / f"{name}.log", OutputEvent)
