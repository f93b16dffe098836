"""A version: one frozen state of a plan, with the hashes of the files that it names."""

import glob
import hashlib
import json
import os
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from eval_pipeline.errors import InputError
from eval_pipeline.names import compute_digest
from eval_pipeline.plans.functions import build_missing_module_error, find_source_file, list_functions
from eval_pipeline.plans.metric_specs import MetricSpec
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.snapshot import Snapshot
from eval_pipeline.plans.target_specs import TargetSpec


@dataclass(frozen=True, eq=False)
class MetricDefinition:
    """A metric with all that decides its score, so that it can score any run's outputs."""

    check: str
    spec: MetricSpec
    judge: TargetSpec | None
    version: Version
    label_keys: tuple[str, ...]
    # Names the stored scores. A threshold only reads a score, so it is not part of this.
    key: str

    @property
    def functions(self) -> tuple[str, ...]:
        return (*self.spec.functions, *(self.judge.functions if self.judge else ()))

    def require_files(self) -> None:
        self.version.require_files((*self.functions, *self.spec.files))

    def has_same_scores(self, other: MetricDefinition) -> bool:
        """Compare `key`, which covers modules, and the snapshots, which cover data read at run time."""
        left, right = self.version.snapshot, other.version.snapshot
        return self.key == other.key and not (
            self.functions and left and right and left.differs_from(right, "scoring")
        )

    def is_equivalent(self, other: MetricDefinition) -> bool:
        return self.has_same_scores(other) and self.spec.threshold == other.spec.threshold


@dataclass(frozen=True)
class Version:
    plan: Plan
    # Each function and data file that the plan names, to a hash of its modules or its content.
    hashes: dict[str, str]
    directory: Path
    number: int = 0
    created: str = ""
    author: str = ""
    # Set if the plan has functions, except in a version of store format 1.
    snapshot: Snapshot | None = None
    # The project root that the snapshot's paths are relative to.
    root: Path | None = None
    commit: str | None = None
    # Whether its functions run in a restored copy, even if `root` has every file that they are known to use.
    is_isolated: bool = False

    def __str__(self) -> str:
        return f"{self.plan.name}@{self.number}"

    @cached_property
    def content(self) -> dict[str, Any]:
        """The plan as stored: every default is spelled out, so that a later default cannot change it."""
        return self.plan.model_dump(mode="json", by_alias=True)

    @cached_property
    def digest(self) -> str:
        """Equal for versions that would behave the same. Models see the order of options, so it counts."""
        return self._compute_digest(self.plan.model_dump_json(exclude_defaults=True))

    @cached_property
    def behavior_digest(self) -> str:
        """Equal for versions that differ only in `description` and titles."""
        titles = {"__all__": {"title"}}
        exclude: Any = {"description": True, "questions": titles, "metrics": titles}
        return self._compute_digest(self.plan.model_dump_json(exclude=exclude, exclude_defaults=True))

    def _compute_digest(self, plan_json: str) -> str:
        snapshot_ids = [self.snapshot.id] if self.snapshot else []
        return compute_digest(plan_json, json.dumps(self.hashes, sort_keys=True), *snapshot_ids)

    @cached_property
    def functions(self) -> list[str]:
        return [name for names in list_functions(self.plan).values() for name in names]

    @property
    def lacks_snapshot(self) -> bool:
        """Whether it has functions, but no record of what they import."""
        return self.snapshot is None and bool(self.functions)

    def has_same_simulated_user(self, other: Version) -> bool:
        user, other_user = self.plan.simulated_user, other.plan.simulated_user
        if user is None or other_user is None:
            return user is other_user
        snapshot, other_snapshot = self.snapshot, other.snapshot
        has_other_data = (
            user.functions
            and snapshot
            and other_snapshot
            and snapshot.differs_from(other_snapshot, "scoring")
        )
        return self.hash_target(user) == other.hash_target(other_user) and not has_other_data

    def hash_target(self, spec: TargetSpec) -> str:
        """Hash `spec` and its files, excluding the billing settings `price` and `api_key_env`."""
        settings = spec.model_dump_json(exclude={"price", "api_key_env"}, exclude_defaults=True)
        names = (*spec.functions, *spec.files, *(self.plan.files if spec.functions else ()))
        return compute_digest(settings, *(self.hashes[name] for name in names))

    @cached_property
    def metrics(self) -> dict[str, MetricDefinition]:
        definitions = {}
        for check, spec in self.plan.metrics.items():
            judge = self.plan.judge if spec.needs_judge else None
            names = (*spec.functions, *spec.files, *(self.plan.files if spec.functions else ()))
            key = compute_digest(
                spec.model_dump_json(exclude={"title", "threshold"}, exclude_defaults=True),
                self.hash_target(judge) if judge else "",
                *(self.hashes[name] for name in names),
                check.lower(),
            )
            definitions[check] = MetricDefinition(
                check, spec, judge, self, self.plan.get_label_keys(check), key
            )
        return definitions

    def list_changed_files(self, names: tuple[str, ...] | None = None) -> list[str]:
        """Return the missing or modified files among `names` (default: all) that no snapshot holds."""
        changed = []
        for name in self.hashes if names is None else names:
            if self.snapshot and (name in self.functions or is_restorable(name, self.plan, self.snapshot)):
                continue
            try:
                is_function = name in self.functions
                if (_hash_function if is_function else hash_named_file)(name, self.directory) != self.hashes[
                    name
                ]:
                    changed.append(name)
            except InputError:
                changed.append(name)
        return changed

    def require_files(self, names: tuple[str, ...] | None = None) -> None:
        if changed := self.list_changed_files(names):
            raise InputError(
                f"{self} cannot be run again: the file behind {changed[0]!r} in {self.directory} has changed "
                "or gone since it was saved. Its earlier runs stay valid. Restore the file, or run the "
                "plan's file to make a new version."
            )


