"""The store and settings of an operation, and the resolution of user-supplied names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.names import check_name, is_file_argument
from eval_pipeline.plans.versions import Version
from eval_pipeline.settings import Settings, get_settings_path, read_settings
from eval_pipeline.store.home import Store, get_default_home, translate_storage_errors
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.revisions import Revision


class JobLauncher(Protocol):
    """Executes Dagster jobs. This is the operations' only interface to Dagster."""

    # Whether runs are left to the daemon.
    uses_daemon: bool

    def execute_run(self, run: Run) -> None:
        """Execute the newest attempt of `run`, and return when it has ended."""

    def execute_comparison(self, a: Run, b: Run) -> None:
        """Materialise the pair's verdicts."""

    def delete_partitions(self, revision_names: Sequence[str], gone: Sequence[Run]) -> None:
        """Delete Dagster's records of the revisions and runs that are being deleted."""


@dataclass(frozen=True)
class Workspace:
    store: Store
    settings: Settings
    settings_file: Path
    # Callback for user-facing messages.
    notify: Callable[[str], None]

    def get_revision(self, argument: str) -> Revision:
        """Resolve `name` or `name@N`."""
        name, number = _split_argument(argument, "test set")
        numbers = revisions.list_revision_numbers(self.store, name)
        if not numbers:
            hint = format_suggestion(name, revisions.list_set_names(self.store), "test sets")
            raise InputError(
                f"No test set is named {name!r}. {hint} `evalpipe set import NAME FILE` makes one."
            )
        return revisions.read_revision(
            self.store, name, _resolve_number(argument, number, numbers, "revision")
        )

    def get_version(self, argument: str) -> Version:
        """Resolve `name`, `name@N` or `name@live`."""
        name, number = _split_argument(argument, "plan")
        numbers = versions.list_version_numbers(self.store, name)
        if not numbers:
            hint = format_suggestion(name, versions.list_plan_names(self.store), "plans")
            raise InputError(f"No plan is named {name!r}. {hint} `evalpipe plan save FILE` makes one.")
        if number == "live":
            if live := self.get_live_version(name):
                return live
            raise InputError(
                f"No version of {name} is live. `evalpipe publish {name} --first` makes one live."
            )
        return versions.read_version(self.store, name, _resolve_number(argument, number, numbers, "version"))

    def get_live_version(self, plan: str) -> Version | None:
        number = versions.find_live_number(self.store, plan)
        return None if number is None else versions.read_version(self.store, plan, number)

    def get_run(self, argument: str) -> Run:
        """Resolve a run id or its suffix, `latest`, or a version name (to its newest run)."""
        if argument in records.list_run_ids(self.store) and (run := records.find_run(self.store, argument)):
            return run
        all_runs = records.read_all_runs(self.store)
        matches = [run for run in all_runs if argument == "latest" or run.id.endswith(f"-{argument}")]
        if not matches and argument.partition("@")[0] in versions.list_plan_names(self.store):
            version = self.get_version(argument)
            matches = [
                run for run in all_runs if (run.plan, run.version) == (version.plan.name, version.number)
            ]
        if not matches:
            hint = format_suggestion(argument, [run.id for run in all_runs], "runs")
            raise InputError(f"No run matches {argument!r}. {hint} `evalpipe runs` lists them.")
        return matches[0]

    def get_run_context(self, run: Run, *, original_labels: bool = False) -> RunContext:
        revision = revisions.read_revision(self.store, run.set, run.revision)
        labels = None if original_labels else revisions.find_latest_revision(self.store, run.set)
        version = versions.read_version(self.store, run.plan, run.version)
        if run.copy_source:
            root = Path(run.copy_source)
            version = replace(version, root=root if root.is_dir() else version.root, is_isolated=True)
        return RunContext(run, version, revision, labels or revision)


def _split_argument(argument: str, noun: str) -> tuple[str, str | None]:
    if is_file_argument(argument):
        raise InputError(f"{argument!r} is a path, and a saved {noun} is needed here. Give its name.")
    name, separator, number = argument.partition("@")
    return check_name(name, noun), number if separator else None


def _resolve_number(argument: str, number: str | None, numbers: list[int], noun: str) -> int:
    if number is None:
        return numbers[-1]
    if not (number.isdecimal() and len(number) < 12 and int(number) in numbers):
        available = (
            f"{noun}s {numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else f"only {noun} {numbers[0]}"
        )
        raise InputError(f"{argument} does not exist. It has {available}.")
    return int(number)


@contextmanager
def open_workspace(
    notify: Callable[[str], None], home: Path | None = None, settings_file: Path | None = None
) -> Iterator[Workspace]:
    settings_file = settings_file or get_settings_path()
    with translate_storage_errors(), closing(Store(home or get_default_home())) as store:
        yield Workspace(store, read_settings(settings_file), settings_file, notify)
