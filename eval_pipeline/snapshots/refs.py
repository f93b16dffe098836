"""A temporary checkout of a git ref, from which a baseline is captured."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from eval_pipeline.errors import InputError
from eval_pipeline.plans.snapshot import ABSENT, DIRECTORY, Snapshot
from eval_pipeline.snapshots import git
from eval_pipeline.snapshots.contents import is_credential_path, is_dotenv_path
from eval_pipeline.snapshots.git import GitStatus
from eval_pipeline.snapshots.index import EXCLUDED_NAMES


@dataclass(frozen=True)
class RefCheckout:
    repository: Path
    directory: Path
    status: GitStatus


@contextmanager
def check_out_ref(plan_directory: Path, ref: str, store_home: Path) -> Iterator[RefCheckout]:
    """Files that git ignores, such as `.env`, are in no commit, so they are linked from the working tree."""
    repository = git.find_repository(plan_directory)
    if repository is None:
        raise InputError(
            f"--against-ref needs a git repository, and {plan_directory} is in none. Use --against PLAN."
        )
    commit = git.resolve_commit(repository, ref)
    if commit is None:
        raise InputError(
            f"--against-ref is {ref!r}, which names no commit in {repository}. Check its spelling, or "
            "fetch it: a CI checkout usually has only one commit."
        )
    with tempfile.TemporaryDirectory(prefix="evalpipe-") as temporary:
        directory = Path(temporary).resolve()
        if not git.check_out_files(repository, commit, directory, None):
            raise InputError(f"git could not check out {ref!r} from {repository}. Fetch all of its objects.")
        tree = git.list_tree(repository, commit)
        submodules = [path for path, (kind, _) in tree.items() if kind == "commit"]
        for path in submodules:
            _check_out_submodule(repository / path, tree[path][1], directory / path, ref)
        ignored = git.list_ignored(repository) or frozenset()
        for path in sorted(ignored):
            link = directory / path
            is_excluded = not EXCLUDED_NAMES.isdisjoint(Path(path).parts) or repository / path == store_home
            if (
                not is_excluded
                and not link.exists(follow_symlinks=False)
                and not _is_below_link(link, directory)
            ):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(repository / path)
        yield RefCheckout(repository, directory, GitStatus(commit, frozenset(tree), ignored))


def list_ignored_inputs(snapshot: Snapshot) -> list[str]:
    """Return the files in use that are in no commit, so that a ref takes them from the working tree."""
    return sorted(
        path
        for path, state in snapshot.get_files().items()
        if state not in (ABSENT, DIRECTORY) and (entry := snapshot.index.files.get(path)) and entry.is_ignored
    )


def is_settings_path(path: str) -> bool:
    """Whether the file configures the machine, as opposed to being built from the project."""
    return is_dotenv_path(path) or is_credential_path(path)


def _is_below_link(path: Path, directory: Path) -> bool:
    return not path.parent.resolve().is_relative_to(directory)


def _check_out_submodule(submodule: Path, commit: str, destination: Path, ref: str) -> None:
    # One that is not initialised is as empty for the candidate as for the baseline.
    if (submodule / ".git").exists() and not git.check_out_files(submodule, commit, destination, None):
        raise InputError(
            f"The submodule {submodule} lacks the commit {commit[:12]} that {ref!r} needs. Fetch it."
        )
