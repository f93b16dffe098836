import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.metrics.protocol import MetricError
from tests.metrics.scoring import get_score_value, parse_metric_spec, resolve_spec, score_output

ORDER_SCHEMA = {
    "type": "object",
    "properties": {"id": {"$ref": "#/$defs/id"}, "day": {"format": "date"}},
    "patternProperties": {"^x-": {"type": "integer"}},
    "additionalProperties": False,
    "required": ["id"],
    "$defs": {"id": {"type": "string", "pattern": "^T-"}},
}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ({"id": "T-1", "day": "2024-02-29", "x-n": 1}, 1),
        ({"id": "U-1"}, 0),
        ({"id": "T-1", "day": "2023-02-29"}, 0),
        ({"id": "T-1", "x-n": "1"}, 0),
        ({"id": "T-1", "other": 1}, 0),
        ({}, 0),
        ('Here: {"id": "T-1"}', 0),
        ('```json\n{"id": "T-1"}\n```', 0),
    ],
)
def test_json_schema_scores_1_only_for_valid_output(output, expected):
    assert get_score_value({"type": "json_schema", "schema": ORDER_SCHEMA}, output) == expected


@pytest.mark.parametrize("output", ["NaN", "", "{'a': 1}", '{"a": 1', "1e999", "[" * 100_000], ids=range(6))
def test_json_schema_without_schema_requires_strict_json(output):
    assert get_score_value("json_schema", "null") == 1
    assert get_score_value("json_schema", output) == 0


def test_a_code_fence_can_be_allowed():
    assert get_score_value({"type": "json_schema", "allow_code_fence": True}, "```json\n[1]\n```\n") == 1


def test_schema_is_validated_with_its_declared_draft():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "integer"}]}
    assert [
        get_score_value({"type": "json_schema", "schema": schema}, output) for output in ([1, "a"], ["a"])
    ] == [
        1,
        0,
    ]


def test_self_referencing_schema_raises_metric_error():
    with pytest.raises(MetricError):
        score_output({"type": "json_schema", "schema": {"$ref": "#"}}, "1")


def test_a_schema_file_belongs_to_the_version_and_is_checked_on_saving(tmp_path):
    raw_spec = {"type": "json_schema", "schema": "order.json"}
    spec = parse_metric_spec(raw_spec)
    assert spec.files == ("order.json",)
    with pytest.raises(InputError, match="Cannot read"):
        resolve_spec(spec, tmp_path)
    (tmp_path / "order.json").write_text('{"$ref": "other.json"}')
    with pytest.raises(InputError, match="nothing is fetched"):
        resolve_spec(spec, tmp_path)
    (tmp_path / "order.json").write_text('{"type": "array"}')
    assert resolve_spec(spec, tmp_path) == spec
    assert get_score_value(raw_spec, "{}", directory=tmp_path) == 0


@pytest.mark.parametrize(
    ("options", "output", "label", "expected"),
    [
        ({}, {"b": [1, 2], "a": 1.0}, {"a": 1, "b": [1, 2]}, 1),
        ({}, {"a": 1, "b": {"c": 2, "d": 0}}, {"a": 1, "b": {"c": 2, "d": 3}}, 2 / 3),
        ({}, {"a": 1}, {"a": 1, "b": {"c": 2, "d": 3}}, 1 / 3),
        ({}, {"a": True}, {"a": 1}, 0),
        ({}, {"a": "1"}, {"a": 1}, 0),
        ({}, {}, {"a": None}, 0),
        ({}, {}, {}, 1),
        ({}, {"a": [2, 1]}, {"a": [1, 2]}, 0),
        ({}, {"a": 1, "b": 2}, {"a": 1}, 0.5),
        ({"allow_extra": True}, {"a": 1, "b": 2}, {"a": 1}, 1),
        ({"allow_extra": True}, {"a": [1, 2]}, {"a": [1]}, 0.5),
        ({"ignore_case": True}, {"a": "X"}, {"a": "x"}, 1),
        ({}, {"a": 2}, {"a": {"$any": [1, 2]}, "b": {"$optional": True}}, 1),
        ({}, {}, {"a": {"b": {"$optional": True}}}, 0),
        ({}, {"a": 2}, [{"a": 1}, {"a": 2}], 1),
        ({"whole_list": True}, {"a": 2}, [{"a": 1}, {"a": 2}], 0),
        ({"whole_list": True}, [{"a": 1}, {"a": 2}], [{"a": 1}, {"a": 2}], 1),
        ({}, "1", [1, 2], 0),
        ({}, "not JSON", {"a": 1}, 0),
        ({}, {"a": 1}, "not JSON", None),
        ({}, {"a": 1}, {"a": {"$any": []}}, None),
    ],
)
def test_json_match_scores_fraction_of_matching_fields(options, output, label, expected):
    assert get_score_value({"type": "json_match"} | options, output, label) == expected


def test_a_partial_match_does_not_pass_and_names_the_field():
    result = score_output("json_match", {"a": 1, "b": {"c": "x"}}, {"a": 1, "b": {"c": "y"}})
    assert result.value < parse_metric_spec("json_match").threshold
    assert result.reasoning == '1 of 2 fields match: b.c is "x", expected "y".'
