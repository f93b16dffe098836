"""Checks each project file that a worker uses against the snapshot, and adds it to the snapshot."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from eval_pipeline.errors import NoEvidenceError, SnapshotMismatchError
from eval_pipeline.plans.snapshot import ABSENT, Group, Observation
from eval_pipeline.runtime.checkout import Checkout
from eval_pipeline.snapshots.contents import MAX_STORED_BYTES, store_content
from eval_pipeline.snapshots.file_states import (
    get_signature_size,
    has_state,
    is_hash,
    read_link,
    read_signature,
    read_state,
)
from eval_pipeline.snapshots.index import EXCLUDED_NAMES, list_names, resolve_listing, resolve_states
from eval_pipeline.snapshots.matching import find_listing_changes
from eval_pipeline.store.test_sets import revisions

# A program that cannot be observed is assumed to read every file but these: dotfiles, Python source,
# which is observed, and files that are written for people.
_UNASSUMED_PATH = re.compile(
    r"(^|/)(\.|(readme|changelog|contributing|license|gate)\b[^/]*$)|\.(py|log|xml|html|ipynb)$",
    re.IGNORECASE,
)


def _is_cache_path(path: str) -> bool:
    return "cache" in path.lower()


class RestartRequired(Exception):
    """The worker must be replaced by one in the checkout's new directory."""


