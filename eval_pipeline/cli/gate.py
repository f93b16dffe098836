"""`compare`, `gate`, `publish` and `status`."""

from pathlib import Path
from typing import Any, cast, get_args

import click

from eval_pipeline.analysis.gate.moved_cases import TransitionKind
from eval_pipeline.cli import options
from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.errors import InputError
from eval_pipeline.reports.gate.findings import Comparison, NoComparison
from eval_pipeline.store.runs.call_options import GATE_OPTION_SPECS, select_options

_EXIT_NO_EVIDENCE, _EXIT_GATE_FAILED = 3, 4

_output_options = options.combine_options(
    click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request."),
    click.option("--junit", type=options.PATH_TYPE, metavar="FILE", help="Also write JUnit XML here."),
    options.json_option,
)


def _validate_output_options(markdown: bool, junit: Path | None, as_json: bool) -> None:
    if markdown and as_json:
        raise InputError("--markdown and --json both print the result. Keep one.")
    if junit and (junit.is_dir() or not junit.parent.is_dir()):
        raise InputError(f"Cannot write {junit}. Name a file in a folder that exists.")


def _print_comparison(
    terminal: Terminal, result: Comparison | NoComparison, markdown: bool, junit: Path | None, as_json: bool
) -> None:
    from eval_pipeline.reports.formats.markdown import render_markdown
    from eval_pipeline.reports.gate.comparisons import build_comparison_blocks

    if junit:
        from eval_pipeline.reports.formats.junit import render_junit

        with terminal.open_output(junit) as stream:
            stream.write(render_junit(result))
    if markdown:
        terminal.write_bytes(render_markdown(build_comparison_blocks(result)).encode())
    else:
        terminal.print_result(result, as_json, build_comparison_blocks)


@click.command()
@click.argument("a", metavar="RUN_A")
@click.argument("b", metavar="RUN_B")
@click.option("--cases", metavar="CHECK", help="List the cases behind this check's counts.")
@click.option(
    "--moved",
    type=click.Choice(get_args(TransitionKind)),
    default="newly_wrong",
    help="Which cases --cases lists.",
)
@click.option(
    "--limit", type=click.IntRange(1, 10**9), default=50, metavar="N", help="How many cases --cases lists."
)
@click.option("--edge", type=float, help="The leaning edge for this view, from 0.70 to 0.95.")
@click.option("--near-edge/--no-near-edge", default=None, help="Whether flips near a cutoff may be left out.")
@options.original_labels_option
@_output_options
@click.pass_obj
def compare(
    terminal: Terminal,
    /,
    a: str,
    b: str,
    cases: str | None,
    moved: str,
    limit: int,
    markdown: bool,
    junit: Path | None,
    as_json: bool,
    **cli_options: Any,
) -> None:
    """Say whether run B is better or worse than run A, on each check.

    It exits 0 whatever the verdict.
    """
    from eval_pipeline.operations.gate import run_comparison
    from eval_pipeline.reports.gate.comparisons import build_moved_blocks

    _validate_output_options(markdown, junit, as_json)
    with terminal.open_workspace() as workspace:
        if cases:
            moved_cases = run_comparison.compare_cases(
                workspace, a, b, cases, cast("TransitionKind", moved), limit
            )
            terminal.print_result(moved_cases, as_json, build_moved_blocks)
        else:
            result = run_comparison.compare_runs(
                workspace, terminal.create_launcher(workspace), a, b, **cli_options
            )
            _print_comparison(terminal, result, markdown, junit, as_json)


@click.command()
@click.argument("plan")
@click.option("--set", "test_set", metavar="SET", required=True, help="name, name@N or a file.")
@options.gate_options
@options.run_options
@options.queue_option
@_output_options
@click.pass_obj
def gate(
    terminal: Terminal,
    /,
    plan: str,
    test_set: str,
    queue: bool,
    markdown: bool,
    junit: Path | None,
    as_json: bool,
    **cli_options: Any,
) -> int:
    """Make whichever of two runs is missing, compare them, and exit by the gate.

    It exits 0 for Pass, 3 for no evidence, and 4 for Block or Review.
    """
    from eval_pipeline.operations.gate import workflow

    _validate_output_options(markdown, junit, as_json)
    with terminal.open_workspace() as workspace:
        read_options, run_options = (
            options.parse_read_options(cli_options),
            options.parse_run_options(cli_options),
        )
        launcher = terminal.create_launcher(workspace, queue=queue, wait=True)
        gate_options = select_options(GATE_OPTION_SPECS, cli_options)
        result = workflow.gate_plan(
            workspace, launcher, plan, test_set, read_options, run_options, **gate_options
        )
    _print_comparison(terminal, result, markdown, junit, as_json)
    return 0 if result.passes else _EXIT_NO_EVIDENCE if result.gate == "no_evidence" else _EXIT_GATE_FAILED


@click.command()
@click.argument("plan")
@click.option("--first", is_flag=True, help="Needed while no version is live.")
@click.option("--force", is_flag=True, help="Publish although the gate does not pass. Needs --reason.")
@click.option("--reason", default="", metavar="TEXT", help="Kept in the plan's history.")
@options.json_option
@click.pass_obj
def publish(terminal: Terminal, plan: str, first: bool, force: bool, reason: str, as_json: bool) -> int:
    """Make a version live, if the stored evidence allows."""
    from eval_pipeline.operations.gate import publication
    from eval_pipeline.reports.plans import build_publish_blocks

    with terminal.open_workspace() as workspace:
        result = publication.publish_version(workspace, plan, first=first, force=force, reason=reason)
    terminal.print_result(result, as_json, build_publish_blocks)
    return (
        0
        if result.live == result.version
        else _EXIT_NO_EVIDENCE
        if result.gate == "no_evidence"
        else _EXIT_GATE_FAILED
    )


@click.command()
@options.json_option
@click.pass_obj
def status(terminal: Terminal, as_json: bool) -> None:
    """Show what needs attention, and each plan's live version."""
    from eval_pipeline.operations.monitoring import status as operation
    from eval_pipeline.reports.status import build_status_blocks

    with terminal.open_workspace() as workspace:
        terminal.print_result(operation.get_status(workspace), as_json, build_status_blocks)


COMMANDS = [compare, gate, publish, status]
