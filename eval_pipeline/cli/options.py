"""Options that several commands share."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from eval_pipeline.errors import InputError
from eval_pipeline.store.runs.call_options import (
    CALL_OPTION_SPECS,
    GATE_OPTION_SPECS,
    RUN_OPTION_SPECS,
    CallOptions,
    OptionSpec,
    select_options,
)

if TYPE_CHECKING:
    from eval_pipeline.operations.runs.run_options import RunOptions
    from eval_pipeline.test_sets.reading import ReadOptions
    from eval_pipeline.test_sets.writing import ExportFormat


PATH_TYPE = click.Path(path_type=Path)
_EXPORT_FORMATS = ("csv", "jsonl", "parquet")


class _FiniteFloatRange(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not a number.", param, ctx)


def _build_option[F: Callable[..., Any]](spec: OptionSpec) -> Callable[[F], F]:
    flag = f"--{spec.name.replace('_', '-')}"
    if spec.value_type is bool:
        return click.option(flag, is_flag=True, default=spec.default, help=spec.help)
    value_types: dict[type, Any] = {
        int: click.IntRange(spec.minimum, spec.maximum),
        float: _FiniteFloatRange(spec.minimum, spec.maximum, min_open=True),
        str: click.STRING,
    }
    return click.option(
        flag, type=value_types[spec.value_type], default=spec.default, metavar=spec.metavar, help=spec.help
    )


def combine_options[F: Callable[..., Any]](*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply_options(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return apply_options


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")
yes_option = click.option("--yes", is_flag=True, help="Do not ask first.")
queue_option = click.option("--queue", is_flag=True, help="Leave the run to the daemon.")
original_labels_option = click.option(
    "--original-labels", is_flag=True, help="Score with the labels that it ran with."
)
export_options = combine_options(
    click.option(
        "--format", type=click.Choice(_EXPORT_FORMATS), help="The default follows --output, or is csv."
    ),
    click.option("--output", type=PATH_TYPE, help="Write here, not to standard output."),
    json_option,
)
read_options = combine_options(
    click.option("--reference", metavar="COLUMN", help="The file's column of unique references."),
    click.option(
        "--expected", metavar="CHECK=COLUMN", multiple=True, help="The file's column of labels for a check."
    ),
    click.option("--columns", metavar="A,B,…", help="The column names of a file without a header."),
    click.option("--encoding", default="utf-8", help="The file's encoding, if not UTF-8."),
)
call_options = combine_options(*map(_build_option, CALL_OPTION_SPECS))
run_options = combine_options(call_options, *map(_build_option, RUN_OPTION_SPECS), read_options)
gate_options = combine_options(*map(_build_option, GATE_OPTION_SPECS))


def parse_key_values(entries: Sequence[str], expected_form: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for entry in entries:
        name, separator, value = entry.partition("=")
        if not separator or not name.strip():
            raise InputError(f"{entry!r} is not of the form {expected_form}.")
        if name.strip().lower() in values:
            raise InputError(f"{name!r} is given twice. Keep one.")
        values[name.strip().lower()] = value
    return values


def parse_read_options(cli_options: dict[str, Any]) -> ReadOptions:
    from eval_pipeline.test_sets.reading import ReadOptions

    expected = parse_key_values(
        [entry if "=" in entry else f"*={entry}" for entry in cli_options["expected"]], "CHECK=COLUMN"
    )
    columns = cli_options["columns"].split(",") if cli_options["columns"] else None
    return ReadOptions(cli_options["reference"], expected, columns, cli_options["encoding"])


def parse_call_options(cli_options: dict[str, Any]) -> CallOptions:
    return CallOptions(**select_options(CALL_OPTION_SPECS, cli_options))


def parse_run_options(cli_options: dict[str, Any]) -> RunOptions:
    from eval_pipeline.operations.runs.run_options import build_run_options

    return build_run_options(cli_options)


def resolve_export_format(format: str | None, output: Path | None) -> ExportFormat:
    suffix = output.suffix.lower().lstrip(".") if output else ""
    if not format and suffix in ("xlsx", "tsv", "json"):
        raise InputError(
            f"Cannot write .{suffix}. End the name in .csv, .jsonl or .parquet; for a JSON list, add --json."
        )
    return cast("ExportFormat", format or (suffix if suffix in _EXPORT_FORMATS else "csv"))
