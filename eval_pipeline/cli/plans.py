"""`plan …` and `try`."""

from pathlib import Path
from typing import Any

import click

from eval_pipeline.cli import options
from eval_pipeline.cli.terminal import Terminal


@click.group("plan")
def plan_group() -> None:
    """Save and look at plans."""


@plan_group.command("save")
@click.argument("file", type=options.PATH_TYPE)
@options.json_option
@click.pass_obj
def save_plan_file(terminal: Terminal, file: Path, as_json: bool) -> None:
    """Save a plan's file as its next version, unless nothing changed."""
    from eval_pipeline.operations import plans
    from eval_pipeline.reports import plans as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(plans.save_plan(workspace, file), as_json, reports.build_plan_saved_blocks)


@plan_group.command("list")
@options.json_option
@click.pass_obj
def list_plans(terminal: Terminal, as_json: bool) -> None:
    """List each plan with its newest and its live version."""
    from eval_pipeline.operations import plans
    from eval_pipeline.reports import plans as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(plans.list_plans(workspace), as_json, reports.build_plan_list_blocks)


@plan_group.command("show")
@click.argument("plan")
@options.json_option
@click.pass_obj
def show_plan_version(terminal: Terminal, plan: str, as_json: bool) -> None:
    """Show a version. NAME@live shows the live one."""
    from eval_pipeline.operations import plans
    from eval_pipeline.reports import plans as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(plans.show_plan(workspace, plan), as_json, reports.build_plan_blocks)


@plan_group.command("diff")
@click.argument("a", metavar="PLAN")
@click.argument("b", metavar="PLAN")
@options.json_option
@click.pass_obj
def show_plan_diff(terminal: Terminal, a: str, b: str, as_json: bool) -> None:
    """Show what differs between two versions."""
    from eval_pipeline.operations import plans
    from eval_pipeline.reports import plans as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(plans.diff_plans(workspace, a, b), as_json, reports.build_plan_diff_blocks)


@plan_group.command("history")
@click.argument("name")
@options.json_option
@click.pass_obj
def show_publish_history(terminal: Terminal, name: str, as_json: bool) -> None:
    """Show each publish, with its evidence."""
    from eval_pipeline.operations import plans
    from eval_pipeline.reports import plans as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(
            plans.list_publish_history(workspace, name), as_json, reports.build_publish_history_blocks
        )


@click.command("try")
@click.argument("plan")
@click.argument("text", required=False)
@click.option("--field", "fields", metavar="NAME=TEXT", multiple=True, help="A further field of the case.")
@click.option("--file", type=options.PATH_TYPE, help="Try every case of this file.")
@click.option(
    "--add-to", metavar="NAME", help="Save the texts in this set, with the answers as unconfirmed labels."
)
@options.read_options
@options.call_options
@options.json_option
@click.pass_obj
def try_plan(
    terminal: Terminal,
    /,
    plan: str,
    text: str | None,
    fields: tuple[str, ...],
    file: Path | None,
    add_to: str | None,
    as_json: bool,
    **cli_options: Any,
) -> int:
    """Answer a text or a file, without making a run."""
    from eval_pipeline.operations import trials
    from eval_pipeline.reports.tries import build_trial_blocks

    with terminal.open_workspace() as workspace:
        trial_summary = trials.try_plan(
            workspace,
            plan,
            text=text,
            fields=options.parse_key_values(fields, "NAME=TEXT"),
            file=file,
            reading=options.parse_read_options(cli_options),
            add_to=add_to,
            calls=options.parse_call_options(cli_options),
        )
    terminal.print_result(trial_summary, as_json, build_trial_blocks)
    return 0 if trial_summary.went_well else 3


COMMANDS = [plan_group, try_plan]
