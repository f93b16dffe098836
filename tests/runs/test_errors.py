"""A case error fails only that case; a fatal error stops the run within a few calls."""

import asyncio
import json
import random
from collections import Counter

import pytest

from tests.mock_server import AbortedResponse, MockServer, RawResponse, build_completion
from tests.project import build_tickets, parse_ticket_number
from tests.runs.support import (
    build_error_response,
    correct_reply,
    count_ticket_calls,
    read_stored_rows,
    write_greeting_plan,
    write_judged_plan,
)


@pytest.mark.parametrize(
    ("reply", "words", "most_calls"),
    [
        (build_error_response(401), "the key was refused", 2),
        (build_error_response(429, type="insufficient_quota"), "out of credit", 2),
        (build_error_response(429, headers={"Retry-After": "3600"}), "a wait of 3600 seconds", 2),
        (build_error_response(429), "rate limit", 7 * 5),
        (build_error_response(503), "5 cases in a row", 7 * 5),
        (build_error_response(400), "20 cases in a row", 22),
    ],
)
def test_fatal_error_stops_run_with_one_message(project, model, reply, words, most_calls):
    model.reply = lambda _: reply
    cases = project.write("tickets.csv", build_tickets(300))
    stopped = project.cli("run", project.plan(model), cases, "--concurrency", 2, "--batch-size", 150, code=3)
    assert len(model.calls) <= most_calls
    run_summary = project.json("show", "latest")
    assert (run_summary["status"], words in run_summary["reason"]) == ("failed", True)
    assert (stopped.out + stopped.err).count(run_summary["reason"]) == 1


def test_resume_stops_on_server_outage_but_not_on_repeated_case_failures(project):
    server = MockServer()
    server.reply = lambda call: (
        correct_reply(call) if parse_ticket_number(call.text) % 4 else build_error_response(500)
    )
    cases = project.write("tickets.csv", build_tickets(120))
    # Thirty repeats of one bad case are not thirty bad cases either.
    options = ("--retries", 0, "--concurrency", 1)
    few_cases = project.write("few.csv", build_tickets(4))
    assert (
        project.json("run", project.plan(server), few_cases, "--repeats", 30, *options, code=3)["answered"]
        == 90
    )
    first = project.json("run", project.plan(server), cases, *options, code=3)
    second_result = project.json("resume", code=3)
    assert [(run["status"], run["failed"]) for run in (first, second_result)] == [("completed", 30)] * 2
    server.close()
    outage_result = project.json("resume", code=3)
    assert (outage_result["status"], outage_result["answered"]) == ("failed", 90)
    assert "10 cases in a row. Cannot connect" in outage_result["reason"]


def test_always_raising_target_has_no_pass_rate(project):
    project.write("bot.py", "def answer(case):\n    raise ValueError('down')\n")
    metrics = {"no_apology": {"type": "not_contains", "value": "sorry"}}
    target = {"kind": "python", "function": "bot:answer"}
    plan = project.write("bot.yaml", {"name": "bot", "target": target, "metrics": metrics})
    check = project.json("run", plan, project.write("tickets.csv", build_tickets(10)), code=3)["checks"][
        "no_apology"
    ]
    assert (check["failed"], check["scored"], check["rate"]) == (10, 0, None)


def test_judge_quota_error_counts_remaining_cases_as_not_run(project, model):
    def reply(call):
        is_over_quota = call.model == "judge" and count_ticket_calls(model, "judge").total() > 5
        return build_error_response(429, type="insufficient_quota") if is_over_quota else correct_reply(call)

    model.reply = reply
    run = project.json(
        "run", write_judged_plan(project, model), project.write("tickets.csv", build_tickets(45)), code=3
    )
    assert (run["status"], run["checks"]["polite"]["scored"], run["checks"]["polite"]["not_run"]) == (
        "failed",
        5,
        40,
    )
    model.reply = correct_reply
    assert project.json("resume")["checks"]["polite"]["scored"] == 45
    assert count_ticket_calls(model) == dict.fromkeys(range(45), 1)


def test_resume_retries_only_timed_out_or_failed_cases(project, model):
    def reply(call):
        index = parse_ticket_number(call.text)
        return (
            asyncio.Event().wait()
            if index == 0
            else build_error_response(503)
            if index < 3
            else correct_reply(call)
        )

    model.reply = reply
    cases = project.write("tickets.csv", build_tickets(20))
    first = project.json("run", project.plan(model), cases, "--timeout", 4, "--retries", 0, code=3)
    assert (first["status"], first["answered"], first["failed"]) == ("completed", 17, 3)
    model.reply = correct_reply
    model.calls.clear()
    assert (project.json("resume")["answered"], count_ticket_calls(model)) == (20, {0: 1, 1: 1, 2: 1})


