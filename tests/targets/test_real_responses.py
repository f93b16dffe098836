"""Replay responses recorded from llama.cpp."""

import json
from pathlib import Path

import pytest

from eval_pipeline.plans.messages import ToolCall
from eval_pipeline.targets.answer_parsing import parse_answers
from eval_pipeline.targets.protocol import ErrorKind, TokenUsage
from tests.targets.support import call_target, capture_call_error, parse_questions

RESPONSES_DIRECTORY = Path(__file__).with_name("responses")
YES_NO_QUESTIONS = parse_questions({"answer": {"type": "yes_no"}})
RARE_WORD_QUESTIONS = parse_questions({"answer": {"type": "choice", "options": ["zebra", "quartz"]}})

TEXTS = {
    "anthropic_ok": ("The capital of France is Paris.", TokenUsage(input=37, cached=27, output=8)),
    "ok_cached": ("The capital of France is Paris.", TokenUsage(input=37, cached=36, output=8)),
    "ok_plain": ("The capital of France is Paris.", TokenUsage(input=37, output=8)),
    "ok_unknown_model": ("Yes", TokenUsage(input=65, cached=64, output=2)),
    "tools_auto": ("I'm sorry", TokenUsage(input=37, cached=24, output=56)),
    "tools_required": ("I'm sorry", TokenUsage(input=37, cached=36, output=56)),
}
ANSWERS = {
    "ok_enum": (YES_NO_QUESTIONS, "yes", None),
    "ok_enum_logprobs": (YES_NO_QUESTIONS, "yes", pytest.approx(0.709, abs=0.001)),
    "ok_enum_logprobs_odd": (RARE_WORD_QUESTIONS, "quartz", None),
    "ok_enum_post_sampling": (YES_NO_QUESTIONS, "no", pytest.approx(0.4725, abs=0.001)),
}
TRUNCATED = [
    "ok_enum_truncated",
    "ok_length",
    "ok_logprobs_one_token",
    "ok_max_completion_tokens",
    "tools_template_auto",
    "tools_template_required",
]
ERRORS = {
    "anthropic_err_context": (ErrorKind.CASE, "too long"),
    "err_404": (ErrorKind.FATAL, "no such address"),
    "err_bad_json": (ErrorKind.TRANSIENT, "server failed"),
    "err_bad_response_format": (ErrorKind.CASE, "refused the request"),
    "err_bad_schema": (ErrorKind.CASE, "refused the request"),
    "err_context": (ErrorKind.CASE, "too long"),
    "err_no_messages": (ErrorKind.CASE, "refused the request"),
    "err_top_logprobs_alone": (ErrorKind.CASE, "refused the request"),
}


def replay_response(server, name):
    recorded = json.loads((RESPONSES_DIRECTORY / f"{name}.json").read_text())
    server.reply(recorded["body"], recorded["status"])
    return server.anthropic() if name.startswith("anthropic") else server.openai(logprobs=True)


def test_every_file_is_covered():
    covered = {*TEXTS, *ANSWERS, *TRUNCATED, *ERRORS, "tools_template_two_examples"}
    assert covered == {path.stem for path in RESPONSES_DIRECTORY.glob("*.json")}


@pytest.mark.parametrize("name", TEXTS)
def test_text_and_usage_are_parsed(server, name):
    reply = call_target(replay_response(server, name))
    assert reply.output.startswith(TEXTS[name][0])
    assert (reply.usage, reply.model, reply.status, reply.tool_calls) == (
        TEXTS[name][1],
        "smollm2-360m",
        200,
        [],
    )


@pytest.mark.parametrize("name", ANSWERS)
def test_answer_and_probability_are_parsed(server, name):
    questions, answer, probability = ANSWERS[name]
    reply = call_target(replay_response(server, name), questions=questions)
    [parsed] = parse_answers(questions, reply.output, reply.probabilities)
    assert (parsed.answer, parsed.probability) == (answer, probability)


@pytest.mark.parametrize("name", TRUNCATED)
def test_truncated_reply_fails_and_keeps_output_and_usage(server, name):
    error = capture_call_error(replay_response(server, name), questions=YES_NO_QUESTIONS)
    assert error.fault is ErrorKind.CASE and "cut off" in error.summary
    assert error.reply.output and error.reply.raw and error.reply.usage.output > 0


@pytest.mark.parametrize("name", ERRORS)
def test_error_responses_are_classified(server, name):
    error = capture_call_error(replay_response(server, name))
    assert error.fault is ERRORS[name][0] and ERRORS[name][1] in error.summary
    assert json.loads(error.reply.raw)["error"]["message"][:20] in str(error)


def test_tool_call_is_parsed(server):
    reply = call_target(replay_response(server, "tools_template_two_examples"))
    call = ToolCall(name="get_weather", arguments={"city": "Paris"}, id="AkZ9k6w6Xl38Nuy81Mg0w642GZ93zVrn")
    assert (reply.output, reply.tool_calls) == ("", [call])
