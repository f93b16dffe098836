import gzip
import json
import time
from email.utils import formatdate

import pytest

from eval_pipeline.targets.protocol import ErrorKind
from eval_pipeline.targets.values import MAX_REPLY_BYTES
from tests.targets.support import (
    StubHttpServer,
    build_completion_body,
    build_request,
    call_target,
    capture_call_error,
)

CASE, TRANSIENT, RATE_LIMIT, FATAL = ErrorKind


def build_error_body(message="No.", **parts):
    return {"error": {"message": message, **parts}}


@pytest.mark.parametrize(
    ("status", "body", "headers", "error_kind"),
    [
        *[(status, "<html>No</html>", {}, TRANSIENT) for status in (408, 409, 500, 502, 503, 529)],
        *[(status, build_error_body(), {}, FATAL) for status in (401, 402, 403, 404, 405, 407)],
        *[(status, build_error_body(), {}, CASE) for status in (400, 413, 422)],
        (429, build_error_body("Add a payment method on the billing page."), {}, RATE_LIMIT),
        (429, build_error_body(type="insufficient_quota", code="anything"), {}, FATAL),
        (429, build_error_body(details={"error_code": "enforced_spend_limit_reached"}), {}, FATAL),
        (400, build_error_body("You have reached your specified API usage limits."), {}, FATAL),
        (402, build_error_body(code=402), {"Retry-After": "1"}, RATE_LIMIT),
        (403, build_error_body("Your input was flagged by moderation", code=403), {}, CASE),
        (400, build_error_body(code="content_filter"), {}, CASE),
        (400, build_error_body(param="temperature"), {}, FATAL),
        (400, build_error_body("The maximum context length is 8 tokens.", param="max_tokens"), {}, CASE),
        (400, [build_error_body("API key not valid.", code=400)], {}, FATAL),
        (400, {"message": "x is not a valid model ID"}, {}, FATAL),
        (400, build_error_body(), {"x-should-retry": "true"}, TRANSIENT),
        (500, build_error_body(), {"x-should-retry": "false"}, CASE),
        (200, build_error_body(code=429), {}, RATE_LIMIT),
        (200, build_error_body(code=402), {}, FATAL),
        (200, build_error_body(code=502), {}, TRANSIENT),
        (200, build_error_body(type="invalid_request_error"), {}, CASE),
        (200, build_error_body(type="authentication_error"), {}, FATAL),
        (200, build_error_body(type="insufficient_quota"), {}, FATAL),
        (200, {"error": "upstream went away"}, {}, TRANSIENT),
        (200, {"choices": [{"finish_reason": "error", "message": {"content": "So"}}]}, {}, TRANSIENT),
        *[
            (200, body, {}, TRANSIENT)
            for body in ('{"choices": [', "", "null", "[]", {"choices": []}, "[" * 9999)
        ],
        (200, build_completion_body(7), {}, TRANSIENT),
        (200, build_completion_body(None, tool_calls=[{}]), {}, TRANSIENT),
    ],
    ids=lambda value: str(value)[:40],
)
def test_response_is_classified_by_error_kind(server, status, body, headers, error_kind):
    server.reply(body, status, headers)
    call_error = capture_call_error(server.openai())
    assert (call_error.fault, call_error.reply.status) == (error_kind, status)


def test_a_quoted_case_neither_stops_the_run_nor_enters_the_summary(server):
    server.respond = lambda request: (422, {"detail": [{"input": request.body}]}, {})
    call_error = capture_call_error(
        server.openai(), build_request("Raise my spending limit: invalid API key")
    )
    assert call_error.fault is CASE and "spending" in str(call_error) and "spending" not in call_error.summary


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "Retry-After": "9"}, 0.25),
        ({"retry-after-ms": "soon", "Retry-After": "1.5"}, 1.5),
        ({"Retry-After": "Thu, 01 Jan 2015 00:00:00 GMT"}, 0),
        *[({"Retry-After": value}, None) for value in ("soon", "nan", "inf", "-1")],
        ({}, None),
    ],
)
def test_retry_after_headers_are_parsed(server, headers, seconds):
    server.reply(build_error_body(), 429, headers)
    assert capture_call_error(server.openai()).retry_after == seconds


def test_retry_after_date_is_converted_to_seconds(server):
    server.reply(build_error_body(), 503, {"Retry-After": formatdate(time.time() + 60, usegmt=True)})
    assert 40 < capture_call_error(server.openai()).retry_after <= 60


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"not http\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n\x1f\x8bjunk",
        b"HTTP/1.1 500 \xff\xfe\r\nContent-Length: 0\r\n\r\n",
    ],
)
def test_malformed_http_response_is_transient(server, sent):
    server.reply(sent, None)
    assert capture_call_error(server.openai()).fault is TRANSIENT


def test_connection_failure_is_transient(server):
    with StubHttpServer() as stopped_server:
        spec = stopped_server.openai()
    call_error = capture_call_error(spec)
    assert call_error.fault is TRANSIENT and f"Cannot connect to {stopped_server.url}" in call_error.summary


def test_redirects_are_named_and_not_followed(server):
    with StubHttpServer() as other:
        server.reply("", 307, {"Location": f"{other.url}/v2?key=abc"})
        call_error = capture_call_error(server.openai(api_key_env="TEST_KEY"))
    assert call_error.fault is FATAL and f"{other.url}/v2." in call_error.summary and not other.seen


@pytest.mark.parametrize(
    ("encode", "headers"),
    [
        (lambda text: gzip.compress(text.encode()), {"Content-Encoding": "gzip"}),
        (lambda text: text.encode("utf-8-sig"), {}),
        (lambda text: text.encode("latin-1"), {"Content-Type": "application/json; charset=latin-1"}),
    ],
)
def test_compressed_and_non_utf8_bodies_are_decoded(server, encode, headers):
    server.reply(encode(json.dumps(build_completion_body("café"), ensure_ascii=False)), 200, headers)
    assert call_target(server.openai()).output == "café"


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_oversized_reply_is_a_case_error(server, encode):
    server.reply(encode(b" " * (MAX_REPLY_BYTES + 1)))
    call_error = capture_call_error(server.openai())
    assert call_error.fault is CASE and "10 MB" in call_error.summary
