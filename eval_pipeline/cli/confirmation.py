"""Confirmation prompt and result message for deletions."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.errors import InputError
from eval_pipeline.reports.formats.blocks import StyledText

if TYPE_CHECKING:
    from eval_pipeline.reports.test_sets.sets import DeletionResult


def confirm_and_delete(
    terminal: Terminal, operation: Callable[..., DeletionResult], argument: str, yes: bool, as_json: bool
) -> None:
    from eval_pipeline.reports.test_sets.sets import format_deletion

    def confirm_deletion(deletion: DeletionResult) -> bool:
        terminal.print_message(f"This deletes {format_deletion(deletion)}, for good.")
        if not yes:
            print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise InputError("Nothing was deleted. Answer y, or add --yes.")
        return True

    with terminal.open_workspace() as workspace:
        result = operation(workspace, terminal.create_launcher(workspace), argument, confirm_deletion)
    message = f"Deleted {format_deletion(result)}." if result.deleted else "There is nothing to delete."
    terminal.print_result(result, as_json, lambda _: [StyledText(message)])
