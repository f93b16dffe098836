"""Stored and displayed errors leak neither API keys nor held-out cases."""

import json

import pytest

from tests.project import build_tickets
from tests.runs.support import build_error_response, correct_reply, find_files_containing, write_judged_plan

pytestmark = pytest.mark.dagster

API_KEYS = {
    "TARGET_KEY": "sk-first-0123456789",
    "URL_KEY": "sk-second-0123456789",
    "HEADER_KEY": "sk-third-0123456789",
}
RAISING_TARGET = """
def answer(case):
    if case["text"].endswith("een"):
        raise KeyError(case["text"])
    return "sales"
"""


def test_echoed_api_keys_are_redacted_from_files_and_output(project, model, monkeypatch):
    for name, key in API_KEYS.items():
        monkeypatch.setenv(name, key)
    echo = f"You sent {' and '.join(API_KEYS.values())}."

    def reply(call):
        replies = [
            correct_reply(call) | {"reasoning": echo},
            build_error_response(400, echo),
            build_error_response(500, echo),
            correct_reply(call),
        ]
        return replies[len(model.calls) % 4] if len(model.calls) < 20 else build_error_response(401, echo)

    model.reply = reply
    keys = {
        "base_url": f"{model.url}?key=${{URL_KEY}}",
        "api_key_env": "TARGET_KEY",
        "headers": {"x-key": "${HEADER_KEY}"},
    }
    plan, cases = (
        write_judged_plan(project, model, judge=keys, target=keys),
        project.write("tickets.csv", build_tickets(30)),
    )
    results = [project.cli("run", plan, cases, "--concurrency", 1, code=3)]
    assert ("You sent [secret]" in results[0].out, model.calls[0].headers["x-key"]) == (
        True,
        API_KEYS["HEADER_KEY"],
    )
    results += [
        project.cli(*command)
        for command in (
            ("export", "latest", "--full"),
            ("plan", "show", "support"),
            ("report", "latest", "--output", "r.html"),
        )
    ]
    assert not [result for result in results if "0123456789" in result.out + result.err]
    assert find_files_containing(project.directory, "0123456789") == []
    assert any(
        name.startswith(".evalpipe/dagster") for name in find_files_containing(project.directory, "[secret]")
    )


@pytest.mark.parametrize("fault", [400, 401, 500, "raises"])
def test_error_quoting_held_out_case_is_stored_only_in_parquet(project, model, fault):
    project.cli("set", "import", "tickets", project.write("tickets.csv", build_tickets(80)))
    visible = set(project.list_visible_references())
    rows = [
        row if row["reference"] in visible else row | {"text": f"{row['text']} unseen"}
        for row in build_tickets(80)
    ]
    project.cli("set", "import", "tickets", project.write("tickets.csv", rows))
    (project.directory / "tickets.csv").unlink()

    if fault == "raises":
        project.write("bot.py", RAISING_TARGET)
        questions = {
            "team": {"type": "choice", "ask": "Which?", "options": ["billing", "technical", "sales"]}
        }
        plan = project.write(
            "bot.yaml",
            {"name": "bot", "target": {"kind": "python", "function": "bot:answer"}, "questions": questions},
        )
    else:
        # Once the first has failed with 500, so does every other, with a different message.
        def reply(call):
            if "unseen" in call.text:
                return build_error_response(fault, json.dumps(call.text))
            is_down = fault == 500 and any("unseen" in earlier.text for earlier in model.calls)
            return build_error_response(500) if is_down else correct_reply(call)

        model.reply, plan = reply, project.plan(model)
    results = [project.cli("run", plan, "tickets", "--retries", 0, code=3)]
    results += [
        project.cli(*arguments)
        for arguments in (("show", "latest", "--json"), ("export", "latest", "--full"), ("status",))
    ]
    assert not [result for result in results if "unseen" in result.out + result.err]
    assert all(name.endswith(".parquet") for name in find_files_containing(project.directory, "unseen"))
