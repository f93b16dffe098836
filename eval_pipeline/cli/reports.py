"""`report`."""

import itertools
from contextlib import nullcontext
from pathlib import Path

import click

from eval_pipeline.cli import options
from eval_pipeline.cli.rendering import replace_control_chars
from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.errors import InputError
from eval_pipeline.store.files import get_author


@click.command()
@click.argument("run")
@click.option("--against", metavar="RUN", help="Report the comparison with this baseline.")
@click.option("--holdout", is_flag=True, help="The holdout's own report, of counts and rates.")
@click.option("--summary", is_flag=True, help="Have evalpipe.yaml's summary_model write a summary.")
@click.option("--markdown", is_flag=True, help="Markdown, not HTML. An --output that ends in .md implies it.")
@click.option("--output", type=options.PATH_TYPE, help="Write here, not to standard output.")
@click.option("--list", "listing", is_flag=True, help="List the reports that the run keeps.")
@click.option("--number", type=int, metavar="N", help="Give this kept report again, as it was made.")
@click.option("--edit-summary", metavar="TEXT", help="With --number: replace its summary; '' removes it.")
@options.json_option
@click.pass_obj
def report(
    terminal: Terminal,
    run: str,
    against: str | None,
    holdout: bool,
    summary: bool,
    markdown: bool,
    output: Path | None,
    listing: bool,
    number: int | None,
    edit_summary: str | None,
    as_json: bool,
) -> None:
    """Make one self-contained HTML file, which the run also keeps.

    At a terminal, without --output, it is written to RUN.html or the next free name.
    """
    from eval_pipeline.operations.diagnostics import reports
    from eval_pipeline.reports.diagnostics.documents import (
        build_report_list_blocks,
        report_html,
        report_markdown,
    )

    if (listing or number is not None) and (against or holdout or summary):
        raise InputError(
            "--against, --holdout and --summary make a new report. Drop them, or --list and --number."
        )
    if edit_summary is not None and number is None:
        raise InputError("--edit-summary changes a kept report. Say which with --number N.")
    suffix = output.suffix.lower() if output else ""
    if suffix == ".pdf":
        raise InputError("For a PDF, write the report as .html and print that from a browser.")
    render = report_markdown if markdown or suffix == ".md" else report_html
    with terminal.open_workspace() as workspace:
        if listing:
            return terminal.print_result(
                [stored.info for stored in reports.list_reports(workspace, run)],
                as_json,
                build_report_list_blocks,
            )
        if not (output or as_json or markdown) and terminal.stream.isatty():
            output = _find_unused_path(workspace.get_run(run).id)
        # Open the output first, so that an invalid path fails before a model is called.
        with nullcontext() if as_json and not output else terminal.open_output(output) as stream:
            if number is None:
                launcher = terminal.create_launcher(workspace) if against else None
                stored_report = reports.generate_report(
                    workspace, run, against=against, holdout=holdout, summarise=summary, launcher=launcher
                )
            elif edit_summary is None:
                stored_report = reports.read_report(workspace, run, number)
            else:
                stored_report = reports.edit_summary(workspace, run, number, edit_summary, get_author())
            if stream:
                stream.write(replace_control_chars(render(stored_report)).encode())
    if as_json:
        terminal.print_result(stored_report.info, True, lambda _: [])
    return None


def _find_unused_path(stem: str) -> Path:
    candidate_paths = (Path(f"{stem}{f'-{number}' * (number > 1)}.html") for number in itertools.count(1))
    return next(path for path in candidate_paths if not path.exists())
