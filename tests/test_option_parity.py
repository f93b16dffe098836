"""The CLI, the Python API and Dagster's config offer the same options, with the same defaults and bounds."""

import dataclasses
import inspect
import math
from typing import get_type_hints

import click
import msgspec
import pydantic
import pytest

import eval_pipeline as ep
from eval_pipeline.cli import gate, options, runs
from eval_pipeline.errors import InputError
from eval_pipeline.jobs.request_jobs import GateConfig, RunConfig
from eval_pipeline.operations.gate import workflow
from eval_pipeline.store.runs.call_options import CALL_OPTION_SPECS, GATE_OPTION_SPECS, RUN_OPTION_SPECS

RUN_SPECS = (*CALL_OPTION_SPECS, *RUN_OPTION_SPECS)
RUN_DEFAULTS = {spec.name: spec.default for spec in RUN_SPECS}
GATE_DEFAULTS = {spec.name: spec.default for spec in GATE_OPTION_SPECS}
# Inputs, file parsing, output formats and queueing are not run options.
OTHER_CLI_PARAMETERS = {
    "plan",
    "test_set",
    "reference",
    "expected",
    "columns",
    "encoding",
    "queue",
    "as_json",
    "markdown",
    "junit",
}


def list_boundary_cases():
    for spec in RUN_SPECS:
        if spec.value_type is int:
            valid, invalid = [spec.minimum], [spec.minimum - 1, spec.minimum + 0.5]
        elif spec.value_type is float:
            valid, invalid = [spec.minimum + 0.5], [spec.minimum, math.inf, math.nan]
        else:
            continue
        yield from ((spec.name, value, True) for value in (*valid, spec.upper_bound))
        yield from ((spec.name, value, False) for value in (*invalid, spec.upper_bound + 1))


def parse_arguments(command, *arguments):
    values = command.make_context(command.name, list(arguments)).params
    return {name: value for name, value in values.items() if name not in OTHER_CLI_PARAMETERS}


def build_from_cli(name, value):
    return options.parse_run_options(
        parse_arguments(runs.run, "p", "s", f"--{name.replace('_', '-')}={value}")
    )


def build_from_python(name, value):
    if name in ep.CallOptions.__struct_fields__:
        return ep.RunOptions(ep.CallOptions(**{name: value}))
    return ep.RunOptions(**{name: value})


def test_cli_offers_every_option():
    assert parse_arguments(runs.run, "p", "s") == RUN_DEFAULTS
    assert parse_arguments(gate.gate, "p", "--set", "s") == RUN_DEFAULTS | GATE_DEFAULTS


def test_python_offers_every_run_option():
    defaults = dataclasses.asdict(ep.RunOptions())
    # Only the gate sets these.
    del defaults["early_against"], defaults["drift_against"]
    assert msgspec.structs.asdict(defaults.pop("calls")) | defaults == RUN_DEFAULTS
    annotations = get_type_hints(ep.CallOptions) | get_type_hints(ep.RunOptions)
    for spec in RUN_SPECS:
        assert annotations[spec.name] == (spec.value_type | None if spec.default is None else spec.value_type)


@pytest.mark.parametrize("function", [ep.gate, workflow.gate_plan])
def test_python_offers_every_gate_option(function):
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and name != "reading"
    }
    assert defaults == GATE_DEFAULTS


def test_dagster_offers_every_option():
    inputs = {"plan": "p", "set": "s"}
    assert RunConfig(**inputs).model_dump() == inputs | RUN_DEFAULTS
    assert GateConfig(**inputs).model_dump() == inputs | RUN_DEFAULTS | GATE_DEFAULTS | {"publish": False}
    schema = GateConfig.to_config_schema().as_field().config_type.fields
    assert set(schema) == {*inputs, *RUN_DEFAULTS, *GATE_DEFAULTS, "publish"}


@pytest.mark.parametrize(("name", "value", "is_valid"), list(list_boundary_cases()))
def test_interfaces_share_bounds(name, value, is_valid):
    values = {"plan": "p", "set": "s", name: value}
    if is_valid:
        expected = build_from_python(name, value)
        assert build_from_cli(name, value) == expected
        assert RunConfig(**values).build_run_options() == GateConfig(**values).build_run_options() == expected
        return
    with pytest.raises(InputError, match=name):
        build_from_python(name, value)
    with pytest.raises((click.BadParameter, InputError)):
        build_from_cli(name, value)
    for config_class in (RunConfig, GateConfig):
        with pytest.raises(pydantic.ValidationError, match=name):
            config_class(**values)
