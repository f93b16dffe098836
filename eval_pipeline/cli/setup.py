"""`demo`, `init`, `serve` and `worker`."""

import os
import shlex
from pathlib import Path

import click

from eval_pipeline.cli import options
from eval_pipeline.cli.terminal import Terminal
from eval_pipeline.reports.formats.blocks import Block, CodeBlock, HeadingBlock, StyledText
from eval_pipeline.reports.formats.formatting import join_with_and
from eval_pipeline.reports.gate.comparisons import build_comparison_blocks

_PORT_TYPE = click.IntRange(0, 65535)


def _build_next_commands_blocks(steps: dict[str, str]) -> list[Block]:
    # Under `uv run`, the command is on PATH only for that invocation.
    prefix = "uv run evalpipe" if os.environ.get("UV_RUN_RECURSION_DEPTH") else "evalpipe"
    return [
        HeadingBlock("Next"),
        *(
            block
            for description, step in steps.items()
            for block in (StyledText(description), CodeBlock(f"  {prefix} {step}"))
        ),
    ]


@click.command()
@options.json_option
@click.pass_obj
def demo(terminal: Terminal, as_json: bool) -> None:
    """Compare two versions of a support-ticket plan. It needs no key."""
    from eval_pipeline.operations import samples

    with terminal.open_workspace() as workspace:
        result = samples.run_demo(workspace, terminal.create_launcher(workspace))
    baseline, candidate = (f"support@{run.version}" for run in (result.run_a, result.run_b))
    steps = {
        "See what changed in the plan:": f"plan diff {baseline} {candidate}",
        "Read the tickets that the new version gets newly wrong:": (
            f"compare {baseline} {candidate} --cases team"
        ),
        "Try a ticket of your own:": 'try support "I was charged twice this month"',
        "Read the cases and fix labels in a browser:": "serve",
        "Start on your own plan and cases:": "init my-eval",
    }
    terminal.print_result(
        result,
        as_json,
        lambda comparison: [*build_comparison_blocks(comparison), *_build_next_commands_blocks(steps)],
    )


@click.command()
@click.argument("directory", metavar="[DIR]", type=options.PATH_TYPE, default=".")
@click.option(
    "--sample",
    type=click.Choice(["starter", "red_team"]),
    default="starter",
    help="A plan that routes tickets (the default), or one that probes a chatbot for breaches.",
)
@options.json_option
@click.pass_obj
def init(terminal: Terminal, directory: Path, sample: str, as_json: bool) -> None:
    """Write a starter plan and test set."""
    from eval_pipeline.operations import samples
    from eval_pipeline.store.home import translate_storage_errors

    with translate_storage_errors():
        paths = samples.init_project(directory, sample)
    plan = next(path for path in paths if path.suffix == ".yaml")
    cases = next(path for path in paths if path.suffix in (".csv", ".jsonl"))
    steps = _build_next_commands_blocks(
        {"Run the plan on the cases:": shlex.join(["run", str(plan), str(cases)])}
    )
    filenames = [str(path) for path in paths]
    terminal.print_result(
        {"files": filenames}, as_json, lambda _: [StyledText(f"Wrote {join_with_and(filenames)}."), *steps]
    )


@click.command()
@click.option(
    "--port", type=_PORT_TYPE, default=8400, metavar="N", help="The review app's. The default is 8400."
)
@click.option("--dagster-port", type=_PORT_TYPE, default=3000, metavar="N", help="The default is 3000.")
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="NAME",
    help="Where the review app listens. The default is loopback.",
)
@click.option("--no-dagster", is_flag=True, help="The review app alone, where a daemon runs elsewhere.")
@click.pass_obj
def serve(terminal: Terminal, port: int, dagster_port: int, host: str, no_dagster: bool) -> None:
    """Start the review app, the Dagster UI and the daemon, until Ctrl-C. A port of 0 takes a free one."""
    from eval_pipeline import server

    def print_line(line: str) -> None:
        terminal.write_bytes(f"{line}\n".encode())

    with terminal.open_workspace() as workspace:
        server.serve_app(workspace, host, port, None if no_dagster else dagster_port, print_line)


@click.command()
@click.option(
    "--processes",
    type=click.IntRange(min=1),
    metavar="N",
    help="Batches at a time. The default is the number of cores.",
)
@click.pass_obj
def worker(terminal: Terminal, processes: int | None) -> None:
    """Start a Celery worker that does the batches of runs, until Ctrl-C. It needs the `celery` setting."""
    from eval_pipeline.worker import run_worker

    with terminal.open_workspace() as workspace:
        run_worker(workspace, processes or os.cpu_count() or 1)


COMMANDS = [demo, init, serve, worker]
