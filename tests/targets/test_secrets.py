import json
from pathlib import Path
from urllib.parse import quote

import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.targets.values import MAX_DETAIL_LENGTH
from tests.targets.support import (
    API_KEY,
    build_completion_body,
    call_target,
    capture_call_error,
    check_target,
    parse_target_spec,
)

# This suffix is unchanged by JSON and URL escaping.
KEY_SUFFIX = API_KEY[-12:]


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": f"Incorrect API key: {API_KEY}"}},
        f"<html>Bearer {API_KEY}</html>",
        json.dumps({"error": API_KEY}).replace("/", "\\/").replace("+", "\\u002B"),
        {"error": {"message": json.dumps({"key": API_KEY}).replace("/", "\\/")}},
        {"error": f"/v1?key={quote(API_KEY, safe='')}"},
    ],
)
@pytest.mark.parametrize("status", [200, 401])
def test_echoed_key_is_redacted(server, status, body):
    server.reply(body, status)
    error = capture_call_error(server.openai(api_key_env="TEST_KEY"))
    assert KEY_SUFFIX not in f"{error} {error.reply}" and "[secret]" in error.reply.raw


def test_a_refused_key_names_its_variable(server):
    server.reply("x" * (MAX_DETAIL_LENGTH - 15) + API_KEY, 401)
    error = capture_call_error(server.openai(api_key_env="TEST_KEY"))
    assert error.summary == "HTTP 401: the key was refused. Check TEST_KEY."
    assert API_KEY[:7] not in str(error)


def test_key_in_output_is_redacted(server):
    call = {"function": {"name": "log", "arguments": json.dumps({API_KEY: API_KEY})}}
    server.reply(build_completion_body(f"It is {API_KEY}.", tool_calls=[call]))
    reply = call_target(server.openai(headers={"X-Gateway-Key": "${TEST_KEY}"}))
    assert reply.output == "It is [secret]." and KEY_SUFFIX not in repr(reply)


def test_placeholder_key_is_redacted_only_in_errors(server, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "none")
    server.reply(build_completion_body("none"))
    assert call_target(server.openai(api_key_env="TEST_KEY")).output == "none"
    server.reply({"error": "none is nonetheless wrong"}, 401)
    assert "[secret] is nonetheless" in str(capture_call_error(server.openai(api_key_env="TEST_KEY")))


@pytest.mark.parametrize(("status", "headers"), [(None, {}), (302, {"Location": f"/{API_KEY}/"})])
def test_key_in_url_is_redacted(server, status, headers):
    server.reply(b"not http\r\n\r\n", status, headers)
    error = capture_call_error(server.http(url=server.url + "/ask?key=${TEST_KEY}"))
    assert server.seen[0].path == f"/ask?key={quote(API_KEY, safe='')}"
    assert KEY_SUFFIX not in f"{error} {error.reply}"


@pytest.mark.parametrize(
    ("value", "expected_message"),
    [(None, "not set"), (" ", "empty"), (f"a\n{API_KEY}", "line break"), (f"“{API_KEY}”", "ASCII")],
)
def test_a_missing_or_malformed_key_is_refused_before_any_call(server, monkeypatch, value, expected_message):
    monkeypatch.delenv("TEST_KEY") if value is None else monkeypatch.setenv("TEST_KEY", value)
    for spec in (
        server.openai(api_key_env="TEST_KEY"),
        server.anthropic(api_key_env="TEST_KEY"),
        server.http(body={"api_key": "${TEST_KEY}"}),
    ):
        with pytest.raises(InputError, match=f"TEST_KEY .*{expected_message}") as exc_info:
            check_target(parse_target_spec(spec), {}, Path())
        assert KEY_SUFFIX not in str(exc_info.value)
    assert not server.seen


def test_default_provider_key_is_not_sent_to_custom_base_url(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    call_target(server.openai())
    assert "Authorization" not in server.seen[0].headers
