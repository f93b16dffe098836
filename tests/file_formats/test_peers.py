import json

import pytest

from eval_pipeline.test_sets.reading import ReadOptions, read_cases

ANSWERS = {"target", "label", "answer", "ideal", "actual_output", "tools_called", "retrieval_context"}


@pytest.mark.parametrize(
    ("header", "fields", "labels"),
    [
        ("input,target", ["input"], {"*": "target"}),
        ("input,target,label", ["input"], {"*": "target", "label": "label"}),
        ("question,answer", ["question"], {"*": "answer"}),
        ("input,ideal,completion", ["input"], {"*": "ideal"}),
        (
            "input,actual_output,expected_output,expected_tools",
            ["input"],
            {"*": "expected_output", "tools": "expected_tools"},
        ),
        ("scenario,expected_outcome", ["scenario"], {"*": "expected_outcome"}),
        ("input,actualOutput,expectedOutput", ["input"], {"*": "expectedOutput"}),
        ("inputs,expected_output", ["inputs"], {"*": "expected_output"}),
        ("question,answer,ground_truth", ["question", "answer"], {"*": "ground_truth"}),
        ("text,Correct Answer", ["text"], {"*": "Correct Answer"}),
        # Plain files that happen to use the same words.
        ("source,target,expected", ["source", "target"], {"*": "expected"}),
        ("input,target,expected.tone", ["input", "target"], {"tone": "expected.tone"}),
        ("input,target,__expected", ["input", "target"], {"*": "__expected"}),
        ("question,answer,expected_right", ["question", "answer"], {"right": "expected_right"}),
        ("text,expected_output", ["text"], {"output": "expected_output"}),
    ],
)
def test_label_columns_are_inferred_from_the_other_columns(case_reader, header, fields, labels):
    [case] = case_reader(json.dumps({name: name for name in header.split(",")}), "cases.jsonl")
    assert (list(case.fields), case.labels) == (fields, labels)


def test_ambiguous_column_stays_a_field_with_a_notice(case_reader, notices):
    assert case_reader("source,target\nHallo,en\n")[0].fields == {"source": "Hallo", "target": "en"}
    assert "--expected target" in notices[0]


def test_a_flag_does_not_turn_the_other_answers_into_fields(case_reader):
    [case] = case_reader("input,target,label\na,b,c\n", expected={"*": "label"})
    assert (case.fields, case.labels) == ({"input": "a"}, {"*": "c", "target": "b"})


def test_the_reply_that_ends_a_chat_is_its_label(case_reader, notices):
    question, reply = {"role": "user", "content": "Where?"}, {"role": "assistant", "content": "Paris"}
    [case] = case_reader(json.dumps({"messages": [question, reply]}), "cases.jsonl")
    assert (json.loads(case.fields["messages"]), case.labels, len(notices)) == ([question], {"*": "Paris"}, 1)
    [case] = case_reader(json.dumps({"messages": [question, reply], "expected": ""}), "cases.jsonl")
    assert json.loads(case.fields["messages"]) == [question, reply]


def test_case_nested_under_item_key_is_unwrapped(case_reader):
    [case] = case_reader('{"item": {"ticket": "Monitor", "correct_label": "Hardware"}}', "cases.jsonl")
    assert (case.fields, case.labels) == ({"ticket": "Monitor"}, {"*": "Hardware"})


def test_deepeval_joins_context_with_bars(case_reader):
    assert case_reader("input,actual_output,retrieval_context\na,b,x|y\n")[0].context == ["x", "y"]
    assert case_reader("input,expected_output,context\na,b,x|y\n")[0].context == "x|y"


def test_promptfoo_assertions_become_labels(case_reader):
    [case] = case_reader(
        "topic,__expected1,__expected2,__expected3,__expected4,__description,__metadata:kind,__metadata:tags[]\n"
        'tea,Note: hot,contains: a,contains: b,is-json,why,drink,"x,y\\,z"\n'
    )
    assert case.fields == {"topic": "tea"}
    assert case.labels == {"*": "Note: hot", "contains": "a", "contains_2": "b", "is_json": "is-json"}
    assert case.tags == ["kind:drink", "x", "y,z"]


def test_promptfoo_json_maps_vars_to_fields_and_assertions_to_labels(case_reader, error_reader):
    [case] = case_reader(
        '{"vars": {"Topic": "tea"}, "assert": [{"type": "equals", "value": 7}]}', "tests.jsonl"
    )
    assert (case.fields, case.labels) == ({"topic": "tea"}, {"*": "7"})
    assert "Rename it" in error_reader('{"vars": {"expected": "tea"}}', "tests.jsonl")


@pytest.mark.parametrize("tool", ["inspect", "deepeval", "promptfoo", "openai-evals"])
def test_no_answer_in_a_peers_file_becomes_a_field(public_data, tool):
    files = [path for path in (public_data / tool).iterdir() if path.suffix in (".csv", ".json", ".jsonl")]
    assert files
    for path in files:
        for case in read_cases(path):
            assert case.fields
            assert not [name for name in case.fields if name in ANSWERS or "expected" in name], path.name
            assert any(case.labels.values()) or path.name == "simple-csv.tests.csv"


def test_chat_messages_stay_json(public_data):
    path = public_data / "openai-evals/pattern_identification.samples.v0.jsonl"
    for case, line in zip(read_cases(path), path.read_bytes().splitlines(), strict=True):
        assert {"input": json.loads(case.fields["input"]), "ideal": case.labels["*"]} == json.loads(line)


def test_banking77_imports_all_cases_and_labels(public_data):
    cases = list(read_cases(public_data / "banking77/test.csv", ReadOptions(expected={"intent": "category"})))
    assert len({case.reference for case in cases}) == 3080
    assert len({case.labels["intent"] for case in cases}) == 77
    assert {name for case in cases for name in case.fields} == {"text"}
