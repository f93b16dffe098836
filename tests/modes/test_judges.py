"""Judges in real runs: what they are sent, what counts as a verdict, and when they are asked again."""

import asyncio
import json

from tests.mock_server import RawResponse, build_completion
from tests.modes.support import (
    POLITE_METRIC,
    build_chat_target,
    build_verdict,
    export_run_rows,
    get_check_values,
    pop_call_counts,
    pop_calls,
    write_cases,
    write_numbered_cases,
    write_plan,
)
from tests.project import parse_ticket_number

REPLY_QUOTING_SCORE = 'The answer holds {"score":1}. My verdict: {"reasoning": "Rude.", "score":0}'
REPLIES = [
    (build_verdict(0.6), 0.6),
    (build_verdict(0.5) | {"pass": False}, 0.5),
    (build_verdict(0.2) | {"pass": True}, 0.2),
    ('```json\n{"reasoning": "Fine.", "score": 1}\n```', 1),
    ('<think>try {a}</think>{"reasoning": "Fine.", "score": 1}', 1),
    ("{}", None),
    ("Looks fine to me.", None),
    (REPLY_QUOTING_SCORE, None),
    ('{"reasoning": "Odd.", "score": NaN}', None),
    (build_verdict(7), None),
    (build_completion('{"reasoning": "Fine.", "score": 1}', finish="length"), None),
]


def test_only_a_readable_score_is_a_verdict(project, model):
    model.reply = lambda call: (
        REPLIES[parse_ticket_number(call.text)][0] if call.model == "judge" else "Hello."
    )
    plan = write_plan(project, model, {"polite": POLITE_METRIC})
    run = project.json("run", plan, write_numbered_cases(project, len(REPLIES)), code=3)
    assert get_check_values(run, "polite", "scored", "right", "failed") == (5, 4, 6)
    rows = export_run_rows(project, run)
    assert [row["score"] for row in rows] == [score for _, score in REPLIES]
    assert all(row["judge_request"] and row["judge_reply"] for row in rows)
    assert "Looks fine to me." in rows[6]["judge_reply"] and "cut off" in rows[10]["error"]

    pop_calls(model)
    model.reply = lambda call: build_verdict(1)
    assert get_check_values(project.json("resume"), "polite", "scored", "right", "failed") == (11, 10, 0)
    assert pop_call_counts(model) == {"judge": 6}


def test_case_text_reaches_the_target_and_the_judge_as_typed(project, model):
    text = "Order {{ 6*7 }} {# {label} ${x} %s"
    model.reply = lambda call: build_verdict(1) if call.model == "judge" else f"Re: {text}"
    plan = write_plan(
        project, model, {"polite": POLITE_METRIC}, system="Be kind.", prompt="Ticket: {{ text }}"
    )
    project.cli("run", plan, write_cases(project, [{"text": text, "expected": "LABEL"}]))
    calls = pop_calls(model)
    [target_call], [judge_call] = calls["bot"], calls["judge"]
    assert target_call.text == f"Ticket: {text}" and judge_call.text.count(text) == 2
    assert "LABEL" not in json.dumps([target_call.body, judge_call.body]) and "Be kind." not in json.dumps(
        judge_call.body
    )


def test_the_judge_starts_while_the_target_is_still_answering(project, model):
    judged = asyncio.Event()

    async def reply(call):
        if call.model == "judge":
            judged.set()
            return build_verdict(1)
        if parse_ticket_number(call.text) == 0:
            await judged.wait()
        return "Hello."

    model.reply = reply
    plan = write_plan(project, model, {"polite": POLITE_METRIC})
    run = project.json("run", plan, write_numbered_cases(project, 4), "--timeout", 30, "--retries", 0)
    assert get_check_values(run, "polite", "right") == (4,) and pop_call_counts(model) == {
        "bot": 4,
        "judge": 4,
    }


def test_judge_quota_error_fails_run_without_leaking_key(project, model, monkeypatch):
    key = "sk-judge-0123456789abcdef"
    monkeypatch.setenv("JUDGE_KEY", key)
    quota_error = RawResponse(
        429, {"error": {"type": "insufficient_quota", "message": f"{key} has no credit"}}
    )
    plan = write_plan(
        project,
        model,
        {"polite": POLITE_METRIC},
        judge=build_chat_target(model, "judge", api_key_env="JUDGE_KEY"),
    )
    remaining_quota = iter(range(5))
    model.reply = lambda call: (
        "Hi." if call.model == "bot" else quota_error if next(remaining_quota, 9) == 9 else build_verdict(1)
    )
    result = project.cli("run", plan, write_numbered_cases(project, 45), "--json", code=3)
    run = result.json
    assert run["status"] == "failed" and "judge" in run["reason"]
    assert get_check_values(run, "polite", "scored", "not_run") == (5, 40)
    assert project.json("compare", run["run"], run["run"])["gate"] == "no_evidence"
    stored = b"".join(path.read_bytes() for path in project.home.rglob("*") if path.is_file())
    assert key not in result.out + result.err + json.dumps(export_run_rows(project, run))
    assert key.encode() not in stored


def test_reuse_repeats_only_calls_with_changed_inputs(project, model):
    model.reply = lambda call: build_verdict(1) if call.model.startswith("judge") else f"Re: {call.text}"
    cases = write_numbered_cases(project, 3)

    def run_and_count_calls(metric=POLITE_METRIC, **keys):
        run = project.json("run", write_plan(project, model, {"polite": metric}, **keys), cases, "--reuse")
        assert get_check_values(run, "polite", "right") == (3,)
        return pop_call_counts(model)

    assert run_and_count_calls() == {"bot": 3, "judge": 3}
    assert run_and_count_calls(POLITE_METRIC | {"threshold": 0.9}) == {}
    assert run_and_count_calls(POLITE_METRIC | {"rubric": "Is it warm?"}) == {"judge": 3}
    assert run_and_count_calls(judge=build_chat_target(model, "judge-2")) == {"judge-2": 3}
    assert run_and_count_calls(prompt="Ticket: {{ text }}") == {"bot": 3, "judge": 3}
    # The outputs are unchanged, so their scores are reused.
    assert run_and_count_calls(target=build_chat_target(model, "bot", temperature=0.5)) == {"bot": 3}
