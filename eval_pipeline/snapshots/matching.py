"""Whether a directory holds a snapshot's files, and whether they can be restored where it does not."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from eval_pipeline.plans.snapshot import ABSENT, DIRECTORY, GROUPS, Group, Snapshot, join_path
from eval_pipeline.snapshots import git
from eval_pipeline.snapshots.file_states import has_state, read_link
from eval_pipeline.snapshots.index import list_names, resolve_listing, resolve_states
from eval_pipeline.snapshots.outputs import ProjectOutputs
from eval_pipeline.store.home import Store
from eval_pipeline.store.plans import blobs


def find_listing_changes(
    snapshot: Snapshot,
    outputs: ProjectOutputs,
    directory: str,
    expected: Iterable[str],
    actual: Iterable[str],
) -> list[str]:
    names = set(expected) ^ set(actual)
    # These directories also hold test sets and reports, so only the types of file in use there count.
    if names and directory in (".", snapshot.record.plan_directory):
        used = (PurePosixPath(path) for path in snapshot.get_files())
        suffixes = {"", *(path.suffix for path in used if str(path.parent) == directory)}
        names = {name for name in names if PurePosixPath(name).suffix in suffixes}
    paths = (join_path(directory, name) for name in names)
    return sorted(
        path for path in paths if not (snapshot.is_output(path) or outputs.is_generated(path, snapshot))
    )


def find_changed_paths(snapshot: Snapshot, root: Path, outputs: ProjectOutputs) -> Iterator[str]:
    """Yield the paths that the snapshot uses and that differ under `root`."""
    for path, state in snapshot.get_files().items():
        if not has_state(root / path, state) and not outputs.is_generated(path, snapshot):
            yield path
    for (directory, pattern), names in snapshot.get_listings().items():
        yield from find_listing_changes(
            snapshot, outputs, directory, names, list_names(root / directory, pattern)
        )
    yield from (
        path for path in snapshot.get_paths("link") if read_link(root / path) != snapshot.index.links[path]
    )
    # A file that is both read and written, such as a database, is an input once someone else edits it.
    for path in snapshot.get_paths("output"):
        first_state = snapshot.get_state(path) if snapshot.is_observed(path) else None
        if first_state and outputs.is_edited(path) and not has_state(root / path, first_state):
            yield path


def has_modified_files(snapshot: Snapshot, root: Path) -> bool:
    """Whether any file that was in the project at capture time may have changed, in use or not."""
    snapshot.refresh()
    return any(
        not (
            snapshot.is_output(path)
            or any(has_state(root / path, state) for state in (entry.signature, entry.sha256) if state)
        )
        for path, entry in snapshot.index.files.items()
    )


def find_lost_paths(store: Store, snapshot: Snapshot, root: Path) -> list[str]:
    """Return the files that the snapshot uses and that neither `root`, the store nor git still has."""
    lost = [
        path
        for path, state in snapshot.get_files().items()
        if state not in (ABSENT, DIRECTORY)
        and (snapshot.is_observed(path) or path not in snapshot.record.provisional_files)
        and not blobs.has_blob(store, state)
        and not has_state(root / path, state)
    ]
    commit = snapshot.record.commit
    if lost and commit and git.resolve_commit(root, commit):
        lost = [
            path for path in lost if not ((entry := snapshot.index.files.get(path)) and entry.is_committed)
        ]
    return sorted(lost)


def covers_usage(snapshot: Snapshot, root: Path, other: Snapshot, groups: Iterable[Group] = GROUPS) -> bool:
    """Whether `snapshot` has the same content as `other` in everything that the `groups` of `other` use."""
    if snapshot.id == other.id:
        return True
    groups = list(groups)
    snapshot.refresh()
    files = {path: state for path, state in other.get_files(groups).items() if not snapshot.is_output(path)}
    return resolve_states(snapshot, root, files) == files and all(
        _remove_outputs(resolve_listing(snapshot, root, directory, pattern), directory, snapshot, other)
        == _remove_outputs(names, directory, snapshot, other)
        for (directory, pattern), names in other.get_listings(groups).items()
    )


def _remove_outputs(names: Iterable[str], directory: str, *snapshots: Snapshot) -> set[str]:
    return {name for name in names if not any(s.is_output(join_path(directory, name)) for s in snapshots)}
