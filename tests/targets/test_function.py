import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.plans.messages import ToolCall
from eval_pipeline.targets.protocol import ErrorKind, TokenUsage
from tests.targets.support import (
    API_KEY,
    SCHEMA,
    TEAM_QUESTIONS,
    URGENT_QUESTIONS,
    build_request,
    call_target,
    capture_call_error,
    check_target,
    parse_target_spec,
)

SPEC = {"kind": "python", "function": "bot:answer"}
MESSAGES = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def bot_writer(tmp_path):
    def write(line, signature="def answer(case)"):
        imports = "import asyncio, dataclasses, os, sys\nimport numpy as np\n"
        (tmp_path / "bot.py").write_text(f"{imports}{signature}:\n    {line}\n")
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("parts", "questions", "extra_fields"),
    [
        ({"schema": SCHEMA}, TEAM_QUESTIONS, {}),
        ({"context": ["a"]}, {}, {"context": ["a"]}),
        ({"in_dialogue": True}, {}, {"messages": MESSAGES}),
        ({"schema": SCHEMA}, {}, {"messages": MESSAGES}),
    ],
)
def test_function_receives_expected_case_fields(bot_writer, parts, questions, extra_fields):
    assert (
        call_target(SPEC, build_request(**parts), questions, bot_writer("return case")).output
        == {"text": "Hello"} | extra_fields
    )


def test_the_function_cannot_change_the_case(bot_writer):
    case = build_request(context=["a"])
    directory = bot_writer(
        "case['context'].clear(); case['text'] += '!'; return case['Text']", "async def answer(case)"
    )
    assert call_target(SPEC, case, directory=directory).output == "Hello!"
    assert case == build_request(context=["a"])


@pytest.mark.parametrize(
    ("value", "questions", "output"),
    [
        ("'a\\ud800'", {}, "a\ufffd"),
        ("42", {}, "42"),
        ("['a']", {}, '["a"]'),
        ("np.float32(0.25)", URGENT_QUESTIONS, {"urgent": 0.25}),
        ("np.bool_(False)", URGENT_QUESTIONS, {"urgent": False}),
        ("np.nan", URGENT_QUESTIONS, {"urgent": None}),
        ("{'output': 0}", URGENT_QUESTIONS, {"urgent": 0}),
        ("{'team': {np.str_('sales'): np.float64(1)}}", TEAM_QUESTIONS, {"team": {"sales": 1}}),
        (
            "{'urgent': {True: 0.7, False: np.inf}}",
            URGENT_QUESTIONS,
            {"urgent": {"true": 0.7, "false": None}},
        ),
        ("dataclasses.make_dataclass('A', ['team'])('sales')", TEAM_QUESTIONS, {"team": "sales"}),
        (
            "{'output': 'yes', 'team': 'a'}",
            {"output": URGENT_QUESTIONS["urgent"]},
            {"output": "yes", "team": "a"},
        ),
    ],
)
def test_supported_return_values_are_normalized(bot_writer, value, questions, output):
    assert call_target(SPEC, None, questions, bot_writer(f"return {value}")).output == output


def test_reply_metadata_is_read_from_returned_mapping(bot_writer):
    parts = {
        "output": "Paris",
        "context": "a",
        "tool_calls": [{"name": "find", "arguments": '{"n": 1}'}],
        "usage": {"input": 5, "output": 2},
        "model": "mine",
        "trace": 7,
    }
    reply = call_target(SPEC, directory=bot_writer(f"return {parts}"))
    assert (reply.output, reply.context, reply.model, reply.extra) == ("Paris", ["a"], "mine", {"trace": 7})
    assert reply.tool_calls == [ToolCall(name="find", arguments={"n": 1})]
    assert reply.usage == TokenUsage(input=5, output=2)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("raise ValueError(case['text'])", "raised ValueError"),
        ("raise TimeoutError", "raised TimeoutError"),
        ("raise asyncio.CancelledError", "raised CancelledError"),
        ("sys.exit(1)", "raised RuntimeError"),
        ("return None", "empty"),
        ("return (word for word in 'ab')", "other than text or JSON"),
        ("case['me'] = case; return case", "other than text or JSON"),
        ("return {'output': 'a', 'tool_calls': [{}]}", "no 'name'"),
        ("return 'a' * 10_000_001", "over 10 MB"),
    ],
)
def test_function_failure_is_a_case_error(bot_writer, line, expected_message):
    error = capture_call_error(SPEC, directory=bot_writer(line))
    assert (
        error.fault is ErrorKind.CASE and expected_message in error.summary and "Hello" not in error.summary
    )


def test_exception_reports_location_and_redacts_key(bot_writer, monkeypatch):
    monkeypatch.setenv("BOT_API_KEY", API_KEY)
    error = capture_call_error(SPEC, directory=bot_writer("raise ValueError(os.environ['BOT_API_KEY'])"))
    assert str(error) == "bot:answer raised ValueError. ([secret] at bot.py, line 4)"


@pytest.mark.parametrize(
    ("signature", "expected_message"),
    [("def other(case)", "no function"), ("def answer(a, b)", "one argument"), ("def (", "SyntaxError")],
)
def test_invalid_function_raises_input_error(bot_writer, signature, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check_target(parse_target_spec(SPEC), {}, bot_writer("pass", signature))
