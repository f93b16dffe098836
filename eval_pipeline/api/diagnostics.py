"""Diagnosis, reports and SQL."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from eval_pipeline.analysis.diagnostics.cutoffs import CutoffAnalysis
from eval_pipeline.api.dataframes import NameOrPath, open_default_workspace, structs_to_dataframe
from eval_pipeline.launcher import LocalLauncher
from eval_pipeline.operations.diagnostics import diagnoses, reports, sql_queries, trends
from eval_pipeline.operations.runs import queries
from eval_pipeline.reports.diagnostics.diagnosis import RunDiagnosis
from eval_pipeline.reports.diagnostics.documents import StoredReport, report_html, report_markdown
from eval_pipeline.reports.diagnostics.trends import MultiRunComparison
from eval_pipeline.store.files import get_author

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = [
    "cutoff",
    "diagnose",
    "edit_summary",
    "list_reports",
    "option_figures",
    "report",
    "report_html",
    "report_markdown",
    "side_by_side",
    "slices",
    "sql",
    "trend",
]


def _to_sequence(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def diagnose(
    run: str,
    *,
    by: str | Sequence[str] = (),
    check: str | None = None,
    against: str | None = None,
    themes: bool = True,
) -> RunDiagnosis:
    with open_default_workspace() as workspace:
        return diagnoses.diagnose_run(
            workspace,
            run,
            by=_to_sequence(by),
            against=against,
            check=check,
            themes=themes,
            launcher=LocalLauncher(workspace),
        )


def slices(
    run: str, by: str | Sequence[str] = (), *, check: str | None = None, against: str | None = None
) -> DataFrame:
    """Return one row per slice and check, outliers first."""
    with open_default_workspace() as workspace:
        analysis = diagnoses.find_slices(workspace, run, by=_to_sequence(by), check=check, against=against)
    slice_fields = ("dimension", "value", "cases", "latency_ms", "cost_usd", "slow", "costly")
    return structs_to_dataframe(
        {name: getattr(slice_result, name) for name in slice_fields} | msgspec.structs.asdict(statistics)
        for slice_result in analysis.slices
        for statistics in slice_result.checks
    )


def option_figures(run: str) -> DataFrame:
    """Return precision, recall and F1, one row per question and option."""
    with open_default_workspace() as workspace:
        checks = queries.show_run(workspace, run).checks
    return structs_to_dataframe(
        {"check": check, "option": option} | msgspec.structs.asdict(statistics)
        for check, counts in checks.items()
        for option, statistics in counts.options.items()
    )


def cutoff(
    run: str, check: str, *, yes_at: float | None = None, no_at: float | None = None
) -> CutoffAnalysis:
    """Evaluate the Yes/No question `check` at cutoffs `yes_at` and `no_at`, without changing its lens."""
    with open_default_workspace() as workspace:
        return diagnoses.explore_cutoff(workspace, run, check, yes_at, no_at)


def side_by_side(baseline: str, *runs: str) -> MultiRunComparison:
    with open_default_workspace() as workspace:
        return trends.compare_side_by_side(workspace, baseline, runs, LocalLauncher(workspace))


def trend(plan: str, *, test_set: str | None = None, limit: int = 30) -> DataFrame:
    """Return one row per completed run of `plan`, oldest first."""
    with open_default_workspace() as workspace:
        return structs_to_dataframe(
            trends.compute_trend(workspace, plan, test_set=test_set, limit=limit).points
        )


def report(
    run: str,
    output: NameOrPath | None = None,
    *,
    against: str | None = None,
    holdout: bool = False,
    summary: bool = False,
) -> StoredReport:
    """Generate and store a report of `run`. Write it to `output` as HTML, or as Markdown for `.md`."""
    with open_default_workspace() as workspace:
        stored_report = reports.generate_report(
            workspace,
            run,
            against=against,
            holdout=holdout,
            summarise=summary,
            launcher=LocalLauncher(workspace),
        )
    if output is not None:
        render = report_markdown if Path(output).suffix.lower() == ".md" else report_html
        Path(output).write_text(render(stored_report), encoding="utf-8")
    return stored_report


def list_reports(run: str) -> list[StoredReport]:
    """Return the stored reports of `run`, newest first."""
    with open_default_workspace() as workspace:
        return reports.list_reports(workspace, run)


def edit_summary(run: str, number: int, text: str) -> StoredReport:
    with open_default_workspace() as workspace:
        return reports.edit_summary(workspace, run, number, text, get_author())


def sql(query: str) -> DataFrame:
    """Execute the DuckDB `query` over the views runs, checks, results, answers and cases."""
    with open_default_workspace() as workspace, sql_queries.execute_query(workspace, query) as query_result:
        table: DataFrame = query_result.connection.table("answer").df()
    return table
