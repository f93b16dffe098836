"""`set …` and `label`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from eval_pipeline.cli import options
from eval_pipeline.cli.confirmation import confirm_and_delete
from eval_pipeline.cli.export import write_export
from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.reports.formats.blocks import Block, StyledText
from eval_pipeline.test_sets.merging import MergeRule

if TYPE_CHECKING:
    from eval_pipeline.reports.test_sets.sets import SetSaveResult


def _build_saved_blocks(save_result: SetSaveResult) -> list[Block]:
    from eval_pipeline.reports.test_sets import sets as reports

    return [StyledText(reports.format_set_saved(save_result))]


@click.group("set")
def set_group() -> None:
    """Import, export and look at test sets."""


@set_group.command("import")
@click.argument("name")
@click.argument("file", type=options.PATH_TYPE)
@options.read_options
@click.option("--replace", is_flag=True, help="Also drop the cases that the file lacks.")
@click.option(
    "--overwrite", is_flag=True, help="Take the file's labels even where that undoes someone's change."
)
@options.json_option
@click.pass_obj
def import_set(
    terminal: Terminal,
    /,
    name: str,
    file: Path,
    replace: bool,
    overwrite: bool,
    as_json: bool,
    **cli_options: Any,
) -> None:
    """Add and update cases by reference, as the set's next revision."""
    from eval_pipeline.operations.test_sets import sets

    with terminal.open_workspace() as workspace:
        save_result = sets.import_set(
            workspace, name, file, options.parse_read_options(cli_options), MergeRule(replace, overwrite)
        )
    terminal.print_result(save_result, as_json, _build_saved_blocks)


@set_group.command("export")
@click.argument("test_set", metavar="SET")
@click.option("--with-holdout", is_flag=True, help="For backups. The set remembers that this was used.")
@options.export_options
@click.pass_obj
def export_set(
    terminal: Terminal,
    test_set: str,
    with_holdout: bool,
    format: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Write the listed cases, in a form that imports back unchanged."""
    from eval_pipeline.operations.test_sets import sets

    with terminal.open_workspace() as workspace:
        revision = sets.ensure_revision_saved(workspace, test_set)
        write_export(
            terminal,
            lambda export_format, stream: sets.export_set(
                workspace, revision, export_format, stream, with_holdout=with_holdout
            ),
            format,
            output,
            as_json,
        )


@set_group.command("list")
@options.json_option
@click.pass_obj
def list_sets(terminal: Terminal, as_json: bool) -> None:
    """List each set's newest revision."""
    from eval_pipeline.operations.test_sets import sets
    from eval_pipeline.reports.test_sets import sets as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(sets.list_sets(workspace), as_json, reports.build_set_list_blocks)


@set_group.command("show")
@click.argument("test_set", metavar="SET")
@click.option(
    "--limit", type=click.IntRange(0, 10**9), default=10, metavar="N", help="How many cases to show."
)
@options.json_option
@click.pass_obj
def show_set(terminal: Terminal, test_set: str, limit: int, as_json: bool) -> None:
    """Show a revision's size, labels and first cases."""
    from eval_pipeline.operations.test_sets import sets
    from eval_pipeline.reports.test_sets import sets as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(sets.show_set(workspace, test_set, limit), as_json, reports.build_set_blocks)


@set_group.command("diff")
@click.argument("a", metavar="SET")
@click.argument("b", metavar="SET")
@click.option(
    "--limit", type=click.IntRange(0, 10**9), default=50, metavar="N", help="How many cases to show."
)
@options.json_option
@click.pass_obj
def diff_sets(terminal: Terminal, a: str, b: str, limit: int, as_json: bool) -> None:
    """Show the cases added, removed and changed between two revisions."""
    from eval_pipeline.operations.test_sets import sets
    from eval_pipeline.reports.test_sets import sets as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(sets.diff_sets(workspace, a, b, limit), as_json, reports.build_set_diff_blocks)


@set_group.command("history")
@click.argument("name")
@click.argument("reference", required=False)
@options.json_option
@click.pass_obj
def show_label_history(terminal: Terminal, name: str, reference: str | None, as_json: bool) -> None:
    """Show who changed which label, when, and from what."""
    from eval_pipeline.operations.test_sets import labels
    from eval_pipeline.reports.test_sets import sets as reports

    with terminal.open_workspace() as workspace:
        terminal.print_result(
            labels.list_label_history(workspace, name, reference), as_json, reports.build_label_history_blocks
        )


@set_group.command("prune")
@click.argument("name")
@options.yes_option
@options.json_option
@click.pass_obj
def prune_old_revisions(terminal: Terminal, name: str, yes: bool, as_json: bool) -> None:
    """Delete all but the newest revision, with their runs."""
    from eval_pipeline.operations import deletion

    confirm_and_delete(terminal, deletion.prune_set, name, yes, as_json)


@set_group.command("delete")
@click.argument("name")
@options.yes_option
@options.json_option
@click.pass_obj
def delete_set(terminal: Terminal, name: str, yes: bool, as_json: bool) -> None:
    """Delete a set, with all its revisions and runs."""
    from eval_pipeline.operations import deletion

    confirm_and_delete(terminal, deletion.delete_set, name, yes, as_json)


@click.command()
@click.argument("name")
@click.argument("reference")
@click.argument("values", metavar="CHECK=VALUE…", nargs=-1, required=True)
@options.json_option
@click.pass_obj
def label(terminal: Terminal, name: str, reference: str, values: tuple[str, ...], as_json: bool) -> None:
    """Fix or confirm a case's labels, as the set's next revision.

    An empty value clears a label.
    """
    from eval_pipeline.operations.test_sets import labels

    with terminal.open_workspace() as workspace:
        save_result = labels.fix_labels(
            workspace, name, reference, options.parse_key_values(values, "CHECK=VALUE")
        )
    terminal.print_result(save_result, as_json, _build_saved_blocks)


COMMANDS = [set_group, label]
