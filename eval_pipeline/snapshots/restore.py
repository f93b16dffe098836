"""Builds a private copy of a project as it was when a snapshot was captured."""

import contextlib
import os
import shutil
from pathlib import Path, PurePosixPath

from eval_pipeline.plans.snapshot import ABSENT, ProjectIndex, Snapshot
from eval_pipeline.snapshots import git
from eval_pipeline.snapshots.contents import MAX_STORED_BYTES
from eval_pipeline.snapshots.file_states import get_signature_size, has_state, read_signature
from eval_pipeline.snapshots.outputs import ProjectOutputs
from eval_pipeline.store.home import Store
from eval_pipeline.store.plans import blobs

# Beyond this, files that the snapshot has not used are linked instead of copied.
_MAX_COPIED_BYTES = 200_000_000


def _find_link(index: ProjectIndex, path: str) -> str | None:
    """Return the outermost symbolic link that `path` is or leads through."""
    if not index.links:
        return None
    prefixes = map(str, (*reversed(PurePosixPath(path).parents), path))
    return next((prefix for prefix in prefixes if prefix in index.links), None)


def restore_snapshot(
    store: Store, snapshot: Snapshot, root: Path, outputs: ProjectOutputs, destination: Path
) -> None:
    """Write every file that `root`, the store or git still has, so that native code finds its files too.

    Generated files are left out: a cache could hold another version's answers.
    """
    snapshot.refresh()
    index = snapshot.index
    outputs.refresh()
    for directory in index.directories:
        if _find_link(index, directory) is None:
            (destination / directory).mkdir(parents=True, exist_ok=True)
    for path, link_target in index.links.items():
        if _find_link(index, path) == path:
            (destination / path).symlink_to(link_target)
    from_git, copied_bytes = [], 0
    for path in dict.fromkeys([*snapshot.get_files(), *index.files]):
        entry, known_state = index.files.get(path), snapshot.get_state(path)
        source, target = root / path, destination / path
        if known_state == ABSENT or outputs.is_generated(path, snapshot):
            continue
        if entry is None:
            continue  # It is a directory, or in one that is linked below.
        # A path through a link is restored with the link's target, unless only this path's content is known.
        if _find_link(index, path) and (not known_state or not target.resolve().is_relative_to(destination)):
            continue
        target = target.resolve() if index.links else target
        if index.links and (target.exists() or not target.parent.is_dir()):
            continue
        state, signature = known_state or entry.sha256, read_signature(source)
        is_untouched = not known_state and signature == entry.signature
        if is_untouched or (state and has_state(source, state)):
            size = get_signature_size(signature)
            is_copied = size <= MAX_STORED_BYTES and (known_state or copied_bytes < _MAX_COPIED_BYTES)
            # A link would let the function's writes reach the working tree.
            if is_copied or snapshot.is_output(path):
                copied_bytes += size
                with contextlib.suppress(PermissionError, FileNotFoundError):
                    shutil.copy(source, target)
            else:
                target.symlink_to(source)
        elif state and (content := blobs.read_blob(store, state)) is not None:
            target.write_bytes(content)
            target.chmod(0o700 if content.startswith(b"#!") or os.access(source, os.X_OK) else 0o600)
        elif entry.is_committed:
            from_git.append(path)
    if from_git and snapshot.record.commit:
        git.check_out_files(root, snapshot.record.commit, destination, from_git)
    for directory in index.skipped_directories:
        if _find_link(index, directory) is None:
            (destination / directory).symlink_to(root / directory)
