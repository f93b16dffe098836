import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eval_pipeline.errors import InputError
from eval_pipeline.metrics.protocol import MetricError
from eval_pipeline.plans.metric_specs import MetricSpec
from eval_pipeline.yaml_files import StrictSpec, read_yaml
from tests.metrics.scoring import SPEC_ADAPTER, build_sync_scorer, build_tool_call, parse_metric_spec

MANUAL_PATH = Path(__file__).parents[2] / "docs/metrics.md"
TYPES = list(SPEC_ADAPTER.json_schema()["discriminator"]["mapping"])
REQUIRED_OPTIONS = {
    "latency": {"max_ms": 100},
    "cost": {"max_usd": 0.01},
    "python": {"function": "checks:short"},
    "judge": {"rubric": "Is it polite?"},
    "json_schema": {"schema": {"type": ["object", "null"], "const": None}},
}
ALL_SPECS = [{"type": kind} | REQUIRED_OPTIONS.get(kind, {}) for kind in TYPES]


class Metrics(StrictSpec):
    metrics: dict[str, MetricSpec]


def load_metrics(directory, text):
    (directory / "plan.yaml").write_text(text, encoding="utf-8")
    return read_yaml(directory / "plan.yaml", Metrics).metrics


@pytest.mark.parametrize("raw_spec", ALL_SPECS, ids=TYPES)
def test_spec_round_trips_through_serialization(raw_spec):
    plan = Metrics(metrics={"m": raw_spec})
    assert Metrics.model_validate_json(plan.model_dump_json()) == plan
    assert Metrics.model_validate(plan.model_dump(mode="json", exclude_defaults=True)) == plan


@pytest.mark.parametrize(
    ("raw_spec", "message"),
    [
        ("{type: regex, pattern: '(a'}", "not a regular expression"),
        ("{type: exact_match, extract: '[a'}", "not a regular expression"),
        ("{type: contains, value: [a, '']}", "is empty"),
        ("{type: judge, rubric: ' '}", "is empty"),
        ("{type: json_schema, schema: {type: strnig}}", "not a JSON schema"),
        ("{type: json_schema, schema: {pattern: '(a'}}", "not a JSON schema"),
        ("{type: json_schema, schema: [a]}", "not a JSON schema"),
        ("{type: json_schema, schema: {items: {requried: [a]}}}", "Did you mean 'required'"),
        ("{type: json_schema, schema: {items: {$ref: other.json}}}", "nothing is fetched"),
        ("{type: json_schema, schema: {$ref: '#/$defs/gone'}}", "not in the schema"),
        ("{type: latency, max_ms: 5, per_turn: true}", "Remove 'per_turn'"),
        ("{type: no_breach, extract: x}", "Remove 'extract'"),
        ("{type: exact_mach}", "Did you mean 'exact_match'"),
        ("{type: exact_match, threshold: 2}", "not allowed"),
    ],
)
def test_invalid_spec_is_rejected_with_line_number(tmp_path, raw_spec, message):
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        load_metrics(tmp_path, f"metrics:\n  m: {raw_spec}\n")


def test_yaml_scalars_stay_strings_in_string_fields(tmp_path):
    text = (
        "metrics:\n  a: {type: contains, value: [no, 007]}\n  b: {type: json_schema, schema: {maxItems: 2}}"
    )
    metrics = load_metrics(tmp_path, text)
    assert metrics["a"].value == ("no", "007")
    assert metrics["b"].definition == {"maxItems": 2}


def test_needs_label_and_needs_context_match_metric_type():
    specs = [parse_metric_spec(raw_spec) for raw_spec in ALL_SPECS]
    assert {spec.type for spec in specs if not spec.needs_label} == {
        *("json_schema", "latency", "cost", "python", "no_breach"),
        *("judge", "answer_relevance", "faithfulness", "context_precision"),
    }
    assert {spec.type for spec in specs if spec.needs_context} == {
        *("chunk_recall", "chunk_rank", "faithfulness", "context_precision", "context_recall")
    }
    for kind, key in [("contains", "value"), ("regex", "pattern"), ("forbidden_tools", "tools")]:
        assert not parse_metric_spec({"type": kind, key: "x"}).needs_label


def test_exact_match_imports_no_slow_library():
    code = """
import sys
from pathlib import Path
from eval_pipeline.metrics.building import build_metric
from eval_pipeline.plans.metric_specs.computed import ExactMatchSpec
build_metric(ExactMatchSpec(type="exact_match"), Path())
assert not {"regex", "jsonschema", "numpy", "onnxruntime"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manual_names_every_type_and_key_and_its_examples_are_valid(tmp_path):
    manual = MANUAL_PATH.read_text(encoding="utf-8")
    for raw_spec in ALL_SPECS:
        for name in (raw_spec["type"], *parse_metric_spec(raw_spec).model_dump()):
            assert re.search(rf"`{name}[`:]", manual), name
    for example in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL):
        load_metrics(tmp_path, example)


KEYS = st.sampled_from(["name", "arguments", "function", "$any", "$optional", "a"])
TEXT = st.text('ab 0159.,-/e$[]{}"\\(\n', max_size=12) | st.text(max_size=8)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
SCORED_ON_READ_SPECS = [
    raw_spec
    for raw_spec in ALL_SPECS
    if parse_metric_spec(raw_spec).is_scored_on_read and raw_spec["type"] != "similarity"
]
SCORERS = [
    build_sync_scorer(raw_spec)
    for raw_spec in [*SCORED_ON_READ_SPECS, {"type": "tool_arguments", "label_format": "bfcl"}]
]


def test_any_output_and_label_give_a_score_in_range_or_a_metric_error():
    scored_indexes = set()

    @settings(max_examples=300)
    @given(output=TEXT | JSON, label=JSON.filter(lambda label: label not in (None, "")))
    def check_scorers(output, label):
        for index, score in enumerate(SCORERS):
            try:
                result = score(
                    output,
                    label,
                    tool_calls=[build_tool_call("a", a=1)],
                    context=["a b"],
                    latency_ms=1,
                    cost_usd=0,
                )
            except MetricError:
                continue
            assert result.value is None or 0 <= result.value <= 1
            assert result.reasoning.encode()
            scored_indexes.add(index)

    check_scorers()
    assert scored_indexes == set(range(len(SCORERS)))
