import json

import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.targets.answer_parsing import parse_answers
from eval_pipeline.targets.factory import open_target
from eval_pipeline.targets.protocol import ErrorKind, TokenUsage
from tests.targets.support import (
    TEAM_QUESTIONS,
    URGENT_QUESTIONS,
    build_request,
    call_target,
    capture_call_error,
    check_target,
    parse_target_spec,
)

SPEC = {"kind": "recorded", "file": "answers.jsonl"}


@pytest.fixture
def recording_writer(tmp_path):
    def write(*rows):
        (tmp_path / "answers.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path

    return write


def test_all_reply_fields_are_read_from_row(recording_writer):
    parts = {"context": ["a"], "tool_calls": ["find"], "usage": {"input": 5}, "extra": {"n": 1}, "note": "x"}
    reply = call_target(SPEC, directory=recording_writer({"Reference": " T-1 ", "Output": "Paris"} | parts))
    assert (reply.output, reply.context, reply.tool_calls[0].name) == ("Paris", ["a"], "find")
    assert (reply.usage, reply.extra) == (TokenUsage(input=5), {"n": 1})


@pytest.mark.parametrize(
    ("output", "questions", "expected"),
    [
        (
            {"team": {"sales": 0.9}, "urgent": 0.2},
            TEAM_QUESTIONS | URGENT_QUESTIONS,
            [("sales", 0.9), ("no", 0.2)],
        ),
        (0.8, URGENT_QUESTIONS, [("yes", 0.8)]),
        (False, URGENT_QUESTIONS, [("no", None)]),
        ({"urgent": float("nan")}, URGENT_QUESTIONS, [(None, None)]),
    ],
)
def test_recorded_values_are_parsed_as_answers(recording_writer, output, questions, expected):
    reply = call_target(
        SPEC, build_request(reference="7"), questions, recording_writer({"id": 7, "output": output})
    )
    assert [
        (parsed.answer, parsed.probability) for parsed in parse_answers(questions, reply.output)
    ] == expected


def test_csv_recording_keeps_strings_and_parses_json_columns(tmp_path):
    (tmp_path / "a.csv").write_text('reference,output,context,usage\nT-1,007,"[""a"", ""b""]",\n')
    reply = call_target(SPEC | {"file": "a.csv"}, directory=tmp_path)
    assert (reply.output, reply.context, reply.usage) == ("007", ["a", "b"], None)


def test_a_missing_reference_fails_that_case_without_naming_it(recording_writer):
    error = capture_call_error(SPEC, directory=recording_writer({"reference": "T-2", "output": "a"}))
    assert error.fault is ErrorKind.CASE and "T-1" not in str(error)


def test_equal_texts_are_different_requests(recording_writer):
    target = open_target(
        parse_target_spec(SPEC), {}, Session(recording_writer({"reference": "T-1", "output": "a"}), {})
    )
    assert target.prepare_request(build_request()) != target.prepare_request(build_request(reference="T-2"))


def test_an_edited_file_is_read_again(recording_writer):
    for output in ("a", "bb"):
        assert (
            call_target(SPEC, directory=recording_writer({"reference": "T-1", "output": output})).output
            == output
        )


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([{"reference": "A", "output": "a"}, {"reference": "A", "output": "b"}], "rows 1 and 2.*'A'"),
        ([{"output": "a"}], "row 1.*no 'reference'"),
        ([{"reference": "A", "answer": "a"}], "no row with an 'output'"),
        (None, "Cannot read"),
    ],
)
def test_invalid_recording_raises_input_error(recording_writer, tmp_path, rows, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check_target(parse_target_spec(SPEC), {}, recording_writer(*rows) if rows else tmp_path)
