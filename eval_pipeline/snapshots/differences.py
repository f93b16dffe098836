"""The files that differ between two versions' snapshots."""

import difflib

from eval_pipeline.plans.differences import VersionDifference
from eval_pipeline.plans.snapshot import ABSENT, DIRECTORY, DraftStorage, join_path
from eval_pipeline.plans.versions import Version
from eval_pipeline.snapshots.contents import read_storable_content
from eval_pipeline.snapshots.file_states import is_hash
from eval_pipeline.snapshots.index import resolve_listing, resolve_states
from eval_pipeline.store.home import Store
from eval_pipeline.store.plans import blobs

FILE_KEY_PREFIX = "file "
_MAX_DIFF_BYTES = 200_000


def _find_changed_states(a: Version, b: Version) -> dict[str, tuple[str, str]]:
    if not (a.snapshot and a.root and b.snapshot and b.root) or a.snapshot.id == b.snapshot.id:
        return {}
    sides = [(a.snapshot, a.root), (b.snapshot, b.root)]
    paths = a.snapshot.get_files().keys() | b.snapshot.get_files().keys()
    for directory, pattern in a.snapshot.get_listings().keys() | b.snapshot.get_listings().keys():
        names_a, names_b = (set(resolve_listing(*side, directory, pattern)) for side in sides)
        paths |= {join_path(directory, name) for name in names_a ^ names_b}
    inputs = sorted(path for path in paths if not (a.snapshot.is_output(path) or b.snapshot.is_output(path)))
    states_a, states_b = (resolve_states(*side, inputs) for side in sides)
    return {path: (states_a[path], states_b[path]) for path in inputs if states_a[path] != states_b[path]}


def _format_state(state: str) -> str | None:
    return state[:12] if is_hash(state) else {ABSENT: None, DIRECTORY: state}.get(state, "unknown")


def _read_lines(store: Store, version: Version, path: str, state: str) -> list[str] | None:
    """Return None for a file that is binary, long or never stored."""
    if state == ABSENT:
        return []
    assert version.snapshot and version.root
    storage = version.snapshot.storage
    root = storage.source_root if isinstance(storage, DraftStorage) else version.root
    content = blobs.read_blob(store, state) or read_storable_content(
        version.snapshot, path, root / path, state
    )
    if content is None or len(content) > _MAX_DIFF_BYTES or b"\0" in content:
        return None
    return content.decode(errors="replace").splitlines()


def list_file_differences(a: Version, b: Version, store: Store | None = None) -> list[VersionDifference]:
    """With a `store`, each difference has its changed text where both sides' is available."""
    differences = []
    for path, (state_a, state_b) in _find_changed_states(a, b).items():
        difference = VersionDifference(FILE_KEY_PREFIX + path, _format_state(state_a), _format_state(state_b))
        if store:
            lines_a, lines_b = _read_lines(store, a, path, state_a), _read_lines(store, b, path, state_b)
            if lines_a is not None and lines_b is not None:
                lines = difflib.unified_diff(lines_a, lines_b, f"a/{path}", f"b/{path}", lineterm="")
                difference.text = "\n".join(lines) or None
        differences.append(difference)
    return differences
