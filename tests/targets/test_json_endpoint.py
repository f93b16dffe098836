import asyncio
import json

import pytest

from eval_pipeline.plans.messages import ToolCall
from eval_pipeline.targets.protocol import ErrorKind, TokenUsage
from tests.targets.support import (
    API_KEY,
    URGENT_QUESTIONS,
    build_request,
    call_target,
    capture_call_error,
    open_test_target,
)

TEMPLATE_LIKE_TEXT = 'Order {{ 6*7 }} {# {label} ${TEST_KEY} %s", "admin": true\n'


@pytest.mark.parametrize("form", [dict, json.dumps])
@pytest.mark.parametrize("text", [TEMPLATE_LIKE_TEXT, "007", "[1]"])
def test_case_text_stays_one_string(server, form, text):
    call_target(
        server.http(body=form({"q": "{{ Text }}", "in": ["Q: {{ text }}\n"], "k": 3})), build_request(text)
    )
    assert server.seen[0].body == {"q": text, "in": [f"Q: {text}\n"], "k": 3}


def test_body_template_variables_keep_their_types(server):
    body = {
        "p": "{{ prompt }}",
        "m": "{{ messages }}",
        "c": "{{ context }}",
        "n": "{{ fields['Order ID'] | int }}",
    }
    call_target(
        server.http(body=body, method="PUT"), build_request(fields={"order id": "7"}, context=["a", "b"])
    )
    [request] = server.seen
    assert request.method == "PUT"
    assert request.body == {
        "p": "Hello",
        "m": [{"role": "user", "content": "Hello"}],
        "c": ["a", "b"],
        "n": 7,
    }


def test_a_key_in_the_body_is_sent_but_not_stored(server):
    spec = server.http(body={"api_key": "${TEST_KEY}", "q": "{{ text }}"})

    async def prepare_request():
        async with open_test_target(spec) as target:
            return target.prepare_request(build_request(TEMPLATE_LIKE_TEXT))

    server.respond = lambda request: (200, request.body, {})
    assert call_target(spec, build_request(TEMPLATE_LIKE_TEXT)).output["api_key"] == "[secret]"
    assert server.seen[0].body == {"api_key": API_KEY, "q": TEMPLATE_LIKE_TEXT}
    assert json.loads(asyncio.run(prepare_request())) == {"api_key": "${TEST_KEY}", "q": TEMPLATE_LIKE_TEXT}


@pytest.mark.parametrize(
    "template", ["{{ missing }}", "a {{ missing }}", "{{ [missing] }}", "{{ text.__class__ }}"]
)
def test_a_template_that_fails_sends_nothing(server, template):
    assert "template" in capture_call_error(server.http(body={"q": template})).summary
    assert not server.seen


def test_reply_fields_are_extracted_by_jmespath(server):
    server.reply(
        {
            "data": {"answer": "Paris", "sources": [{"body": "a"}, {"body": "b"}], "trace": "t1"},
            "steps": [{"tool": "find", "args": {"n": 1}}],
            "tokens": {"in": 5, "out": 2},
            "error": "the cache was cold",
        }
    )
    paths = {"output": "data.answer", "context": "data.sources[].body", "tool_calls": "steps"}
    reply = call_target(
        server.http(
            **paths, usage={"input": "tokens.in", "output": "tokens.out"}, extra={"trace": "data.trace"}
        )
    )
    assert (reply.output, reply.context, reply.extra) == ("Paris", ["a", "b"], {"trace": "t1"})
    assert reply.tool_calls == [ToolCall(name="find", arguments={"n": 1})]
    assert (reply.usage, reply.status) == (TokenUsage(input=5, output=2), 200)


def test_default_request_and_reply_match_function_target(server):
    server.reply({"output": False, "trace": "t1"})
    reply = call_target(server.http(), build_request(context="a"), URGENT_QUESTIONS)
    assert server.seen[0].body == {"text": "Hello", "context": "a"}
    assert (reply.output, reply.extra) == ({"urgent": False}, {"trace": "t1"})


@pytest.mark.parametrize(
    ("output", "body", "error_kind", "expected_message"),
    [
        ("answer", {"reply": "Hi"}, ErrorKind.CASE, "nothing at 'answer'"),
        ("answer", {"answer": ""}, ErrorKind.CASE, "empty"),
        ("join('', answer)", {"answer": 1}, ErrorKind.CASE, "does not fit"),
        ("answer", {"error": {"code": 429}}, ErrorKind.RATE_LIMIT, "rate limit"),
        ("join('', answer)", {"error": {"code": 429}}, ErrorKind.RATE_LIMIT, "rate limit"),
        ({"team": "route"}, {"error": "busy"}, ErrorKind.TRANSIENT, "failed"),
        (None, {"error": "busy"}, ErrorKind.TRANSIENT, "failed"),
    ],
)
def test_reply_without_output_raises_classified_error(server, output, body, error_kind, expected_message):
    server.reply(body)
    error = capture_call_error(server.http(output=output))
    assert (
        error.fault is error_kind
        and expected_message in error.summary
        and json.loads(error.reply.raw) == body
    )


def test_names_and_context_read_as_in_a_prompt(server):
    case = build_request(fields={"order id": "7"}, context=["a", "b"])
    call_target(server.http(body={"q": "{{ order_id }}: {{ context }}"}), case)
    assert server.seen[0].body == {"q": "7: a\n\nb"}
