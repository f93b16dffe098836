"""Bottlenecks as sentences and tables."""

from collections.abc import Sequence

from eval_pipeline.analysis.diagnostics.dimensions import LABEL_DIMENSION, LENGTH_DIMENSION, TAG_DIMENSION
from eval_pipeline.analysis.diagnostics.slices import SliceAnalysis, SliceCheck, SliceResult
from eval_pipeline.reports.formats.blocks import Block, Cell, StyledText, TableBlock
from eval_pipeline.reports.formats.charts import BAR_COLUMN, build_bar_cell, get_rate_tone
from eval_pipeline.reports.formats.formatting import (
    format_cost_per_1000,
    format_count,
    format_duration,
    format_percent,
    format_points,
    join_with_and,
    share,
    truncate_text,
)

_MAX_SLICES = 8


def format_slice_name(slice_result: SliceResult) -> str:
    return f"{slice_result.dimension}: {truncate_text(slice_result.value, 60)}"


def format_slice_condition(slice_result: SliceResult) -> str:
    """Return the clause that follows a check's title and a verdict."""
    value = truncate_text(slice_result.value, 60)
    if slice_result.dimension in (LABEL_DIMENSION, TAG_DIMENSION):
        return f"on cases {'labelled' if slice_result.dimension == LABEL_DIMENSION else 'tagged'} “{value}”"
    return (
        f"where the {slice_result.dimension} is "
        f"{value if slice_result.dimension == LENGTH_DIMENSION else f'“{value}”'}"
    )


def _format_net_change(fixed: int, broke: int, pairs: int) -> str:
    return format_points((fixed - broke) / pairs) if pairs else "–"


def format_slice_detail(slice_result: SliceResult, *, paired: bool) -> str:
    """Describe the worst check of a flagged slice."""
    worst = slice_result.checks[0]
    if paired:
        return (
            f"There, {worst.misses:,} broke and {worst.fixed:,} were fixed among "
            f"{worst.scored:,} cases; the rest moved by "
            f"{_format_net_change(worst.rest_fixed, worst.rest_misses, worst.rest_scored)} points."
        )
    return (
        f"It is right on {share(worst.scored - worst.misses, worst.scored).text} there, against "
        f"{format_percent(1 - worst.rest_misses / worst.rest_scored)} elsewhere: about "
        f"{format_count(round(worst.extra_misses), 'extra miss')}."
    )


def _build_statistic_cells(checks: Sequence[SliceCheck], *, paired: bool) -> dict[str, Cell]:
    scored, misses, fixed, rest_scored, rest_misses, rest_fixed = (
        sum(getattr(check, prefix + name) for check in checks)
        for prefix in ("", "rest_")
        for name in ("scored", "misses", "fixed")
    )
    extra_misses = f"{round(sum(check.extra_misses for check in checks)):+,}"
    if paired:
        return {
            "Broke": f"{misses:,}",
            "Fixed": f"{fixed:,}",
            "Change in points": _format_net_change(fixed, misses, scored),
            "Elsewhere": _format_net_change(rest_fixed, rest_misses, rest_scored),
            "Extra misses": extra_misses,
        }
    rate = 1 - misses / scored if scored else None
    return {
        "Right": share(scored - misses, scored),
        BAR_COLUMN: build_bar_cell(rate, get_rate_tone(rate)),
        "Elsewhere": format_percent(1 - rest_misses / rest_scored if rest_scored else None),
        "Extra misses": extra_misses,
    }


def _build_table(rows: Sequence[dict[str, Cell]], title: str = "") -> TableBlock:
    numeric_columns = [name for name in rows[0] if name not in ("Slice", "Check", "Stands out", BAR_COLUMN)]
    return TableBlock(
        list(rows[0]), [list(row.values()) for row in rows], title, numeric_columns
    ).without_empty_columns([""])


