"""Test sets and their labels."""

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING

from eval_pipeline.analysis.test_sets.set_contents import SetDiff, get_case_columns
from eval_pipeline.api.dataframes import (
    DEFAULT_READ_OPTIONS,
    NameOrPath,
    open_default_workspace,
    structs_to_dataframe,
)
from eval_pipeline.launcher import LocalLauncher
from eval_pipeline.operations import deletion
from eval_pipeline.operations.test_sets import labels, sets
from eval_pipeline.reports.test_sets.sets import DeletionResult, SetDetails, SetSaveResult
from eval_pipeline.test_sets.merging import MergeRule
from eval_pipeline.test_sets.reading import ReadOptions

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = [
    "delete_set",
    "diff_sets",
    "export_set",
    "import_set",
    "label",
    "label_history",
    "list_sets",
    "prune_set",
    "show_set",
]


def import_set(
    name: str,
    file: NameOrPath,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    replace: bool = False,
    overwrite: bool = False,
) -> SetSaveResult:
    """Add and update cases from `file` by reference, as the set's next revision."""
    with open_default_workspace() as workspace:
        return sets.import_set(workspace, name, Path(file), reading, MergeRule(replace, overwrite))


def export_set(test_set: NameOrPath, *, with_holdout: bool = False) -> DataFrame:
    """Return the visible cases, with a column per field and label. `with_holdout` adds held-out cases."""
    with open_default_workspace() as workspace:
        revision = sets.ensure_revision_saved(workspace, fspath(test_set))
        with sets.open_set_cases(workspace, revision, with_holdout=with_holdout) as cases:
            return structs_to_dataframe(map(get_case_columns, cases))


def list_sets() -> DataFrame:
    with open_default_workspace() as workspace:
        return structs_to_dataframe(sets.list_sets(workspace))


def show_set(test_set: NameOrPath) -> SetDetails:
    with open_default_workspace() as workspace:
        return sets.show_set(workspace, fspath(test_set))


def diff_sets(a: NameOrPath, b: NameOrPath, *, limit: int = 50) -> SetDiff:
    with open_default_workspace() as workspace:
        return sets.diff_sets(workspace, fspath(a), fspath(b), limit)


def label(name: str, reference: str, values: Mapping[str, str]) -> SetSaveResult:
    """Fix or confirm a case's labels. `values` maps checks to labels; an empty value clears one."""
    with open_default_workspace() as workspace:
        return labels.fix_labels(workspace, name, reference, values)


def label_history(name: str, reference: str | None = None) -> DataFrame:
    with open_default_workspace() as workspace:
        return structs_to_dataframe(labels.list_label_history(workspace, name, reference))


def prune_set(name: str) -> DeletionResult:
    """Delete all revisions but the newest, with their runs, without confirmation."""
    with open_default_workspace() as workspace:
        return deletion.prune_set(workspace, LocalLauncher(workspace), name, lambda _: True)


def delete_set(name: str) -> DeletionResult:
    """Delete a set with all its revisions and runs, without confirmation."""
    with open_default_workspace() as workspace:
        return deletion.delete_set(workspace, LocalLauncher(workspace), name, lambda _: True)
