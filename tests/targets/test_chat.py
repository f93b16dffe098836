import asyncio
import json

import pytest

from eval_pipeline.plans.messages import Message, ToolCall, ToolDefinition
from eval_pipeline.targets.protocol import ErrorKind, TokenUsage
from tests.targets.support import (
    API_KEY,
    SCHEMA,
    build_completion_body,
    build_request,
    call_target,
    capture_call_error,
    open_test_target,
)

TEMPLATE_LIKE_TEXT = 'Order {{ 6*7 }} {# {label} ${TEST_KEY} %s "é"\n'
CALLS = [ToolCall(name="find", arguments={"n": 1}, id="a"), ToolCall(name="find", arguments={"n": 2}, id="b")]
DIALOGUE = build_request(
    messages=[
        Message("system", "Be brief."),
        Message("user", "Find both."),
        Message("assistant", "", tool_calls=CALLS),
        Message("tool", "one", tool_call_id="a"),
        Message("tool", "two", tool_call_id="b"),
    ],
    tools=[ToolDefinition(name="find")],
)
SCHEMA_REJECTION = {"error": {"message": "Invalid parameter", "param": "response_format"}}


def build_anthropic_body(*blocks, stop="end_turn", **usage):
    return {
        "content": list(blocks),
        "stop_reason": stop,
        "usage": {"input_tokens": 1, "output_tokens": 2} | usage,
    }


def test_sends_only_what_is_configured(server):
    call_target(server.openai(), build_request(TEMPLATE_LIKE_TEXT))
    [request] = server.seen
    assert request.path == "/v1/chat/completions" and "Authorization" not in request.headers
    assert request.body == {"model": "m", "messages": [{"role": "user", "content": TEMPLATE_LIKE_TEXT}]}


def test_sends_settings_key_and_schema(server):
    settings = {"temperature": 0, "max_completion_tokens": 9, "logprobs": True}
    call_target(
        server.openai(api_key_env="TEST_KEY", params={"seed": 1}, **settings), build_request(schema=SCHEMA)
    )
    [request] = server.seen
    assert request.headers["Authorization"] == f"Bearer {API_KEY}"
    assert request.body.items() >= (settings | {"seed": 1, "top_logprobs": 20}).items()
    assert request.body["response_format"]["json_schema"] == {
        "name": "answer",
        "strict": True,
        "schema": SCHEMA,
    }


@pytest.mark.parametrize(
    ("tail", "settings"), [("", {"api_version": "v9"}), ("/chat/completions?api-version=v9", {})]
)
def test_azure_request_uses_api_version_and_api_key_header(server, tail, settings):
    call_target(
        server.openai(base_url=f"{server.url}/openai/deployments/d{tail}", api_key_env="TEST_KEY", **settings)
    )
    [request] = server.seen
    assert request.path == "/openai/deployments/d/chat/completions?api-version=v9"
    assert request.headers["api-key"] == API_KEY and "Authorization" not in request.headers


def test_rejected_schema_is_omitted_from_later_requests(server):
    server.respond = lambda request: (
        (400, SCHEMA_REJECTION, {})
        if "response_format" in request.body
        else (200, build_completion_body(), {})
    )
    for _ in range(3):
        assert call_target(server.openai(), build_request(schema=SCHEMA)).extra == {
            "sent_without_schema": True
        }
    assert ["response_format" in request.body for request in server.seen] == [True, False, False, False]


def test_the_schema_stays_if_dropping_it_did_not_help(server):
    server.reply(SCHEMA_REJECTION, 400)
    capture_call_error(server.openai(), build_request(schema=SCHEMA))
    server.reply(build_completion_body())
    assert call_target(server.openai(), build_request(schema=SCHEMA)).extra is None
    assert "response_format" in server.seen[-1].body


def test_other_errors_are_not_retried(server):
    server.reply({"error": "no"}, 400)
    capture_call_error(server.openai(), build_request(schema=SCHEMA))
    assert len(server.seen) == 1


def test_the_schema_can_be_switched_off(server):
    call_target(server.openai(structured_output=False), build_request(schema=SCHEMA))
    assert "response_format" not in server.seen[0].body


def test_prepared_text_is_the_body_and_follows_each_setting(server):
    async def prepare_request(**settings):
        async with open_test_target(server.openai(api_key_env="TEST_KEY", **settings)) as target:
            return target.prepare_request(build_request())

    texts = [
        asyncio.run(prepare_request(**change)) for change in ({}, {}, {"model": "n"}, {"params": {"seed": 2}})
    ]
    call_target(server.openai())
    assert json.loads(texts[0]) == server.seen[0].body and len(set(texts)) == 3


