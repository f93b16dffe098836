"""The git commands that snapshots use. None of them changes the repository."""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

# A git hook sets these for its own repository and index.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


@dataclass(frozen=True)
class GitStatus:
    commit: str | None = None
    # Files that equal those of `commit`.
    committed: frozenset[str] = field(default_factory=frozenset)
    # Ignored files and directories, or None if a repository's ignore rules could not be read.
    ignored: frozenset[str] | None = field(default_factory=frozenset)


def run_git(
    directory: Path, *arguments: str, stdin: bytes = b"", index_file: str | None = None
) -> str | None:
    """Return the output, or None if git is missing or fails."""
    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    environment |= {"GIT_OPTIONAL_LOCKS": "0"} | ({"GIT_INDEX_FILE": index_file} if index_file else {})
    try:
        result = subprocess.run(
            ["git", *arguments], cwd=directory, env=environment, input=stdin, capture_output=True, check=False
        )
    except OSError:
        return None
    return None if result.returncode else os.fsdecode(result.stdout)


def _list_paths(directory: Path, command: str, *arguments: str) -> list[str] | None:
    output = run_git(directory, command, "-z", *arguments)
    return None if output is None else [path.rstrip("/") for path in output.split("\0")[:-1]]


def find_repository(directory: Path) -> Path | None:
    """Return the top of the work tree that holds `directory`, unless that ignores `directory`."""
    top = next((path for path in (directory, *directory.parents) if (path / ".git").exists()), None)
    if top is None or top == directory:
        return top
    return top if run_git(top, "check-ignore", "--", str(directory)) is None else None


def resolve_commit(directory: Path, ref: str) -> str | None:
    output = run_git(directory, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return output.strip() if output else None


def find_head(directory: Path) -> str | None:
    repository = find_repository(directory)
    return resolve_commit(repository, "HEAD") if repository else None


def list_ignored(directory: Path) -> frozenset[str] | None:
    paths = _list_paths(directory, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
    return None if paths is None else frozenset(paths)


def list_tree(repository: Path, commit: str) -> dict[str, tuple[str, str]]:
    """Return the object type and id of each path in `commit`."""
    entries = (line.split("\t", 1) for line in _list_paths(repository, "ls-tree", "-r", commit) or ())
    return {path: (header.split()[1], header.split()[2]) for header, path in entries}


def read_status(root: Path) -> GitStatus:
    repository = find_repository(root)
    if repository is None:
        return GitStatus()
    commit = resolve_commit(root, "HEAD") if repository == root else None
    changed = _list_paths(root, "diff", "--name-only", "--no-renames", commit, "--") if commit else None
    if changed is None:
        return GitStatus(ignored=list_ignored(root))
    # Other tags than H mark files whose edits git has been told not to look for.
    tracked = {line[2:] for line in _list_paths(root, "ls-files", "-v") or () if line.startswith("H")}
    return GitStatus(commit, frozenset(tracked.difference(changed)), list_ignored(root))


def check_out_files(repository: Path, commit: str, destination: Path, paths: Iterable[str] | None) -> bool:
    """Write `paths` of `commit`, or all of its files, as a checkout would. Return whether it could."""
    selection = ["--all"] if paths is None else ["-z", "--stdin"]
    stdin = b"".join(os.fsencode(path) + b"\0" for path in paths or ())
    with tempfile.TemporaryDirectory(prefix="evalpipe-") as directory:
        index_file = os.path.join(directory, "index")
        if run_git(repository, "read-tree", "--no-sparse-checkout", commit, index_file=index_file) is None:
            return False
        arguments = ("checkout-index", "--force", f"--prefix={destination}/", *selection)
        return run_git(repository, *arguments, stdin=stdin, index_file=index_file) is not None
