"""Where a plan's project is: its root, and the directories from which it imports."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from eval_pipeline.snapshots import git
from eval_pipeline.snapshots.interpreters import Interpreter, find_interpreter

_ROOT_MARKERS = ("pyproject.toml", "setup.py")


@dataclass(frozen=True)
class Project:
    root: Path
    plan_directory: Path
    interpreter: Interpreter
    # Directories of first-party source on the import path, after `plan_directory`.
    source_directories: tuple[Path, ...]
    # For a baseline in a checkout of its own: the root of the candidate's.
    candidate_root: Path | None = None

    @property
    def import_roots(self) -> list[Path]:
        return [path for path in self.source_directories if path.is_relative_to(self.root)]

    def find_wider_root(self, used_paths: Iterable[Path]) -> Path | None:
        """Without git, the plan and what it uses may be siblings in the working directory."""
        root = Path(os.path.commonpath([self.root, *(p for p in used_paths if p.is_relative_to(Path.cwd()))]))
        is_own = not (self.candidate_root and self.candidate_root.is_relative_to(root))
        is_usable = is_own and root.is_relative_to(Path.cwd()) and not (self.root / ".git").exists()
        return root if is_usable and root != self.root else None

    def get_relative_path(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _find_root(plan_directory: Path) -> Path:
    ancestors = (plan_directory, *plan_directory.parents)
    marked = (path for path in ancestors if any((path / name).exists() for name in _ROOT_MARKERS))
    return git.find_repository(plan_directory) or next(marked, plan_directory)


def _split_checkouts(baseline: Path, candidate: Path) -> tuple[Path, Path]:
    """Remove the common suffix: `base/evals` and `evals` give `base` and `.`."""
    while baseline.name and baseline.name == candidate.name:
        baseline, candidate = baseline.parent, candidate.parent
    return baseline, candidate


def _list_source_directories(interpreter: Interpreter) -> list[Path]:
    entries = [
        Path(entry).resolve() for entry in interpreter.sys_path if not interpreter.is_library_path(entry)
    ]
    for project in interpreter.list_local_projects():
        # An editable install that uses a path file is among the entries already.
        if not any(entry.is_relative_to(project) for entry in entries if entry != Path.cwd()):
            entries.append(project / "src" if (project / "src").is_dir() else project)
    return entries


def locate_project(
    plan_directory: Path,
    python: str | None,
    candidate: Path | None = None,
    root: Path | None = None,
) -> Project:
    """For a baseline, `candidate` is the directory of the plan that it is compared with."""
    plan_directory, candidate = plan_directory.resolve(), candidate.resolve() if candidate else None
    interpreter = find_interpreter(python, filter(None, [plan_directory, candidate]))
    root, sources = root or _find_root(plan_directory), _list_source_directories(interpreter)
    candidate_root = None
    if candidate and candidate != plan_directory:
        checkout, candidate_root = _split_checkouts(plan_directory, candidate)
        if checkout.is_relative_to(candidate_root) and not root.is_relative_to(checkout):
            root = checkout
        # PYTHONPATH and editable installs name the candidate's source, so the baseline gets its counterpart.
        sources = [
            checkout / path.relative_to(candidate_root)
            if path.is_relative_to(candidate_root) and _is_candidate_path(path, checkout, candidate_root)
            else path
            for path in sources
        ]
        if root.is_relative_to(checkout):
            candidate_root /= root.relative_to(checkout)
    directories = tuple(path for path in dict.fromkeys(sources) if path != plan_directory)
    return Project(root, plan_directory, interpreter, directories, candidate_root)


def _is_candidate_path(path: Path, checkout: Path, candidate_root: Path) -> bool:
    """Either checkout may be inside the other, so `path` belongs to the innermost that holds it."""
    return not (path.is_relative_to(checkout) and checkout.is_relative_to(candidate_root))
