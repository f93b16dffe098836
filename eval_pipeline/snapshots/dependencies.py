"""A run's dependencies outside its version: variables, distributions and files beyond the project root."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from eval_pipeline.errors import InputError
from eval_pipeline.names import compute_digest
from eval_pipeline.plans.secrets import is_credential_variable, remove_url_passwords
from eval_pipeline.plans.snapshot import ABSENT
from eval_pipeline.plans.url_validation import list_referenced_variables
from eval_pipeline.plans.versions import Version
from eval_pipeline.snapshots.file_states import has_state
from eval_pipeline.snapshots.index import list_names
from eval_pipeline.snapshots.interpreters import Interpreter, find_interpreter
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.dependencies import RunDependency, read_dependencies
from eval_pipeline.store.runs.records import Run

ALL_KINDS = ("variable", "distribution", "file", "listing")


def describe_variable(name: str, environment: Mapping[str, str]) -> RunDependency:
    """Hash the variable `name`, or with a trailing `*` all that have the prefix, leaving out credentials."""
    prefix = name.upper().removesuffix("*")
    values = sorted(
        f"{key}={remove_url_passwords(value)}"
        for key, value in environment.items()
        if (key.upper().startswith(prefix) if name.endswith("*") else key.upper() == prefix)
        and not is_credential_variable(key, value)
    )
    return RunDependency("variable", name, compute_digest(*values) if values else ABSENT)


def describe_listing(directory: Path, pattern: str) -> RunDependency:
    return RunDependency("listing", str(directory), compute_digest(*list_names(directory, pattern)), pattern)


def list_plan_variables(version: Version) -> list[RunDependency]:
    """Return the `${NAME}` variables of the plan's URLs and headers, as they are now."""
    names = (
        name
        for spec in version.plan.roles.values()
        for name in list_referenced_variables(
            getattr(spec, "base_url", None) or getattr(spec, "url", ""), getattr(spec, "headers", {})
        )
    )
    dependencies = (describe_variable(name, os.environ) for name in dict.fromkeys(names))
    return [dependency for dependency in dependencies if dependency.value != ABSENT]


def find_version_interpreter(version: Version) -> Interpreter:
    """A second checkout usually has no virtual environment, so the other checkouts' are tried too."""
    directories = [version.directory]
    if version.snapshot and version.root:
        roots = [version.root, *map(Path, sorted(version.snapshot.get_paths("alias")))]
        directories = [root / version.snapshot.record.plan_directory for root in roots]
    return find_interpreter(version.plan.python, directories)


class DependencyChecker:
    """Compares the dependencies of a version's runs with this process's environment."""

    def __init__(self, store: Store, version: Version) -> None:
        self._store, self._version = store, version

    @cached_property
    def _distributions(self) -> dict[str, str]:
        try:
            return find_version_interpreter(self._version).distributions
        except InputError:
            return {}

    def find_change(self, run: Run, kinds: Sequence[str] = ALL_KINDS) -> str | None:
        """Describe the first dependency of `run` that differs now."""
        dependencies = [item for item in read_dependencies(self._store, run) if item.kind in kinds]
        return next(self._describe_changes(dependencies), None)

    def find_unrecorded_variable(self, run: Run) -> str | None:
        """Format 1 did not record the values of a plan's `${NAME}` variables."""
        recorded = {dependency.name for dependency in read_dependencies(self._store, run)}
        names = (item.name for item in list_plan_variables(self._version) if item.name not in recorded)
        return next((f"it has no record of the variable {name}" for name in names), None)

    def find_contradiction(self, run: Run) -> str | None:
        """Describe a variable that is set here, to another value than the run's workers had."""
        for item in read_dependencies(self._store, run):
            if item.kind == "variable" and describe_variable(item.name, os.environ).value not in (
                item.value,
                ABSENT,
            ):
                return f"the variable {item.name} had another value there"
        return None

    def _describe_changes(self, dependencies: list[RunDependency]) -> Iterator[str]:
        for item in sorted(dependencies, key=lambda item: (item.kind, item.name), reverse=True):
            if item.kind == "variable" and describe_variable(item.name, os.environ) != item:
                yield f"the environment variable {item.name} has changed"
            elif (
                item.kind == "distribution" and (current := self._distributions.get(item.name)) != item.value
            ):
                yield f"{item.name} was {item.value}, and is now {current or 'not installed'}"
            elif (item.kind == "file" and not has_state(Path(item.name), item.value)) or (
                item.kind == "listing" and describe_listing(Path(item.name), item.pattern) != item
            ):
                yield f"{item.name}, which is outside the project, has changed"


def have_conflicting_dependencies(store: Store, a: Run, b: Run) -> bool:
    """Whether the two runs saw different values of any one dependency."""
    values: dict[tuple[str, ...], str] = {}
    return any(
        values.setdefault((item.kind, item.name, item.pattern), item.value) != item.value
        for run in (a, b)
        for item in read_dependencies(store, run)
    )