def _build_latency_cost_cells(
    latency_ms: float | None, cost_usd: float | None, slow: bool = False, costly: bool = False
) -> dict[str, Cell]:
    return {
        "Mean latency": StyledText(
            "" if latency_ms is None else format_duration(latency_ms), "bad" if slow else "plain"
        ),
        "Cost of 1,000": StyledText(
            "" if cost_usd is None else format_cost_per_1000(cost_usd), "bad" if costly else "plain"
        ),
    }


def _build_all_slices_table(result: SliceAnalysis) -> TableBlock:
    has_multiple_checks = (
        len({check.check for slice_result in result.slices for check in slice_result.checks}) > 1
    )
    rows: list[dict[str, Cell]] = []
    for slice_result in result.slices:
        weak_checks = [check.title for check in slice_result.checks if check.stands_out]
        flags = ["weak" + f" on {join_with_and(weak_checks, 3)}" * has_multiple_checks] * bool(weak_checks)
        flags += ["slow"] * slice_result.slow + ["costly"] * slice_result.costly
        check = (
            slice_result.checks[0].title
            if has_multiple_checks and slice_result.dimension == LABEL_DIMENSION and slice_result.checks
            else ""
        )
        rows.append(
            {"Slice": format_slice_name(slice_result), "Check": check, "Cases": f"{slice_result.cases:,}"}
            | _build_statistic_cells(slice_result.checks, paired=bool(result.against))
            | _build_latency_cost_cells(
                slice_result.latency_ms, slice_result.cost_usd, slice_result.slow, slice_result.costly
            )
            | {"Stands out": StyledText(", ".join(flags), "bad")}
        )
    return _build_table(rows, "Over all checks" * has_multiple_checks)


def _build_flagged_tables(result: SliceAnalysis) -> list[Block]:
    rows: list[dict[str, Cell]] = []
    for slice_result in result.flagged[:_MAX_SLICES]:
        other_count = sum(check.stands_out for check in slice_result.checks) - 1
        check = slice_result.checks[0].title + f" (and {other_count} more)" * bool(other_count)
        weak_checks = slice_result.checks[: other_count + 1]
        rows.append(
            {"Slice": format_slice_name(slice_result), "Check": check}
            | _build_statistic_cells(weak_checks, paired=bool(result.against))
        )
    slow_or_costly_rows: list[dict[str, Cell]] = [
        {"Slice": format_slice_name(slice_result), "Cases": f"{slice_result.cases:,}"}
        | _build_latency_cost_cells(
            slice_result.latency_ms, slice_result.cost_usd, slice_result.slow, slice_result.costly
        )
        for slice_result in result.slices
        if slice_result.slow or slice_result.costly
    ]
    tables: list[Block] = [_build_table(rows)] if rows else []
    if not slow_or_costly_rows:
        return tables
    total_row: dict[str, Cell] = {"Slice": StyledText("The whole run", "quiet"), "Cases": ""}
    total_row |= _build_latency_cost_cells(result.latency_ms, result.cost_usd)
    return [
        *tables,
        _build_table([*slow_or_costly_rows[:_MAX_SLICES], total_row], "Slower or costlier than the rest"),
    ]


def build_slices_blocks(result: SliceAnalysis) -> list[Block]:
    flagged_count, all_slices_tables = (
        len(result.flagged),
        [_build_all_slices_table(result)] if result.by and result.slices else [],
    )
    if not result.tried:
        return [
            StyledText("There are too few cases or misses to test any slice.", "quiet"),
            *all_slices_tables,
        ]
    tried_text = f"{format_count(result.tried, 'slice')} tried"
    dimensions = join_with_and(list(dict.fromkeys(slice_result.dimension for slice_result in result.slices)))
    predicate = "got worse than the rest" if result.against else "missed more than the rest"
    message = (
        f"Of {tried_text} (by {dimensions}), "
        f"{flagged_count or 'none'} {predicate} beyond what chance explains."
    )
    if flagged_count > _MAX_SLICES and not all_slices_tables:
        message += f" These {_MAX_SLICES} account for the most misses."
    return [StyledText(message), *(all_slices_tables or _build_flagged_tables(result))]
