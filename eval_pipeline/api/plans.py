"""Plans and sample projects."""

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import TYPE_CHECKING

from eval_pipeline.api.dataframes import (
    DEFAULT_CALL_OPTIONS,
    DEFAULT_READ_OPTIONS,
    NameOrPath,
    open_default_workspace,
    structs_to_dataframe,
)
from eval_pipeline.launcher import LocalLauncher
from eval_pipeline.operations import plans, samples, trials
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.reports.plans import PlanDetails, PlanDiff, PlanSaveResult
from eval_pipeline.reports.tries import TrialSummary
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.test_sets.reading import ReadOptions

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["demo", "diff_plans", "init", "list_plans", "save_plan", "show_plan", "try_plan"]


def init(folder: NameOrPath = ".", sample: str = "starter") -> list[Path]:
    """Write a starter plan and test set to `folder`, and return their paths."""
    return samples.init_project(Path(folder), sample)


def demo() -> Comparison:
    """Compare two versions of the bundled support-ticket plan."""
    with open_default_workspace() as workspace:
        return samples.run_demo(workspace, LocalLauncher(workspace))


def save_plan(file: NameOrPath) -> PlanSaveResult:
    with open_default_workspace() as workspace:
        return plans.save_plan(workspace, Path(file))


def list_plans() -> DataFrame:
    with open_default_workspace() as workspace:
        return structs_to_dataframe(plans.list_plans(workspace))


def show_plan(plan: NameOrPath) -> PlanDetails:
    with open_default_workspace() as workspace:
        return plans.show_plan(workspace, fspath(plan))


def diff_plans(a: NameOrPath, b: NameOrPath) -> PlanDiff:
    with open_default_workspace() as workspace:
        return plans.diff_plans(workspace, fspath(a), fspath(b))


def try_plan(
    plan: NameOrPath,
    text: str | None = None,
    *,
    fields: Mapping[str, str] | None = None,
    file: NameOrPath | None = None,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
    add_to: str | None = None,
    calls: CallOptions = DEFAULT_CALL_OPTIONS,
) -> TrialSummary:
    """Evaluate `plan` on `text` or `file`, without creating a run."""
    path = None if file is None else Path(file)
    with open_default_workspace() as workspace:
        return trials.try_plan(
            workspace,
            fspath(plan),
            text=text,
            fields=fields,
            file=path,
            reading=reading,
            add_to=add_to,
            calls=calls,
        )