def list_data_files(plan: Plan) -> list[str]:
    """Return the recorded answers, schemas, local models and `files` that `plan` names."""
    specs = [*plan.roles.values(), *plan.metrics.values()]
    return [*(name for spec in specs for name in spec.files), *plan.files]


def is_restorable(name: str, plan: Plan, snapshot: Snapshot) -> bool:
    """Return whether a stored copy can replace `name`. It cannot for a server, which reads the original."""
    path = os.path.normpath(os.path.join(snapshot.record.plan_directory, name))
    return name in plan.files and bool(plan.target.functions) and not path.startswith(("../", "/"))


def expand_declared_files(name: str, directory: Path) -> list[Path]:
    """Return the files that the path, directory or glob `name` stands for."""
    is_literal = (directory / name).exists()
    matches = [name] if is_literal else glob.glob(name, root_dir=directory, recursive=True)
    paths = []
    for match in (Path(os.path.normpath(directory / match)) for match in matches):
        nested = glob.glob("**", root_dir=match, recursive=True) if match.is_dir() else [""]
        paths += [match / path for path in nested if (match / path).is_file() and "__pycache__" not in path]
    if not paths and not is_literal:
        raise InputError(
            f"The plan names {directory / name}, which cannot be read: No such file or directory. "
            "Paths in a plan are relative to its file."
        )
    return sorted(set(paths))


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(
            f"The plan names {path}, which cannot be read: {error.strerror}. Check its permissions."
        ) from None


def hash_named_file(name: str, directory: Path) -> str:
    if (directory / name).is_file():
        return _hash_file(directory / name)
    paths = expand_declared_files(name, directory)
    return compute_digest(*(f"{os.path.relpath(path, directory)} {_hash_file(path)}" for path in paths))


def _hash_function(name: str, directory: Path) -> str:
    if source := find_source_file(name, [str(directory), *sys.path]):
        return _hash_file(source)
    raise build_missing_module_error(name, directory)
