"""Comparing, gating and publishing."""

from os import fspath
from typing import TYPE_CHECKING

from eval_pipeline.analysis.gate.moved_cases import TransitionKind
from eval_pipeline.api.dataframes import (
    DEFAULT_READ_OPTIONS,
    DEFAULT_RUN_OPTIONS,
    NameOrPath,
    open_default_workspace,
    structs_to_dataframe,
)
from eval_pipeline.launcher import LocalLauncher
from eval_pipeline.operations import plans
from eval_pipeline.operations.gate import publication, run_comparison, workflow
from eval_pipeline.operations.monitoring import status as statuses
from eval_pipeline.operations.runs.run_options import RunOptions
from eval_pipeline.reports.gate.findings import Comparison, NoComparison
from eval_pipeline.reports.plans import PlanDetails, PublishResult
from eval_pipeline.reports.status import WorkspaceStatus
from eval_pipeline.test_sets.reading import ReadOptions

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["compare", "compare_cases", "gate", "live_version", "publish", "publish_history", "status"]


def compare(a: str, b: str, *, edge: float | None = None, near_edge: bool | None = None) -> Comparison:
    """Compare candidate run `b` with baseline run `a`."""
    with open_default_workspace() as workspace:
        return run_comparison.compare_runs(
            workspace, LocalLauncher(workspace), a, b, edge=edge, near_edge=near_edge
        )


def compare_cases(
    a: str, b: str, check: str, moved: TransitionKind = "newly_wrong", *, limit: int = 1000
) -> DataFrame:
    """Return the visible cases of `check` whose transition from run `a` to run `b` is `moved`."""
    with open_default_workspace() as workspace:
        return structs_to_dataframe(run_comparison.compare_cases(workspace, a, b, check, moved, limit))


def gate(
    plan: NameOrPath,
    test_set: NameOrPath,
    options: RunOptions = DEFAULT_RUN_OPTIONS,
    *,
    against: NameOrPath | None = None,
    against_ref: str | None = None,
    fresh: bool = False,
    early_stop: bool = False,
    reading: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Comparison | NoComparison:
    """Create the baseline and candidate runs if missing, and compare them. Check the result's `passes`."""
    baseline = None if against is None else fspath(against)
    with open_default_workspace() as workspace:
        return workflow.gate_plan(
            workspace,
            LocalLauncher(workspace),
            fspath(plan),
            fspath(test_set),
            reading,
            options,
            against=baseline,
            against_ref=against_ref,
            fresh=fresh,
            early_stop=early_stop,
        )


def publish(plan: NameOrPath, *, first: bool = False, force: bool = False, reason: str = "") -> PublishResult:
    """Make `plan` live if the stored evidence allows. Check the result's `published`."""
    with open_default_workspace() as workspace:
        return publication.publish_version(workspace, fspath(plan), first=first, force=force, reason=reason)


def publish_history(name: str) -> DataFrame:
    with open_default_workspace() as workspace:
        return structs_to_dataframe(plans.list_publish_history(workspace, name))


def live_version(name: str) -> PlanDetails | None:
    """Return the live version of plan `name`, or None. Its `content` is the full plan."""
    with open_default_workspace() as workspace:
        version = workspace.get_live_version(workspace.get_version(name).plan.name)
        return plans.show_plan(workspace, str(version)) if version else None


def status() -> WorkspaceStatus:
    with open_default_workspace() as workspace:
        return statuses.get_status(workspace)
