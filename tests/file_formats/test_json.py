import json

import pytest

from eval_pipeline.test_sets.formats import json_stream
from eval_pipeline.test_sets.formats.rows import read_rows

OBJECTS = [
    {"reference": "T-1", "text": "é 😀\n", "flag": False, "expected": {"team": "billing"}},
    {"Reference": "T-2", " Text": "b\u2028c", "flag": -1.5e-7, "expected": {" Team": "sales "}},
]
LINES = "".join(json.dumps(item) + "\n" for item in OBJECTS)


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
        json.dumps(OBJECTS, ensure_ascii=False),
        json.dumps(OBJECTS, indent=2),
        "\n".join(json.dumps(item, indent=2) for item in OBJECTS),
        json.dumps({"name": "suite", "cases": OBJECTS}),
        json.dumps({"tickets": OBJECTS}),
    ],
)
@pytest.mark.parametrize("block", [1, 7, 1 << 18])
def test_all_json_layouts_yield_the_same_cases(case_reader, monkeypatch, content, block):
    expected = case_reader(LINES, "cases.jsonl")
    monkeypatch.setattr(json_stream, "_BLOCK_SIZE", block)
    assert case_reader(content, "cases.json") == expected
    assert [case.labels for case in expected] == [{"team": "billing"}, {"team": "sales"}]


def test_json_values_keep_their_source_text(case_reader):
    [case] = case_reader(
        '{"a": 1.50, "b": 1E3, "c": true, "d": null, "e": {"x":[1.50,"é",null]}}', "cases.jsonl"
    )
    assert case.fields == {"a": "1.50", "b": "1E3", "c": "true", "d": "", "e": '{"x": [1.50, "é", null]}'}


@pytest.mark.parametrize("label", ["null", '""', '" "', "NaN", "{}", '{"team": null}'])
def test_a_missing_label_is_no_label(case_reader, label):
    cases = case_reader(f'{{"text": "a", "expected": {label}}}\n{{"text": "b"}}', "cases.jsonl")
    assert not any(any(case.labels.values()) for case in cases)


def test_falsy_labels_are_labels(case_reader):
    [case] = case_reader(
        '{"text": "a", "expected": {"a": 0, "b": false, "c": [], "d": "NaN"}}', "cases.jsonl"
    )
    assert case.labels == {"a": "0", "b": "false", "c": "[]", "d": "NaN"}


def test_an_object_is_one_label_when_a_flag_names_it(case_reader):
    [case] = case_reader('{"text": "a", "expected": {"x": 1}}', "cases.jsonl", expected={"*": "expected"})
    assert case.labels == {"*": '{"x": 1}'}


def test_a_key_that_a_line_lacks_is_not_an_empty_cell(case_reader):
    first, second = case_reader(
        '{"id": 1, "text": "a", "group": null}\n{"id": 2, "expected": "b"}', "cases.jsonl"
    )
    assert (first.group, second.group, second.fields) == ("", None, {})


def test_a_key_on_a_later_line_counts_for_the_whole_file(case_reader):
    cases = case_reader(
        '{"input": "a", "target": "fr"}\n{"input": "b", "target": "de", "expected": "c"}', "a.jsonl"
    )
    assert [case.fields["target"] for case in cases] == ["fr", "de"]


def test_a_single_conversation_is_one_case(case_reader):
    [case] = case_reader('{"messages": [{"role": "user", "content": "hi"}]}', "cases.json")
    assert json.loads(case.fields["messages"]) == [{"role": "user", "content": "hi"}]


def test_lone_surrogates_are_replaced(case_reader, notices):
    [case] = case_reader(
        r'{"t\udc00": "a\ud83d", "context": ["\ud83d"], "expected": {"\ud83d": ["\ud83d"]}}', "a.json"
    )
    assert case.fields == {"t\ufffd": "a\ufffd"}
    assert (case.context, case.labels) == (["\ufffd"], {"\ufffd": '["\ufffd"]'})
    assert "surrogate" in notices[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[]", "no cases"),
        ('{"text": "a"}\r\n\r\n{"text": b}', "line 3: this is not valid JSON"),
        ('{"text": "a"}\n{"text": "b', "line 2: this is not valid JSON"),
        ('{"text": "a"\n{"text": "b"}', "starts on line 1"),
        ('[{"text": "a"},', "the end of the file"),
        ('[{"text": "a"}]\n[{"text": "b"}]', "one object"),
        ('[{"text": "a"}, "b"]', "item 2: this is not an object"),
        ('{"text": "a", "text": "b"}', "'text' is repeated"),
        ('{"text": "a", "Text": "b"}', "two columns are named 'text'"),
        ('{"text": "a", "expected_x": "b", "expected": {"X": "c"}}', "two labels"),
        ('{"id": 1, "text": "a"}\n{"text": "b"}', "line 2: the reference"),
        ('{"reference": ["an answer"], "text": "a"}', "--expected"),
        ('{"text": {"0": "a"}, "expected": {"0": "b"}}', 'orient="records"'),
        ('{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "unclear what a case is"),
    ],
)
def test_malformed_json_is_refused_with_its_cause(error_reader, content, cause):
    assert cause in error_reader(content, "cases.json")


def test_rows_keep_nested_values(tmp_path):
    path = tmp_path / "answers.jsonl"
    path.write_text('{"ID": 7, "Output": {"p": 0.90, "n": [1, "\\ud83d"]}}\n\n{"id": 8, "output": 1.50}\n')
    assert list(read_rows(path)) == [
        (1, {"id": "7", "output": {"p": 0.9, "n": [1, "\ufffd"]}}),
        (3, {"id": "8", "output": "1.50"}),
    ]


def test_a_single_case_with_a_list_of_objects_is_no_wrapper(case_reader):
    [case] = case_reader('{"text": "Total?", "items": [{"price": 1}, {"price": 2}]}', "cases.json")
    assert list(case.fields) == ["text", "items"]
