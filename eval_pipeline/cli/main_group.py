"""The root command group, and the mapping from exceptions to exit codes."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

import click

from eval_pipeline.cli import diagnostics, gate, plans, review, runs, sets, setup
from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.errors import EvalpipeError

EXIT_INTERRUPTED = 130


class _RootCommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Click would turn it into exit 1.
            return _handle_broken_pipe()


@click.group(
    cls=_RootCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="eval-pipeline", prog_name="evalpipe")
def evalpipe() -> None:
    """Is the new model or prompt better or worse, on which question, and is that real or noise?

    Start with `evalpipe demo`. Data lives in EVALPIPE_HOME, by default ./.evalpipe.
    """


for module in (setup, sets, plans, runs, gate, diagnostics, review):
    for command in module.COMMANDS:
        evalpipe.add_command(command)


def run_command(arguments: Sequence[str]) -> int:
    terminal = Terminal(sys.stdout)
    # A shell starts a background command with Ctrl-C ignored, and CI stops a job with SIGTERM.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        exit_code = evalpipe.main(list(arguments), "evalpipe", standalone_mode=False, obj=terminal)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return 2
    except EvalpipeError as error:
        terminal.print_message(f"Error: {error}")
        return error.exit_code
    except click.Abort, KeyboardInterrupt:
        terminal.print_message("Interrupted. What was stored is kept.")
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return _handle_broken_pipe()
    return exit_code if isinstance(exit_code, int) else 0


def _handle_broken_pipe() -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return 128 + signal.SIGPIPE
