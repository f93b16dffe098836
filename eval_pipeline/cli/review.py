"""Commands to review labels, judges and the size of a set."""

from pathlib import Path

import click

from eval_pipeline.cli import options
from eval_pipeline.cli.export import write_export
from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.errors import InputError
from eval_pipeline.statistics.agreement import DEFAULT_MARK_SAMPLE_SIZE
from eval_pipeline.test_sets.writing import write_rows

_DEFAULT_SUSPECT_LIMIT = 20

_judged_metric_option = click.option(
    "--check", metavar="METRIC", help="The judged metric, if the run has several."
)


@click.command("suspects")
@click.argument("name")
@click.option("--check", help="Only this check's labels.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"The default is {_DEFAULT_SUSPECT_LIMIT}, or all with --json.",
)
@options.json_option
@click.pass_obj
def list_suspects(terminal: Terminal, name: str, check: str | None, limit: int | None, as_json: bool) -> None:
    """List the labels that are probably wrong, most suspect first. No model is called."""
    from eval_pipeline.operations.test_sets import suspects
    from eval_pipeline.reports.test_sets.suspects import build_suspects_blocks

    with terminal.open_workspace() as workspace:
        result = suspects.find_suspects(
            workspace, name, check=check, limit=limit if as_json else limit or _DEFAULT_SUSPECT_LIMIT
        )
    terminal.print_result(result.suspects, as_json, lambda _: build_suspects_blocks(result))
    for note in result.notes:
        terminal.print_message(note)


@click.command()
@click.argument("name")
@click.argument("reference")
@click.argument("check")
@options.json_option
@click.pass_obj
def keep(terminal: Terminal, name: str, reference: str, check: str, as_json: bool) -> None:
    """Confirm a suspect label as right, so that it does not come back."""
    from eval_pipeline.operations.test_sets import suspects
    from eval_pipeline.reports.test_sets.suspects import build_label_kept_blocks

    with terminal.open_workspace() as workspace:
        terminal.print_result(
            suspects.confirm_label(workspace, name, reference, check), as_json, build_label_kept_blocks
        )


@click.group()
def judge() -> None:
    """Check a judge against people's marks: sample, mark, show."""


@judge.command()
@click.argument("run")
@_judged_metric_option
@click.option(
    "--size",
    type=click.IntRange(1, 10**9),
    default=DEFAULT_MARK_SAMPLE_SIZE,
    metavar="N",
    help=f"How many rows. The default is {DEFAULT_MARK_SAMPLE_SIZE}.",
)
@options.export_options
@click.pass_obj
def sample(
    terminal: Terminal,
    run: str,
    check: str | None,
    size: int,
    format: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Draw unmarked rows at random, without the judge's verdicts."""
    from eval_pipeline.operations.diagnostics import judges

    if output and output.is_file() and output.stat().st_size:
        raise InputError(f"{output} exists, and may hold someone's marks. Name another file, or delete it.")
    with terminal.open_workspace() as workspace:
        sampled_rows = judges.draw_sample(workspace, run, check, size)
    write_export(
        terminal,
        lambda export_format, stream: write_rows(*sampled_rows, export_format, stream),
        format,
        output,
        as_json,
    )
    if sampled_rows.rows:
        terminal.print_message(
            "From the top down, put pass or fail in the column `mark`. "
            f"Then: evalpipe judge mark {run} {output or 'FILE'}"
        )


@judge.command()
@click.argument("run")
@click.argument("file", type=options.PATH_TYPE)
@_judged_metric_option
@options.json_option
@click.pass_obj
def mark(terminal: Terminal, run: str, file: Path, check: str | None, as_json: bool) -> None:
    """Save the marks in a file with the columns `reference` and `mark` (pass, fail or skip)."""
    from eval_pipeline.operations.diagnostics import judges
    from eval_pipeline.reports.diagnostics.judges import build_marks_blocks

    with terminal.open_workspace() as workspace:
        terminal.print_result(judges.import_marks(workspace, run, file, check), as_json, build_marks_blocks)


@judge.command()
@click.argument("run")
@_judged_metric_option
@options.json_option
@click.pass_obj
def show(terminal: Terminal, run: str, check: str | None, as_json: bool) -> None:
    """Show how the judge agrees with the marks, and the pass rate corrected for its errors."""
    from eval_pipeline.operations.diagnostics import judges
    from eval_pipeline.reports.diagnostics.judges import build_judge_check_blocks

    with terminal.open_workspace() as workspace:
        terminal.print_result(judges.check_judge(workspace, run, check), as_json, build_judge_check_blocks)


@click.command()
@click.argument("name", metavar="SET")
@click.option("--change", type=float, metavar="FRACTION", help="The change to catch: 0.02 is 2 points.")
@click.option(
    "--between", nargs=2, metavar="RUN_A RUN_B", help="Take the flip rate from these, not the newest."
)
@click.option(
    "--flip-rate", type=float, metavar="FRACTION", help="Assume that this share of the cases flips."
)
@options.json_option
@click.pass_obj
def size(
    terminal: Terminal,
    name: str,
    change: float | None,
    between: tuple[str, str] | None,
    flip_rate: float | None,
    as_json: bool,
) -> None:
    """How many cases do I need? Show the smallest change that a set catches four times in five."""
    from eval_pipeline.operations.test_sets import sample_size
    from eval_pipeline.reports.test_sets.sizes import build_sample_size_blocks

    with terminal.open_workspace() as workspace:
        analysis = sample_size.estimate_set_size(
            workspace, name, change=change, flip_rate=flip_rate, between=between
        )
    terminal.print_result(analysis, as_json, build_sample_size_blocks)


COMMANDS = [list_suspects, keep, judge, size]
