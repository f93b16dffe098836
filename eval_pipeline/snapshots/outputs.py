"""The files that functions have written in a project root, across versions."""

from pathlib import Path

from eval_pipeline.plans.snapshot import ABSENT, Snapshot
from eval_pipeline.snapshots.file_states import read_signature
from eval_pipeline.store.home import Store
from eval_pipeline.store.snapshots import OutputEvent, open_output_log


class ProjectOutputs:
    def __init__(self, store: Store, root: Path) -> None:
        self._root, self._log = root, open_output_log(store, root)
        # The snapshots that wrote each file's present content, if none of that was there before.
        self._authors: dict[str, set[str]] = {}
        self._final_signatures: dict[str, str] = {}
        self._pending: list[OutputEvent] = []
        self._unclosed: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        for event in self._log.read_new():
            self._apply(event)

    def _apply(self, event: OutputEvent) -> None:
        if event.kind == "closed":
            self._final_signatures[event.path] = event.value
            return
        self._final_signatures.pop(event.path, None)
        if event.kind == "created":
            self._authors[event.path] = {event.value}
        elif event.value and event.path in self._authors:
            self._authors[event.path].add(event.value)
        else:
            self._authors.pop(event.path, None)

    def record_write(self, path: str, snapshot: Snapshot, *, is_created: bool) -> None:
        # A file that someone else has edited is no longer the work of functions alone.
        author = "" if not is_created and self.is_edited(path) else snapshot.id
        event = OutputEvent("created" if is_created else "modified", path, author)
        self._apply(event)
        self._pending.append(event)
        self._unclosed.add(path)

    def flush(self) -> None:
        while self._pending:
            self._log.append(self._pending.pop(0))

    def close_files(self) -> None:
        """Record how the workers left their files, so that a later edit by someone else is noticed."""
        for path in self._unclosed:
            self._pending.append(OutputEvent("closed", path, read_signature(self._root / path)))
        self._unclosed.clear()

    def is_edited(self, path: str) -> bool:
        final_signature = self._final_signatures.get(path)
        if final_signature is None or path.endswith(".log"):
            return False
        return read_signature(self._root / path) not in (final_signature, ABSENT)

    def is_generated(self, path: str, snapshot: Snapshot | None = None) -> bool:
        """Whether functions wrote all of `path`. A file that `snapshot` declares or commits is an input."""
        if path not in self._authors or self.is_edited(path):
            return False
        entry = snapshot.index.files.get(path) if snapshot else None
        return not (entry and entry.is_committed) and not (
            snapshot and path in snapshot.record.declared_paths
        )

    def is_foreign(self, path: str, snapshot: Snapshot) -> bool:
        """Whether `path` exists and holds what another snapshot's functions wrote."""
        return (
            self.is_generated(path, snapshot)
            and self._authors[path] != {snapshot.id}
            and (self._root / path).is_file()
        )
