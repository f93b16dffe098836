"""Multi-run reports: several runs against a baseline, or one plan's runs over time."""

import itertools
import math

import msgspec

from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.reports.formats.blocks import (
    Block,
    Cell,
    HeadingBlock,
    LinkCell,
    PlotAxis,
    PlotBlock,
    PlotMark,
    SectionBlock,
    StyledText,
    TableBlock,
)
from eval_pipeline.reports.formats.charts import (
    BAR_COLUMN,
    INTERVAL_COLUMN,
    build_bar_cell,
    build_percent_axis,
    get_rate_tone,
)
from eval_pipeline.reports.formats.formatting import (
    GATE_TONES,
    GATES,
    format_cost_per_1000,
    format_duration,
    format_interval,
    format_percent,
    share,
)
from eval_pipeline.reports.gate.comparisons import build_change_cell, build_verdict_cell, format_change
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.reports.runs.summary import MAX_DETAILED_CHECKS


class MultiRunComparison(msgspec.Struct):
    baseline: str
    comparisons: list[Comparison]


class TrendPoint(msgspec.Struct, kw_only=True):
    run: str
    version: int
    live: bool
    set: str
    revision: int
    created: str
    # Whether its cases differ from those of the run before it.
    new_inputs: bool
    pass_rate: float | None
    pass_range: tuple[float, float] | None
    errors: int
    rates: dict[str, float | None]
    p95_ms: float | None
    cost_per_answer: float | None


class PlanTrend(msgspec.Struct):
    plan: str
    titles: dict[str, str]
    # Completed runs, by set and then oldest first.
    points: list[TrendPoint]


def _format_optional_cost(per_answer: float | None) -> str:
    return "" if per_answer is None else format_cost_per_1000(per_answer)


def _build_run_row(run: RunSummary, gate: Cell) -> list[Cell]:
    return [
        LinkCell(run.run, kind="run"),
        gate,
        format_percent(run.pass_rate) + " (partial)" * run.partial,
        build_bar_cell(run.pass_rate, get_rate_tone(run.pass_rate), run.pass_range),
        f"{run.failed + run.failed_scores:,}",
        format_duration(run.latency_ms.p95),
        _format_optional_cost(run.cost_usd.per_answer),
    ]


def build_side_by_side_blocks(result: MultiRunComparison) -> list[Block]:
    comparisons = result.comparisons
    run_rows = [_build_run_row(comparisons[0].run_a, StyledText("Baseline", "quiet"))]
    run_rows += [
        _build_run_row(comparison.run_b, StyledText(GATES[comparison.gate], GATE_TONES[comparison.gate]))
        for comparison in comparisons
    ]
    columns = ["Run", "Gate", "Pass rate", BAR_COLUMN, "Errors", "Latency, p95", "Cost of 1,000"]
    all_checks = [check for comparison in comparisons for check in comparison.checks.values()]
    rows: list[list[Cell]] = []
    for name in dict.fromkeys(name for comparison in comparisons for name in comparison.checks):
        for index, comparison in enumerate(
            comparison for comparison in comparisons if name in comparison.checks
        ):
            check = comparison.checks[name]
            rates = [share(check.right_a, check.pairs), share(check.right_b, check.pairs)]
            leading_cells: list[Cell] = [
                "" if index else check.title,
                LinkCell(comparison.b, kind="run"),
                build_verdict_cell(comparison, check),
            ]
            rows.append([*leading_cells, *rates, format_change(check), build_change_cell(check, all_checks)])
    change_columns = [
        "Check",
        "Run",
        "Verdict",
        "Baseline",
        "This run",
        "Change in points (95% range)",
        INTERVAL_COLUMN,
    ]
    note = "Each is paired with the baseline alone. Of many runs, one may be Better by chance."
    if any(
        run.revision != comparison.labels_revision
        for comparison in comparisons
        for run in (comparison.run_a, comparison.run_b)
    ):
        note += f" Scored with the labels of revision {comparisons[0].labels_revision}."
    return [
        HeadingBlock(f"Against {result.baseline}, on {comparisons[0].set}"),
        TableBlock(columns, run_rows, figures=[columns[2], *columns[4:]]).without_empty_columns([""]),
        TableBlock(change_columns, rows, figures=change_columns[3:6]),
        StyledText(note, "quiet"),
    ]


def _build_trend_plot(points: list[TrendPoint]) -> list[Block]:
    rated = [
        (point, point.pass_rate, point.pass_range)
        for point in points
        if point.pass_rate is not None and point.pass_range
    ]
    if len(rated) < 2:
        return []
    axis_min = min(0.8, math.floor(min(interval[0] for _, _, interval in rated) * 5) / 5)
    dots, marks, ticks = [], [], []
    for index, (point, rate, interval) in enumerate(rated):
        x, (y, bottom, top) = (
            (index + 0.5) / len(rated),
            ((value - axis_min) / (1 - axis_min) for value in (rate, *interval)),
        )
        marks.append(PlotMark("line", x, bottom, x, top, "quiet"))
        if point.new_inputs:
            marks.append(PlotMark("rule", index / len(rated), 0, index / len(rated), 1, "quiet"))
        dots.append(PlotMark("dot", x, y, name=f"{point.run}: {format_percent(rate)}", radius=4))
        if index % math.ceil(len(rated) / 12) == 0:
            ticks.append((x, f"v{point.version}"))
    marks += [PlotMark("line", start.x, start.y, end.x, end.y) for start, end in itertools.pairwise(dots)]
    axes = PlotAxis("Runs, oldest first", ticks), build_percent_axis("Pass rate", axis_min)
    return [PlotBlock("The pass rate, with its 95% range", *axes, [*marks, *dots], wide=True)]


def _build_trend_table(trend: PlanTrend, points: list[TrendPoint]) -> TableBlock:
    checks = list(dict.fromkeys(name for point in points for name in point.rates))
    checks = checks if 1 < len(checks) <= MAX_DETAILED_CHECKS else []
    rows: list[list[Cell]] = [
        [
            point.created[:10],
            LinkCell(point.run, kind="run"),
            " ".join(["live"] * point.live + ["new cases"] * point.new_inputs),
            f"{format_percent(point.pass_rate)} ({format_interval(point.pass_range)})",
            build_bar_cell(point.pass_rate, get_rate_tone(point.pass_rate), point.pass_range),
            f"{point.errors:,}",
            *(format_percent(point.rates.get(check)) for check in checks),
            format_duration(point.p95_ms),
            _format_optional_cost(point.cost_per_answer),
        ]
        for point in points
    ]
    numeric_columns = ["Errors", *(trend.titles[check] for check in checks), "Latency, p95", "Cost of 1,000"]
    columns = ["Made", "Run", "Note", "Pass rate (95% range)", BAR_COLUMN, *numeric_columns]
    return TableBlock(columns, rows, figures=[columns[3], *numeric_columns]).without_empty_columns([""])


def build_trend_blocks(trend: PlanTrend) -> list[Block]:
    if not trend.points:
        return [StyledText(f"{trend.plan} has no completed run. `evalpipe run {trend.plan} SET` makes one.")]
    blocks: list[Block] = []
    for test_set, group in itertools.groupby(trend.points, lambda point: point.set):
        points = list(group)
        blocks.append(
            SectionBlock(
                f"{trend.plan} on {test_set}", [*_build_trend_plot(points), _build_trend_table(trend, points)]
            )
        )
    note = "All are scored with the newest labels. To tell a real change from noise, compare two runs."
    return [*blocks, StyledText(note, "quiet")]