def test_run_with_five_percent_failures_exits_zero(project, model):
    model.reply = lambda call: (
        correct_reply(call)
        if parse_ticket_number(call.text)
        else build_error_response(400, "Too many tokens.")
    )
    run = project.json("run", project.plan(model), project.write("tickets.csv", build_tickets(20)))
    assert (run["status"], run["checks"]["team"]["failed"], count_ticket_calls(model)[0]) == (
        "completed",
        1,
        1,
    )


FAULTY_TARGET = """
def answer(case):
    if " 1 " in case["text"]:
        raise KeyboardInterrupt
    return "\\1" * 6_000_000 if " 0 " in case["text"] else "Hello"
"""


def test_oversized_answer_or_base_exception_fails_only_its_case(project):
    run = project.json(
        "run", write_greeting_plan(project, FAULTY_TARGET), project.write("tickets.csv", build_tickets(40))
    )
    assert (run["answered"], run["failed"]) == (38, 2)
    assert any("over 64 MB" in error["example"] for error in run["errors"])


_VALID_BODY = json.dumps(build_completion({"team": "billing"}).body).encode()
FAULTS = [
    lambda: build_error_response(429),
    lambda: build_error_response(500),
    lambda: build_error_response(529),
    lambda: build_error_response(200),
    lambda: build_error_response(502, "\0 \ud83d"),
    AbortedResponse,
    lambda: AbortedResponse(_VALID_BODY[:40]),
    lambda: AbortedResponse(_VALID_BODY[:40], drip=True),
    lambda: asyncio.Event().wait(),
    lambda: RawResponse(body=_VALID_BODY[:40]),
    lambda: RawResponse(body=b"\xff\xfe<html>"),
    lambda: RawResponse(body=b"[" * 100_000),
    lambda: RawResponse(body={"choices": [None], "usage": 3}),
    lambda: RawResponse(body=b" " * 11_000_000),
    lambda: build_completion('{"team": "bil', finish="length"),
    lambda: build_completion(None),
    lambda: build_completion("bill\0ing \udc00", model="\ud800"),
    lambda: build_completion('{"team": "\\ud800", "score": NaN, "reasoning": "\\udfff\\u0000"}'),
    lambda: build_completion(
        '{"team": {"sales": 1e999}, "score": 1, "reasoning": "\\ud800"}', tokens=(1e30, -1)
    ),
]


def test_under_mixed_faults_every_case_ends_with_one_answer_or_one_error(project, model):
    # A ticket's first calls to each model get faults; all of `FAULTS` are used.
    call_counts, shuffled = Counter(), random.Random(8).sample(range(120), 120)

    def reply(call):
        index = parse_ticket_number(call.text)
        call_counts[index, call.model] += 1
        fault_index = shuffled[index] if call.model == "good" else 119 - shuffled[index]
        faulty = fault_index < 2 * len(FAULTS) and call_counts[index, call.model] <= 1 + fault_index // len(
            FAULTS
        )
        return FAULTS[fault_index % len(FAULTS)]() if faulty else correct_reply(call)

    model.reply = reply
    cases = project.write("tickets.csv", build_tickets(120))
    options = ("--retries", 1, "--timeout", 3, "--concurrency", 32)
    run = project.json("run", write_judged_plan(project, model), cases, *options, code=3)
    rows = read_stored_rows(project, run["run"])
    assert (run["status"], len(rows), len({row["id"] for row in rows})) == ("completed", 120, 120)
    assert all((row["error"] is None) != (row["output"] is None) for row in rows)
    assert 0 < run["failed"] == sum(bool(row["error"]) for row in rows) == 120 - run["answered"]
    assert sum(row["attempts"] for row in rows) == count_ticket_calls(model).total()
    assert not [error for error in run["errors"] if "could not be processed" in error["error"]]
    for check in run["checks"].values():
        assert (
            sum(partition["scored"] + partition["failed"] for partition in (check, check["holdout"])) == 120
        )
    project.json("export", "latest", "--full")

    model.reply = correct_reply
    resumed = project.json("resume", "--timeout", 60)
    assert (resumed["answered"], resumed["checks"]["polite"]["failed"]) == (120, 0)
