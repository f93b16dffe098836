"""Diagnosis, reports and SQL."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from eval_pipeline.cli import options
from eval_pipeline.cli.export import write_export
from eval_pipeline.cli.reports import report
from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.reports.formats.blocks import Block, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import truncate_text
from eval_pipeline.test_sets.writing import write_rows

if TYPE_CHECKING:
    from eval_pipeline.analysis.queries.run_rows import TypedRows

_MAX_DISPLAYED_ROWS = 200


@click.command()
@click.argument("run")
@click.option(
    "--by", metavar="FIELD", multiple=True, help="List every slice by group, tag, label, length or a field."
)
@click.option("--check", metavar="CHECK", help="Only this check, with its confusion table and calibration.")
@click.option("--against", metavar="RUN", help="A baseline: also find where cases broke.")
@click.option("--no-themes", is_flag=True, help="Leave out the failure themes, which need the encoder.")
@options.json_option
@click.pass_obj
def diagnose(
    terminal: Terminal,
    run: str,
    by: tuple[str, ...],
    check: str | None,
    against: str | None,
    no_themes: bool,
    as_json: bool,
) -> None:
    """Find where a run's misses are, and what to do next."""
    from eval_pipeline.operations.diagnostics import diagnoses
    from eval_pipeline.reports.diagnostics.diagnosis import build_diagnosis_blocks

    with terminal.open_workspace() as workspace:
        launcher = terminal.create_launcher(workspace) if against else None
        diagnosis = diagnoses.diagnose_run(
            workspace, run, by=by, against=against, check=check, themes=not no_themes, launcher=launcher
        )
    terminal.print_result(diagnosis, as_json, build_diagnosis_blocks)


@click.command()
@click.argument("run")
@click.argument("check")
@click.option("--yes-at", type=float, metavar="P", help="Read this probability and above as yes.")
@click.option(
    "--no-at", type=float, metavar="P", help="Read this and below as no, and between the two as Unsure."
)
@options.json_option
@click.pass_obj
def cutoff(
    terminal: Terminal, run: str, check: str, yes_at: float | None, no_at: float | None, as_json: bool
) -> None:
    """Try other cutoffs for a Yes/No question, changing nothing."""
    from eval_pipeline.operations.diagnostics.diagnoses import explore_cutoff
    from eval_pipeline.reports.diagnostics.cutoffs import build_cutoff_blocks

    with terminal.open_workspace() as workspace:
        terminal.print_result(
            explore_cutoff(workspace, run, check, yes_at, no_at), as_json, build_cutoff_blocks
        )


@click.command("side-by-side")
@click.argument("baseline")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@options.json_option
@click.pass_obj
def show_side_by_side(terminal: Terminal, baseline: str, runs: tuple[str, ...], as_json: bool) -> None:
    """Compare several runs with one baseline."""
    from eval_pipeline.operations.diagnostics import trends
    from eval_pipeline.reports.diagnostics.trends import build_side_by_side_blocks

    with terminal.open_workspace() as workspace:
        comparison = trends.compare_side_by_side(
            workspace, baseline, runs, terminal.create_launcher(workspace)
        )
    terminal.print_result(comparison, as_json, build_side_by_side_blocks)


@click.command()
@click.argument("plan")
@click.option("--set", "test_set", metavar="NAME", help="Only this set's runs.")
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=30,
    metavar="N",
    help="The newest N on each set; 30 by default.",
)
@options.json_option
@click.pass_obj
def trend(terminal: Terminal, plan: str, test_set: str | None, limit: int, as_json: bool) -> None:
    """Show a plan's completed runs over time."""
    from eval_pipeline.operations.diagnostics import trends
    from eval_pipeline.reports.diagnostics.trends import build_trend_blocks

    with terminal.open_workspace() as workspace:
        terminal.print_result(
            trends.compute_trend(workspace, plan, test_set=test_set, limit=limit), as_json, build_trend_blocks
        )


def _format_cell(value: object) -> str:
    if isinstance(value, float) and abs(value) < 1e6:
        return f"{value:.6g}"
    return truncate_text(
        json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else value, 200
    )


def _build_rows_blocks(table: TypedRows) -> list[Block]:
    rows = [list(map(_format_cell, row)) for row in itertools.islice(table.rows, _MAX_DISPLAYED_ROWS + 1)]
    numeric_columns = [
        name for name, column_type in table.columns.items() if column_type in ("BIGINT", "DOUBLE")
    ]
    blocks: list[Block] = [
        TableBlock(list(table.columns), rows[:_MAX_DISPLAYED_ROWS], figures=numeric_columns)
    ]
    truncation_note = StyledText(
        f"These are the first {_MAX_DISPLAYED_ROWS} rows. --format csv or --json gives them all.", "quiet"
    )
    return blocks + [truncation_note] * (len(rows) > _MAX_DISPLAYED_ROWS)


@click.command()
@click.argument("query")
@click.option(
    "--format", type=click.Choice(["csv", "jsonl", "parquet"]), help="The default is a table to read."
)
@click.option("--output", type=options.PATH_TYPE, help="Write here, not to standard output.")
@options.json_option
@click.pass_obj
def sql(terminal: Terminal, query: str, format: str | None, output: Path | None, as_json: bool) -> None:
    """Query the listed cases and their results with DuckDB.

    The views are runs, checks, results, answers and cases. "DESCRIBE results" lists a view's columns.
    """
    from eval_pipeline.analysis.queries.sql_sandbox import read_query_result
    from eval_pipeline.operations.diagnostics import sql_queries

    with terminal.open_workspace() as workspace, sql_queries.execute_query(workspace, query) as query_result:
        table = read_query_result(query_result)
        if format or output or as_json:
            write_export(
                terminal,
                lambda export_format, stream: write_rows(*table, export_format, stream),
                format,
                output,
                as_json,
            )
        else:
            terminal.print_blocks(_build_rows_blocks(table))


COMMANDS = [diagnose, cutoff, show_side_by_side, trend, report, sql]