class FileRecorder:
    """Its caller holds the checkout's lock."""

    def __init__(self, checkout: Checkout, group: Group, plan_name: str) -> None:
        self._checkout, self._snapshot, self._group, self._plan_name = (
            checkout,
            checkout.snapshot,
            group,
            plan_name,
        )
        # Files that are open for reading and writing, with their signatures at that time.
        self._databases: dict[Path, tuple[str, str]] = {}

    def list_roots(self) -> list[Path]:
        """Return every known copy of the project, innermost first."""
        checkout = self._checkout
        roots = {checkout.directory, checkout.root, *map(Path, self._snapshot.get_paths("alias"))}
        return sorted(roots, key=lambda root: len(root.parts), reverse=True)

    def record_access(self, kind: str, root: Path, source: Path, pattern: str) -> bool:
        """Record the use of `source`, which is under `root`. Return False if it is no part of the project."""
        path, checkout = source.relative_to(root).as_posix(), self._checkout
        if not EXCLUDED_NAMES.isdisjoint(path.split("/")) or source.is_relative_to(checkout.store.home):
            return True
        if not path.isprintable() or (
            root not in (checkout.root, checkout.directory) and self._is_unshared(path)
        ):
            return False
        if kind == "list":
            self._record_listing(path, source, pattern, root)
        elif kind == "link":
            self._record_link(path, source, root)
        elif kind in ("write", "append", "mkdir"):
            self._record_write(kind, path, source, root)
        elif source not in self._databases and path != ".":
            if kind == "database":
                self._discard_unknown_cache(path, source, root)
            self._record_read(kind, path, source, root)
            if kind == "database":
                self._open_database(path, source, root)
        return True

    def _is_unshared(self, path: str) -> bool:
        """Whether data in another checkout has no counterpart in this one, so that both use the one file."""
        index = self._snapshot.index
        return not (path.endswith(".py") or path in index.files or path in index.children)

    def _record_link(self, path: str, source: Path, root: Path) -> None:
        if target := self._snapshot.index.links.get(path):
            is_known = path in self._snapshot.get_paths("link")
            self._snapshot.add_observation(Observation("link", path))
            if read_link(source) != target:
                self._handle_change(path, root, is_known=is_known)

    def _discard_unknown_cache(self, path: str, source: Path, root: Path) -> None:
        """A cache that is opened for update, and that no recorded run made, may hold any code's answers."""
        checkout, snapshot = self._checkout, self._snapshot
        entry = snapshot.index.files.get(path)
        is_project_file = (entry and entry.is_committed) or path in snapshot.record.declared_paths
        if not _is_cache_path(path) or is_project_file or snapshot.is_output(path) or not source.is_file():
            return
        snapshot.add_observation(Observation("output", path))
        if not checkout.outputs.is_generated(path):
            checkout.outputs.mark_foreign(path)
            checkout.flush()
        if checkout.is_copy and root == checkout.directory and source.parent.resolve().is_relative_to(root):
            for suffix in ("", "-wal", "-shm"):
                source.with_name(source.name + suffix).unlink(missing_ok=True)

    def _open_database(self, path: str, source: Path, root: Path) -> None:
        if source.exists() and not self._snapshot.is_output(path):
            self._databases[source] = path, read_signature(source)
        else:
            self._record_write("append", path, source, root)

    def _record_write(self, kind: str, path: str, source: Path, root: Path) -> None:
        snapshot, checkout = self._snapshot, self._checkout
        if kind == "mkdir" and source.exists():
            snapshot.add_observation(Observation("output", path))
            return
        was_read = snapshot.is_observed(path) and snapshot.get_state(path) != ABSENT
        snapshot.add_observation(Observation("output", path))
        if root == checkout.root:
            # Content that a function reads and then updates is the project's own, unless it is a cache.
            is_new = not source.exists() or (kind == "write" and not was_read)
            is_cache = _is_cache_path(path) and not checkout.outputs.is_generated(path)
            checkout.outputs.record_write(path, snapshot, is_created=is_new or is_cache)
            checkout.flush()

    def _record_read(self, kind: str, path: str, source: Path, root: Path, *, is_retry: bool = False) -> None:
        snapshot, outputs = self._snapshot, self._checkout.outputs
        if kind != "probe" and root == self._checkout.root and outputs.is_foreign(path, snapshot):
            snapshot.add_observation(Observation("conflict", path))
            self._handle_change(path, root, is_known=True)
        if snapshot.is_output(path) or outputs.is_generated(path, snapshot):
            # Marks the file as one whose content matters, should someone else edit it.
            if not snapshot.is_observed(path) and snapshot.is_output(path):
                snapshot.add_observation(
                    Observation("input", path, snapshot.get_state(path) or ABSENT, self._group)
                )
            return
        is_known = snapshot.is_observed(path) or path in self._get_static_paths()
        expected = resolve_states(snapshot, self._checkout.root, [path])[path]
        if has_state(source, expected):
            state = expected if is_hash(expected) else read_state(source)
            if is_hash(state) and not snapshot.is_draft:
                store_content(self._checkout.store, snapshot, path, source, state)
            snapshot.add_observation(Observation("input", path, state, self._group))
        elif not is_retry:
            # Another process of the same run may just have written it.
            snapshot.refresh()
            outputs.refresh()
            self._record_read(kind, path, source, root, is_retry=True)
        else:
            snapshot.add_observation(Observation("input", path, expected, self._group))
            self._handle_change(path, root, is_known=is_known)

    def _get_static_paths(self) -> dict[str, str]:
        return self._snapshot.record.static_files.get(self._group, {})

    def _record_listing(self, path: str, source: Path, pattern: str, root: Path) -> None:
        snapshot, outputs = self._snapshot, self._checkout.outputs
        is_known = snapshot.get_listing(path, pattern) is not None
        expected, actual = (
            resolve_listing(snapshot, self._checkout.root, path, pattern),
            list_names(source, pattern),
        )
        snapshot.add_observation(Observation("listing", path, pattern, self._group, expected))
        if expected != actual:
            snapshot.refresh()
            outputs.refresh()
            if changes := find_listing_changes(snapshot, outputs, path, expected, actual):
                self._handle_change(changes[0], root, is_known=is_known)

    def assume_all_files(self, program: str) -> None:
        """Add the files that `program` may read, unless the plan lists them under `files`."""
        snapshot, checkout = self._snapshot, self._checkout
        if snapshot.record.declared_paths:
            return
        # A test set is saved under the stem of its file.
        set_names = set(revisions.list_set_names(checkout.store))
        paths = (
            path
            for path, entry in snapshot.index.files.items()
            if (not _UNASSUMED_PATH.search(path) or (path.endswith(".py") and program.startswith("python")))
            and PurePosixPath(path).stem not in set_names
            and get_signature_size(entry.signature)
        )
        self._assume_files(paths, checkout.directory)

    def record_installed_copy(self, root: Path, source_directory: Path) -> None:
        """The package of `source_directory`, under `root`, was imported from an installed copy."""
        prefix = "" if source_directory == root else f"{source_directory.relative_to(root).as_posix()}/"
        paths = (
            path for path in self._snapshot.index.files if path.startswith(prefix) and path.endswith(".py")
        )
        self._assume_files(paths, root)

    def _assume_files(self, paths: Iterable[str], root: Path) -> None:
        snapshot, checkout = self._snapshot, self._checkout
        inputs = [
            p for p in paths if not (snapshot.is_output(p) or checkout.outputs.is_generated(p, snapshot))
        ]
        known_paths = set(filter(snapshot.get_state, inputs))
        states = resolve_states(snapshot, checkout.root, inputs, MAX_STORED_BYTES)
        for path, state in states.items():
            snapshot.add_observation(Observation("input", path, state, self._group))
        for path, state in states.items():
            if not has_state(root / path, state):
                self._handle_change(path, root, is_known=path in known_paths)

    def _handle_change(self, path: str, root: Path, *, is_known: bool) -> None:
        checkout, name = self._checkout, self._plan_name
        if root != checkout.directory:
            remedy = (
                "Put the directory that holds its package on PYTHONPATH"
                if path.endswith(".py")
                else "Make that path relative to the working directory or to `__file__`"
            )
            raise NoEvidenceError(
                f"A version of {name} uses {root / path}, which is another version's file. {remedy}, so that "
                "each version has its own copy."
            )
        if checkout.is_copy:
            raise NoEvidenceError(
                f"A version of {name} cannot be run again: it uses {path}, which has changed since the "
                "version was saved and was not stored. Restore the file. To have it stored in future, list "
                "it under `files` or commit it."
            )
        if is_known:
            checkout.switch_to_copy()
            raise RestartRequired
        # The caller may have taken the working tree for this version, so going on in a copy could mislead.
        self._snapshot.add_observation(Observation("mismatch", path))
        raise SnapshotMismatchError(f"{name} uses {path}, which has changed since its version was saved.")

    def record_database_writes(self) -> None:
        for source, (path, signature) in self._databases.items():
            if read_signature(source) != signature:
                is_in_place = source == self._checkout.root / path
                self._record_write("append", path, source, self._checkout.root if is_in_place else source)
