"""The directory in which a version's workers run."""

import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from eval_pipeline.plans.snapshot import Snapshot
from eval_pipeline.snapshots.matching import find_changed_paths
from eval_pipeline.snapshots.outputs import ProjectOutputs
from eval_pipeline.snapshots.restore import restore_snapshot
from eval_pipeline.store.home import Store


class Checkout:
    """The project itself while it matches the snapshot, and otherwise a temporary copy."""

    def __init__(self, store: Store, snapshot: Snapshot, root: Path, *, is_isolated: bool) -> None:
        self.store, self.snapshot, self.root = store, snapshot, root
        self.outputs = ProjectOutputs(store, root)
        self.external_outputs = ProjectOutputs(store, Path(root.anchor))
        # Guards the snapshot's observations, which several workers report at once.
        self.lock = threading.RLock()
        self.directory = root
        self._cleanup = ExitStack()
        has_conflict = any(self.outputs.is_foreign(path, snapshot) for path in snapshot.get_paths("conflict"))
        is_present = (root / snapshot.record.plan_directory).is_dir()
        if (
            is_isolated
            or has_conflict
            or not is_present
            or any(find_changed_paths(snapshot, root, self.outputs))
        ):
            self.switch_to_copy()

    @property
    def is_copy(self) -> bool:
        return self.directory != self.root

    def switch_to_copy(self) -> None:
        with self.lock:
            if not self.is_copy:
                temporary = tempfile.TemporaryDirectory(prefix="evalpipe-", ignore_cleanup_errors=True)
                directory = Path(self._cleanup.enter_context(temporary)).resolve() / (
                    self.root.name or "project"
                )
                restore_snapshot(self.store, self.snapshot, self.root, self.outputs, directory)
                self.directory = directory

    def flush(self) -> None:
        self.outputs.flush()
        self.external_outputs.flush()

    def close(self) -> None:
        with self._cleanup, self.lock:
            self.outputs.close_files()
            self.external_outputs.close_files()
            self.flush()
            self.snapshot.storage.sync()
