import re
from pathlib import Path

import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.metrics.protocol import MetricError
from tests.metrics.scoring import (
    build_dialogue,
    build_tool_call,
    get_score_value,
    parse_metric_spec,
    resolve_spec,
    score_output,
)

SPEC = {"type": "python", "function": "own_checks:check"}


@pytest.fixture
def module_writer(tmp_path):
    def write_module(source):
        (tmp_path / "own_checks.py").write_text(source, encoding="utf-8")
        return tmp_path

    return write_module


def build_check_source(expression):
    return f"import decimal, numpy, sys\ndef check(output):\n    return {expression}\n"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("True", 1),
        ("0", 0),
        ("0.6, 'why'", 0.6),
        ("None", None),
        ("None, 'why'", None),
        ("numpy.float32(0.5)", 0.5),
        ("numpy.int64(3) > 2", 1),
        ("decimal.Decimal('0.5')", 0.5),
        ("1, '\\ud800'", 1),
    ],
)
def test_supported_return_values_are_converted_to_scores(module_writer, expression, expected):
    result = score_output(SPEC, "x", directory=module_writer(build_check_source(expression)))
    assert result.value == expected
    assert result.reasoning.encode()


@pytest.mark.parametrize(
    "expression",
    ["float('nan')", "float('inf')", "1.01", "-1", "output", "[1]", "1, 2", "int(output)", "sys.exit(0)"],
)
def test_invalid_result_raises_without_output_in_summary(module_writer, expression):
    with pytest.raises(MetricError) as exc_info:
        score_output(SPEC, "held out", directory=module_writer(build_check_source(expression)))
    assert "held out" not in exc_info.value.summary


def test_function_receives_copies_of_declared_parameters(module_writer):
    source = """
async def check(fields, context, tool_calls, conversation, *, label, limit=3):
    assert (fields["Text"], context.pop(), label, limit) == ("q", "c", "l", 3)
    assert conversation[0] == {"role": "user", "content": "q", "tool_calls": []}
    return tool_calls[0]["arguments"]["ids"].pop()
"""
    case = {"fields": {"text": "q"}, "context": ["c"], "tool_calls": [build_tool_call("f", ids=[1])]}
    assert (
        get_score_value(
            SPEC, "x", "l", directory=module_writer(source), conversation=build_dialogue("q"), **case
        )
        == 1
    )
    assert (case["context"], case["tool_calls"]) == (["c"], [build_tool_call("f", ids=[1])])


def test_function_timeout_raises_metric_error(module_writer):
    directory = module_writer("import time\ndef check(output):\n    time.sleep(1)\n")
    with pytest.raises(MetricError, match="took over"):
        score_output(SPEC | {"timeout_s": 0.02}, directory=directory)


@pytest.mark.parametrize(("parameters", "reads"), [("output", False), ("output, label=None", True)])
def test_resolving_spec_infers_reads_label_from_signature(module_writer, parameters, reads):
    directory = module_writer(f"def check({parameters}): ...")
    resolved = resolve_spec(parse_metric_spec(SPEC | {"reads_label": not reads}), directory)
    assert parse_metric_spec(resolved.model_dump()).needs_label is reads
    assert not resolved.is_scored_on_read


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("outptu", "Did you mean 'output'"),
        ("output, expected=None", "Did you mean 'label'"),
        ("output, /", "by name"),
        ("**everything", "names nothing"),
    ],
)
def test_invalid_signature_is_rejected(module_writer, parameters, message):
    with pytest.raises(InputError, match=message):
        resolve_spec(parse_metric_spec(SPEC), module_writer(f"def check({parameters}): ..."))


def test_documented_example_returns_expected_scores(module_writer):
    manual = (Path(__file__).parents[2] / "docs/metrics.md").read_text(encoding="utf-8")
    directory = module_writer(re.search(r"```python[^\n]*\n(.*?)```", manual, re.DOTALL)[1])
    spec = SPEC | {"function": "own_checks:short"}
    assert get_score_value(spec, "Two words", fields={"channel": "sms"}, directory=directory) == 1
    assert get_score_value(spec, "Two words", fields={"channel": "email"}, directory=directory) is None
