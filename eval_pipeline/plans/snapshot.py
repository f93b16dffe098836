"""A snapshot: the first-party code and data that a version's Python functions use.

Static analysis finds some of the files when the snapshot is captured, and workers observe the rest. The
index says what every other project file was at capture time, so a file that is first used later can
still be attributed. The set of known files therefore only grows, and never changes what the snapshot is.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol

import msgspec

# The target and its tools share a worker. So do the metrics, the judge and the simulated user.
type Group = Literal["answering", "scoring"]
GROUPS: tuple[Group, ...] = ("answering", "scoring")

# A path's state is its SHA-256, one of these, or its stat signature if its content was never read.
ABSENT, DIRECTORY = "absent", "directory"


class SnapshotRecord(msgspec.Struct, frozen=True, kw_only=True):
    """Paths are relative to the project root."""

    created: float
    commit: str | None
    plan_directory: str
    working_directory: str
    import_roots: list[str]
    # Equal for plans that name the same functions, `files` and interpreter.
    entry_points: str
    # Path to state: imported modules, files that the source names, and the plan's `files`.
    static_files: dict[Group, dict[str, str]]
    # Files in directories that the source names. They count only until a run has shown which are used.
    provisional_files: dict[str, str]
    declared_paths: list[str]
    # Variables that the source may read through a library. A trailing `*` marks a prefix.
    variable_hints: list[str]


class IndexEntry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    signature: str
    sha256: str | None
    # Whether the file equalled that of the snapshot's commit.
    is_committed: bool
    is_ignored: bool


class ProjectIndex(msgspec.Struct, dict=True):
    files: dict[str, IndexEntry]
    # The root is ".".
    directories: list[str]
    # Directories whose content is not in the index.
    skipped_directories: list[str]
    # The target of each relative symbolic link to another path in the project.
    links: dict[str, str]

    @cached_property
    def directory_set(self) -> frozenset[str]:
        return frozenset(self.directories + self.skipped_directories)

    @cached_property
    def children(self) -> dict[str, list[tuple[str, bool]]]:
        """For each directory, the name of each entry and whether that is a directory."""
        children = defaultdict(list)
        for paths, is_directory in (
            (self.files, False),
            (self.directories[1:] + self.skipped_directories, True),
        ):
            for path in paths:
                parent, _, name = path.rpartition("/")
                children[parent or "."].append((name, is_directory))
        return dict(children)


class Observation(msgspec.Struct, frozen=True, omit_defaults=True):
    # input: `path` is used, with the state `value`.
    # listing: the entries of `path` that match the pattern `value` are `names`.
    # link: `path` was resolved as a symbolic link.
    # output: a function writes `path`.
    # alias: `path` is the absolute root of another checkout of the project.
    # conflict: `path` is an output of another snapshot, which a function tried to read.
    # mismatch: a run stopped, because `path` was first used after it had changed.
    # completed: a run has completed.
    kind: Literal["input", "listing", "link", "output", "alias", "conflict", "mismatch", "completed"]
    path: str = ""
    value: str = ""
    group: Group = "answering"
    names: tuple[str, ...] = ()


class SnapshotStorage(Protocol):
    def read_record(self) -> SnapshotRecord: ...

    def read_index(self) -> ProjectIndex: ...

    def read_new_observations(self) -> Iterable[Observation]:
        """Return the observations that any process has appended since the last call."""

    def append_observation(self, observation: Observation) -> None: ...

    def sync(self) -> None: ...


class DraftStorage:
    """Holds a snapshot in memory until its version is saved."""

    def __init__(self, record: SnapshotRecord, index: ProjectIndex, source_root: Path) -> None:
        self._record, self._index, self.source_root = record, index, source_root
        self.observations: list[Observation] = []

    def read_record(self) -> SnapshotRecord:
        return self._record

    def read_index(self) -> ProjectIndex:
        return self._index

    def read_new_observations(self) -> Iterable[Observation]:
        return ()

    def append_observation(self, observation: Observation) -> None:
        self.observations.append(observation)

    def sync(self) -> None:
        pass


class Snapshot:
    def __init__(self, snapshot_id: str, storage: SnapshotStorage) -> None:
        self.id, self.storage = snapshot_id, storage
        self._seen: set[Observation] = set()
        self._paths: dict[str, set[str]] = defaultdict(set)
        self._inputs: dict[Group, dict[str, str]] = {group: {} for group in GROUPS}
        self._listings: dict[Group, dict[tuple[str, str], tuple[str, ...]]] = {group: {} for group in GROUPS}

    @cached_property
    def record(self) -> SnapshotRecord:
        return self.storage.read_record()

    @cached_property
    def index(self) -> ProjectIndex:
        return self.storage.read_index()

    @property
    def is_draft(self) -> bool:
        return isinstance(self.storage, DraftStorage)

    def refresh(self) -> None:
        for observation in self.storage.read_new_observations():
            self._apply_observation(observation)

    def add_observation(self, observation: Observation) -> None:
        if observation not in self._seen:
            self.storage.append_observation(observation)
            self._apply_observation(observation)

    def _apply_observation(self, observation: Observation) -> None:
        self._seen.add(observation)
        self._paths[observation.kind].add(observation.path)
        if observation.kind == "input":
            self._inputs[observation.group][observation.path] = observation.value
        elif observation.kind == "listing":
            self._listings[observation.group][observation.path, observation.value] = observation.names

    def get_paths(self, kind: str) -> set[str]:
        """Return the paths of the observations of `kind`."""
        self.refresh()
        return set(self._paths[kind])

    def is_output(self, path: str) -> bool:
        return path in self._paths["output"]

    def is_observed(self, path: str) -> bool:
        return path in self._paths["input"]

    def get_state(self, path: str) -> str | None:
        """Return the state of `path`, if it has been observed or found statically."""
        record = self.record
        sources = (*self._inputs.values(), *record.static_files.values(), record.provisional_files)
        return next((files[path] for files in sources if path in files), None)

    def get_listing(self, directory: str, pattern: str) -> tuple[str, ...] | None:
        listings = (group.get((directory, pattern)) for group in self._listings.values())
        return next((names for names in listings if names is not None), None)

    def get_files(self, groups: Iterable[Group] = GROUPS) -> dict[str, str]:
        """Return the state of each file that `groups` use, without outputs."""
        self.refresh()
        files: dict[str, str] = {}
        for group in groups:
            if group == "answering" and not self._paths["completed"]:
                files = self.record.provisional_files | files
            files |= self.record.static_files.get(group, {}) | self._inputs[group]
        return {path: state for path, state in files.items() if not self.is_output(path)}

    def get_listings(self, groups: Iterable[Group] = GROUPS) -> dict[tuple[str, str], tuple[str, ...]]:
        """Return the names, without outputs, for each directory and pattern that `groups` list."""
        self.refresh()
        return {
            (directory, pattern): tuple(
                name for name in names if not self.is_output(join_path(directory, name))
            )
            for group in groups
            for (directory, pattern), names in self._listings[group].items()
        }

    def differs_from(self, other: Snapshot, group: Group) -> bool:
        """Return whether a file or directory that `group` uses in both snapshots differs."""
        if self.id == other.id:
            return False
        pairs = (
            (self.get_files([group]), other.get_files([group])),
            (self.get_listings([group]), other.get_listings([group])),
        )
        return any(left[key] != right[key] for left, right in pairs for key in left.keys() & right.keys())  # type: ignore[index]


def join_path(directory: str, name: str) -> str:
    return str(PurePosixPath(directory, name))
