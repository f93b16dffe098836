"""Reads an output as JSON, and scores it field by field."""

import re
from typing import Any

import msgspec

from eval_pipeline.metrics.json_values import JsonComparator, check_choices
from eval_pipeline.metrics.labels import parse_label_json
from eval_pipeline.metrics.protocol import MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer
from eval_pipeline.metrics.text_utils import join_truncated
from eval_pipeline.plans.metric_specs.structured import JsonMatchSpec, JsonMetricSpec

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def parse_json_output(spec: JsonMetricSpec, output: str) -> Any:
    """Return the JSON value of `output`, or a failing MetricResult that says why it has none."""
    if fence_match := _CODE_FENCE.fullmatch(output.strip()):
        if not spec.allow_code_fence:
            return MetricResult(
                0.0, "The output is in a code fence. To accept that, set allow_code_fence: true."
            )
        output = fence_match[1]
    try:
        return msgspec.json.decode(output)
    except (ValueError, RecursionError) as error:
        return MetricResult(0.0, f"The output is not JSON: {str(error).removeprefix('JSON is malformed: ')}.")


@register_scorer(JsonMatchSpec)
def score_json_match(spec: JsonMatchSpec, sample: MetricInput) -> MetricResult:
    expected = parse_label_json(sample.label)
    check_choices(expected)
    actual = parse_json_output(spec, sample.output)
    if isinstance(actual, MetricResult):
        return actual
    is_object_list = (
        isinstance(expected, list) and expected and all(isinstance(item, dict) for item in expected)
    )
    answers = expected if is_object_list and not spec.whole_list else [expected]
    if answers is expected and isinstance(actual, list):
        return MetricResult(0.0, "The output is a list. If the label is that one list, set whole_list: true.")
    comparator = JsonComparator(spec.ignore_case, spec.allow_extra)
    return MetricResult(
        *max(_score_fields(list(comparator.compare_fields(answer, actual))) for answer in answers)
    )


def _score_fields(fields: list[str]) -> tuple[float, str]:
    if not (problems := list(filter(None, fields))):
        return 1.0, "Every field matches."
    matched = len(fields) - len(problems)
    return matched / len(
        fields
    ), f"{matched} of {len(fields)} fields match: {join_truncated(problems, '; ')}."
