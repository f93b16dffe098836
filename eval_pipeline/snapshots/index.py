"""The index of a project's files, and what it says about a file that a snapshot has not used yet."""

import os
import tempfile
from collections import deque
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from eval_pipeline.plans.snapshot import ABSENT, DIRECTORY, IndexEntry, ProjectIndex, Snapshot, join_path
from eval_pipeline.snapshots import git
from eval_pipeline.snapshots.file_states import (
    format_signature,
    get_signature_size,
    read_signature,
    read_state,
)
from eval_pipeline.snapshots.git import GitStatus

MAX_INDEXED_FILES = 50_000
# Hashes let a copy of the project be recognised where git cannot.
_MAX_HASHED_FILES = 2_000
_MAX_HASHED_BYTES = 50_000_000
EXCLUDED_NAMES = frozenset({".git", "__pycache__", ".evalpipe"})
_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})
# Editors and databases create these beside the files that they open.
_TRANSIENT_SUFFIXES = ("~", "-wal", "-shm", "-journal")


def _scan_directory(directory: Path) -> list[os.DirEntry[str]] | None:
    """Return the entries, or None for a directory of installed packages or one that cannot be read."""
    if directory.name == "node_modules":
        return None
    try:
        with os.scandir(directory) as iterator:
            return list(iterator)
    except OSError:
        return None


def _is_cycle(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and Path(entry.path).parent.resolve().is_relative_to(Path(entry.path).resolve())


def build_index(root: Path, status: GitStatus, store_home: Path) -> ProjectIndex:
    """Walk `root` breadth first, ignored directories last, up to `MAX_INDEXED_FILES`."""
    index, home = ProjectIndex({}, [], [], {}), os.path.realpath(store_home)
    queues: dict[bool, deque[str]] = {False: deque(["."]), True: deque()}
    hashed_files = hashed_bytes = 0
    while queues[False] or queues[True]:
        in_ignored = not queues[False]
        directory = queues[in_ignored].popleft()
        is_full = len(index.files) + len(index.directories) >= MAX_INDEXED_FILES
        entries = None if is_full else _scan_directory(root / directory)
        if entries is None or (directory != "." and any(e.name in _ENVIRONMENT_MARKERS for e in entries)):
            index.skipped_directories.append(directory)
            continue
        index.directories.append(directory)
        prefix = "" if directory == "." else f"{directory}/"
        for entry in entries:
            # JSON cannot hold a name that is not valid UTF-8.
            if entry.name in EXCLUDED_NAMES or entry.path == home or not entry.name.isprintable():
                continue
            path = prefix + entry.name
            is_ignored = in_ignored or path in (status.ignored or ())
            try:
                target = os.readlink(entry.path) if entry.is_symlink() else None
                if target and not os.path.normpath(os.path.join(directory, target)).startswith(("..", "/")):
                    index.links[path] = target
                if entry.is_dir():
                    (index.skipped_directories if _is_cycle(entry) else queues[is_ignored]).append(path)
                    continue
                if not entry.is_file():
                    continue
                file_status = entry.stat()
            except OSError:
                continue
            is_committed, sha256 = path in status.committed and not entry.is_symlink(), None
            is_affordable = (
                hashed_files < _MAX_HASHED_FILES and hashed_bytes + file_status.st_size < _MAX_HASHED_BYTES
            )
            if is_affordable and not is_committed:
                hashed_files, hashed_bytes = hashed_files + 1, hashed_bytes + file_status.st_size
                sha256 = read_state(Path(entry.path))
            is_ignored |= status.ignored is None and not path.endswith(".py")
            index.files[path] = IndexEntry(format_signature(file_status), sha256, is_committed, is_ignored)
    return index


def is_indexed(index: ProjectIndex, path: str) -> bool:
    """Whether the index would hold `path`, had it existed."""
    skipped = index.skipped_directories
    return not any(str(parent) in skipped for parent in PurePosixPath(path).parents)


def resolve_states(
    snapshot: Snapshot, root: Path, paths: Collection[str], max_hashed_bytes: float = float("inf")
) -> dict[str, str]:
    """Return the state that each of `paths` had when the snapshot was captured. `root` is any checkout."""
    states, from_git = {}, []
    for path in paths:
        entry = snapshot.index.files.get(path)
        if state := snapshot.get_state(path):
            states[path] = state
        elif entry is None and path in snapshot.index.directory_set:
            states[path] = DIRECTORY
        elif entry is None:
            states[path] = (
                ABSENT if is_indexed(snapshot.index, path) else _resolve_by_time(snapshot, root / path)
            )
        elif entry.sha256:
            states[path] = entry.sha256
        elif read_signature(root / path) == entry.signature:
            is_hashed = get_signature_size(entry.signature) <= max_hashed_bytes
            states[path] = read_state(root / path) if is_hashed else entry.signature
        else:
            states[path] = entry.signature
            from_git += [path] * entry.is_committed
    if from_git and snapshot.record.commit:
        with tempfile.TemporaryDirectory(prefix="evalpipe-") as directory:
            git.check_out_files(root, snapshot.record.commit, Path(directory), from_git)
            restored = {path: read_state(Path(directory, path)) for path in from_git}
        states |= {path: state for path, state in restored.items() if state != ABSENT}
    return states


def _resolve_by_time(snapshot: Snapshot, path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ABSENT
    # A signature that no file has: the content at capture time is unknown.
    is_unchanged = status.st_ctime <= snapshot.record.created or path.is_dir()
    return read_state(path) if is_unchanged else "stat:0:0:0"


def _select_names(entries: Iterator[tuple[str, bool]], pattern: str) -> tuple[str, ...]:
    return tuple(
        sorted(
            name
            for name, is_directory in entries
            if (is_directory if pattern == "*/" else fnmatchcase(name, pattern))
            and name not in EXCLUDED_NAMES
            and name.isprintable()
            and not (name.startswith(".") or name.endswith(_TRANSIENT_SUFFIXES))
        )
    )


def list_names(directory: Path, pattern: str) -> tuple[str, ...]:
    """Return the names in `directory` that match `pattern`. The pattern `*/` matches directories."""
    entries = _scan_directory(directory) or ()
    return _select_names(((e.name, e.is_dir()) for e in entries if e.is_dir() or e.is_file()), pattern)


def resolve_listing(snapshot: Snapshot, root: Path, directory: str, pattern: str) -> tuple[str, ...]:
    """Return what `list_names` would have given when the snapshot was captured."""
    if (names := snapshot.get_listing(directory, pattern)) is not None:
        return names
    index = snapshot.index
    if not is_indexed(index, join_path(directory, "_")):
        return list_names(root / directory, pattern)
    return _select_names(iter(index.children.get(directory, ())), pattern)
