"""What a run depended on besides its version's files."""

from typing import Literal

import msgspec

from eval_pipeline.store.append_logs import AppendLog
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.records import Run, get_run_directory


class RunDependency(msgspec.Struct, frozen=True, omit_defaults=True):
    # `value` is a variable's hash, a distribution's version, a file's state, or a hash of a directory's
    # names that match `pattern`. An output is a path that the run wrote, which is then no dependency.
    kind: Literal["variable", "distribution", "file", "listing", "output"]
    name: str
    value: str = ""
    pattern: str = ""


def open_dependency_log(store: Store, run: Run) -> AppendLog[RunDependency]:
    return AppendLog(get_run_directory(store, run.id) / "dependencies.log", RunDependency)


def read_dependencies(store: Store, run: Run) -> set[RunDependency]:
    dependencies = set(open_dependency_log(store, run).read_new_records())
    outputs = {dependency.name for dependency in dependencies if dependency.kind == "output"}
    return {dependency for dependency in dependencies if dependency.name not in outputs}
