"""Commands to start, resume and inspect runs."""

from pathlib import Path
from typing import Any

import click

from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.cli import options
from eval_pipeline.cli.confirmation import confirm_and_delete
from eval_pipeline.cli.export import write_export
from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.store.files import get_author
from eval_pipeline.test_sets.writing import write_rows


def _print_run_result(terminal: Terminal, summary: RunSummary, as_json: bool, queued: bool) -> int:
    from eval_pipeline.reports.runs.summary import build_run_blocks

    terminal.print_result(summary, as_json, lambda result: build_run_blocks(result, options=False))
    return 0 if queued or summary.is_evidence else 3


@click.command()
@click.argument("plan")
@click.argument("test_set", metavar="SET")
@options.run_options
@options.queue_option
@options.json_option
@click.pass_obj
def run(
    terminal: Terminal, /, plan: str, test_set: str, queue: bool, as_json: bool, **cli_options: Any
) -> int:
    """Run a version over a set, as a Dagster job.

    PLAN is name, name@N, name@live or a YAML file. SET is name, name@N or a file. Ctrl-C keeps what was
    answered.
    """
    from eval_pipeline.operations.runs.lifecycle import run_plan

    with terminal.open_workspace() as workspace:
        launcher = terminal.create_launcher(workspace, queue=queue)
        summary = run_plan(
            workspace,
            launcher,
            plan,
            test_set,
            options.parse_read_options(cli_options),
            options.parse_run_options(cli_options),
        )
    return _print_run_result(terminal, summary, as_json, queue)


@click.command()
@click.argument("run", required=False)
@options.call_options
@options.queue_option
@options.json_option
@click.pass_obj
def resume(terminal: Terminal, /, run: str | None, queue: bool, as_json: bool, **cli_options: Any) -> int:
    """Ask a run's cases that failed or were not run.

    The default is the newest run with cases left.
    """
    from eval_pipeline.operations.runs.lifecycle import resume_run

    with terminal.open_workspace() as workspace:
        summary = resume_run(
            workspace,
            terminal.create_launcher(workspace, queue=queue),
            run,
            options.parse_call_options(cli_options),
        )
    return _print_run_result(terminal, summary, as_json, queue)


@click.command()
@click.argument("run")
@options.json_option
@click.pass_obj
def cancel(terminal: Terminal, run: str, as_json: bool) -> None:
    """Stop a run, keeping what was answered."""
    from eval_pipeline.operations.runs.lifecycle import cancel_run

    with terminal.open_workspace() as workspace:
        _print_run_result(terminal, cancel_run(workspace, run, get_author()), as_json, False)


@click.command("runs")
@click.option("--plan", metavar="NAME", help="Only this plan's.")
@click.option("--set", "test_set", metavar="NAME", help="Only this set's.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N.")
@options.json_option
@click.pass_obj
def list_runs(
    terminal: Terminal, plan: str | None, test_set: str | None, limit: int | None, as_json: bool
) -> None:
    """List runs, newest first."""
    from eval_pipeline.operations.runs import queries
    from eval_pipeline.reports.runs.summary import build_run_list_blocks

    with terminal.open_workspace() as workspace:
        terminal.print_result(
            queries.list_runs(workspace, plan=plan, test_set=test_set, limit=limit),
            as_json,
            build_run_list_blocks,
        )


@click.command()
@click.argument("run")
@click.option("--all-options", is_flag=True, help="Show every option of a question that has many.")
@options.original_labels_option
@options.json_option
@click.pass_obj
def show(terminal: Terminal, run: str, all_options: bool, original_labels: bool, as_json: bool) -> None:
    """Show a run's figures.

    RUN is a run's id, `latest`, or a version such as support@2 for its newest run.
    """
    from eval_pipeline.operations.runs import queries
    from eval_pipeline.reports.runs.summary import build_run_blocks

    with terminal.open_workspace() as workspace:
        summary = queries.show_run(workspace, run, original_labels=original_labels)
    terminal.print_result(summary, as_json, lambda result: build_run_blocks(result, every_option=all_options))


@click.command("export")
@click.argument("run")
@click.option("--misses", is_flag=True, help="Only the wrong ones.")
@click.option("--evaluation", is_flag=True, help="The figures of each check, not the cases.")
@click.option(
    "--full",
    is_flag=True,
    help="Also what was sent and received, tokens, tool calls and the judge's exchange.",
)
@options.original_labels_option
@options.export_options
@click.pass_obj
def export_run(
    terminal: Terminal,
    /,
    run: str,
    format: str | None,
    output: Path | None,
    as_json: bool,
    **cli_options: bool,
) -> None:
    """Write one row for each listed case and check."""
    from eval_pipeline.operations.runs import queries

    with terminal.open_workspace() as workspace, queries.export_run(workspace, run, **cli_options) as table:
        write_export(
            terminal,
            lambda export_format, stream: write_rows(table.columns, table.rows, export_format, stream),
            format,
            output,
            as_json,
        )


@click.command("delete")
@click.argument("run")
@options.yes_option
@options.json_option
@click.pass_obj
def delete_run(terminal: Terminal, run: str, yes: bool, as_json: bool) -> None:
    """Delete a run, with its comparisons."""
    from eval_pipeline.operations import deletion

    confirm_and_delete(terminal, deletion.delete_run, run, yes, as_json)


@click.command()
@options.json_option
@click.pass_obj
def doctor(terminal: Terminal, as_json: bool) -> int:
    """Check the store against its checksums, and name any damaged file."""
    from eval_pipeline.reports.integrity import build_integrity_blocks
    from eval_pipeline.store.integrity import check_store

    with terminal.open_workspace() as workspace:
        integrity_report = check_store(workspace.store)
    terminal.print_result(integrity_report, as_json, build_integrity_blocks)
    return 3 if integrity_report.damaged else 0


COMMANDS = [run, resume, cancel, list_runs, show, export_run, delete_run, doctor]