@pytest.mark.parametrize(
    ("content", "output"),
    [
        ("<think>try {a}</think>\nParis", "Paris"),
        ("try {a}</think>Paris", "Paris"),
        ("<thinking>a</thinking> <think>b</think>Paris", "Paris"),
        ("Write <think>a</think> tags.", "Write <think>a</think> tags."),
        ('{"why": "it wrote </think>"}', '{"why": "it wrote </think>"}'),
        ([{"type": "thinking", "thinking": "a"}, {"type": "text", "text": "Paris"}], "Paris"),
        ("a\x00\ud800", "a\x00\ufffd"),
    ],
    ids=ascii,
)
def test_output_excludes_reasoning(server, content, output):
    server.reply(build_completion_body(content, reasoning_content="hmm"))
    assert call_target(server.openai()).output == output


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (build_completion_body(None), "empty"),
        (build_completion_body(" \n"), "empty"),
        (build_completion_body("<think>never closed"), "empty"),
        (build_completion_body(None, refusal="I cannot."), "refused"),
        (build_completion_body("Some", "content_filter"), "content filter"),
        (build_completion_body('{"team": "billing"}', "length"), "cut off"),
    ],
)
def test_unusable_replies_keep_their_usage(server, body, expected_message):
    server.reply(body)
    error = capture_call_error(server.openai())
    assert error.fault is ErrorKind.CASE and expected_message in error.summary
    assert error.reply.usage == TokenUsage(input=7, output=2) and json.loads(error.reply.raw) == body


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (None, None),
        ({"prompt_tokens": None, "completion_tokens": -1}, None),
        (
            {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 17},
            TokenUsage(input=5, output=12, reasoning=10),
        ),
        (
            {
                "prompt_tokens": 5,
                "completion_tokens": 9,
                "completion_tokens_details": {"reasoning_tokens": 4},
            },
            TokenUsage(input=5, output=9, reasoning=4),
        ),
    ],
)
def test_token_usage_is_parsed(server, usage, expected):
    server.reply(build_completion_body() | {"usage": usage})
    assert call_target(server.openai()).usage == expected


def test_openai_tool_calls_are_serialized_and_parsed(server):
    server.reply(
        build_completion_body(
            None, "tool_calls", tool_calls=[{"id": "c", "function": {"name": "f", "arguments": "{x"}}]
        )
    )
    assert call_target(server.openai(), DIALOGUE).tool_calls == [ToolCall(name="f", arguments="{x", id="c")]
    body = server.seen[0].body
    assert body["tools"][0]["function"]["parameters"] == {"type": "object", "properties": {}}
    assert body["messages"][2]["tool_calls"][1]["function"] == {"name": "find", "arguments": '{"n":2}'}
    assert body["messages"][4] == {"role": "tool", "content": "two", "tool_call_id": "b"}


def test_anthropic_tool_calls_are_serialized_and_parsed(server):
    blocks = (
        {"type": "thinking", "thinking": "a"},
        {"type": "tool_use", "id": "a", "name": "find", "input": {"n": 1}},
    )
    server.reply(build_anthropic_body(*blocks, cache_read_input_tokens=10, cache_creation_input_tokens=100))
    reply = call_target(server.anthropic(api_key_env="TEST_KEY"), DIALOGUE)
    assert (reply.output, reply.tool_calls, reply.usage) == (
        "",
        CALLS[:1],
        TokenUsage(input=111, cached=10, cache_written=100, output=2),
    )
    [request] = server.seen
    assert request.path == "/v1/messages" and request.headers["anthropic-version"]
    assert request.headers["Authorization"] == f"Bearer {API_KEY}"
    assert request.body.keys() == {"model", "max_tokens", "system", "messages", "tools"}
    assert [turn["role"] for turn in request.body["messages"]] == ["user", "assistant", "user"]
    assert [block["tool_use_id"] for block in request.body["messages"][2]["content"]] == ["a", "b"]


def test_anthropic_schema_has_no_bounds_and_keeps_other_settings(server):
    server.reply(build_anthropic_body({"type": "text", "text": "{}"}))
    schema = {"properties": {"minimum": {"type": "number", "minimum": 0}}}
    call_target(server.anthropic(params={"output_config": {"effort": "low"}}), build_request(schema=schema))
    output_format = {"type": "json_schema", "schema": {"properties": {"minimum": {"type": "number"}}}}
    assert server.seen[0].body["output_config"] == {"format": output_format, "effort": "low"}


@pytest.mark.parametrize(
    "stop",
    ["max_tokens", "refusal", "pause_turn", "model_context_window_exceeded", "schema_enforcement_failed"],
)
def test_anthropic_incomplete_reply_is_a_case_error(server, stop):
    server.reply(build_anthropic_body({"type": "text", "text": "Some"}, stop=stop))
    error = capture_call_error(server.anthropic())
    assert (error.fault, error.reply.output) == (ErrorKind.CASE, "Some")
