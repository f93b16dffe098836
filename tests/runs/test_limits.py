"""Endpoint limits only delay a run. Timing assertions are lower bounds, so load cannot fail them."""

import asyncio

import pytest

from benchmarks.mock_model import Limit
from tests.project import build_tickets, parse_ticket_number, wait_until
from tests.runs.support import (
    ResponseGate,
    build_error_response,
    correct_reply,
    count_ticket_calls,
    read_stored_rows,
    wait_for_exit,
    wait_for_stderr,
    write_judged_plan,
)


def write_endpoint_limits(project, model, **limits):
    project.write("evalpipe.yaml", {"endpoints": [{"url": model.url, **limits}]})


def measure_elapsed_seconds(calls):
    return calls[-1].time - calls[0].time


def test_retry_after_pauses_every_caller_and_is_not_latency(project, model):
    model.reply = lambda call: (
        build_error_response(429, headers={"Retry-After": "2"})
        if call is model.calls[0]
        else correct_reply(call)
    )
    cases = project.write("tickets.csv", build_tickets(2))
    result = project.cli("run", write_judged_plan(project, model), cases, "--concurrency", 1, "--json")
    rows = read_stored_rows(project, result.json["run"])
    assert sorted((row["attempts"], row["status"]) for row in rows) == [(1, 200), (2, 200)]
    # The other case was waiting for the slot, and was paused too.
    assert max(row["latency_ms"] for row in rows) / 1000 < 2 <= measure_elapsed_seconds(model.calls[:2])
    assert "2 of 2 done, 0 failed, 1 retry." in result.err


def test_rate_limit_consumes_no_retries_after_first_success(project, model):
    model.reply = lambda call: build_error_response(429) if 2 < len(model.calls) < 14 else correct_reply(call)
    run = project.json(
        "run", project.plan(model), project.write("tickets.csv", build_tickets(5)), "--concurrency", 1
    )
    assert (run["answered"], len(model.calls)) == (5, 16) and max(count_ticket_calls(model).values()) > 5


def test_throttling_before_first_response_fails_no_case(project, model):
    async def reply(call):
        if call is not model.calls[0] and len(model.calls) < 40:
            return build_error_response(429)
        while len(model.calls) < 40:
            await asyncio.sleep(0.01)
        return correct_reply(call)

    model.reply = reply
    run = project.json(
        "run", project.plan(model), project.write("tickets.csv", build_tickets(4)), "--timeout", 60
    )
    assert (run["answered"], run["failed"]) == (4, 0)


def test_adaptive_rate_meets_undeclared_limit_without_failures(project, model):
    bucket = Limit("bucket", rate=100, seconds=0.1)
    model.reply = lambda call: build_error_response(429) if bucket.wait(call.time) else correct_reply(call)
    run = project.json("run", project.plan(model), project.write("tickets.csv", build_tickets(300)))
    # Retrying at once, as the server allows, would be refused several times for each answer.
    assert (run["answered"], run["failed"]) == (300, 0) and len(model.calls) < 450


def test_other_errors_still_back_off_after_429(project, model):
    def reply(call):
        if len(model.calls) == 10:
            return build_error_response(429, headers={})
        failing = (
            parse_ticket_number(call.text) == parse_ticket_number(model.calls[:12][-1].text)
            and len(model.calls) >= 12
        )
        return build_error_response(503, headers={}) if failing else correct_reply(call)

    model.reply = reply
    cases = project.write("tickets.csv", build_tickets(45))
    assert project.json("run", project.plan(model), cases, "--retries", 3, code=None)["failed"] == 1
    attempts = [call for call in model.calls if call.text == model.calls[11].text]
    assert measure_elapsed_seconds(attempts[-2:]) >= 1.5


@pytest.mark.dagster
def test_slow_call_does_not_block_later_batches(project, model):
    async def reply(call):
        while call is model.calls[0] and len(model.calls) < 30:
            await asyncio.sleep(0.01)
        return correct_reply(call)

    model.reply = reply
    options = ("--batch-size", 8, "--concurrency", 3, "--timeout", 60)
    run = project.json("run", project.plan(model), project.write("tickets.csv", build_tickets(30)), *options)
    assert (run["answered"], len(model.calls), model.max_in_flight <= 3) == (30, 30, True)


def test_limits_hold_across_processes_batches_and_roles(project, model):
    async def reply(call):
        await response_gate.reply(call)
        await asyncio.sleep(0.1)
        return correct_reply(call)

    response_gate, model.reply = ResponseGate(model), reply
    write_endpoint_limits(project, model, concurrency=3, take_turns=False)
    plan, cases = (
        write_judged_plan(project, model, judge={"model": "good"}),
        project.write("tickets.csv", build_tickets(8)),
    )
    runs = [project.spawn("run", plan, cases, "--batch-size", 4, "--json") for _ in range(2)]
    wait_until(
        lambda: [run["status"] for run in project.json("runs")] == ["running"] * 2 and model.in_flight == 3
    )
    response_gate.opened.set()
    assert [wait_for_exit(run).json["checks"]["polite"]["right"] for run in runs] == [8, 8]
    assert (len(model.calls), model.max_in_flight) == (32, 3)

    write_endpoint_limits(project, model, requests_per_minute=600, take_turns=False)
    runs = [project.spawn("run", plan, cases, "--batch-size", 4, "--json") for _ in range(2)]
    rows = [read_stored_rows(project, wait_for_exit(run).json["run"], "*") for run in runs]
    starts = [row["started"] for row in rows[0] + rows[1]]
    assert len(starts) == 32
    # Without the limit, the three calls that may be in flight would start together.
    starts.sort()
    assert min(later - earlier for earlier, later in zip(starts, starts[2:], strict=False)) > 0.05


def test_token_limit_uses_reported_usage_and_increase_applies_immediately(project, model):
    plan = project.plan(model)
    project.cli("run", plan, project.write("one.csv", build_tickets(1)), "--tokens-per-minute", 0.001)
    cases = project.write("tickets.csv", build_tickets(6))
    run = project.json("run", plan, cases, "--tokens-per-minute", 15 * 600, "--concurrency", 1)
    starts = [row["started"] for row in read_stored_rows(project, run["run"])]
    assert max(starts) - min(starts) > 4 * 0.1


def test_runs_are_serialized_per_target_but_not_per_judge(project, model):
    ResponseGate(model)
    plan, cases = project.plan(model), project.write("tickets.csv", build_tickets(4))
    first = project.spawn("run", plan, cases)
    wait_until(lambda: model.in_flight == 4)
    second = project.spawn("run", plan, project.write("more.csv", build_tickets(4, start=4)))
    wait_for_stderr(second, "which uses the same endpoint")
    assert [run["status"] for run in project.json("runs")] == ["queued", "running"]
    assert len(model.calls) == 4

    model.reply = correct_reply
    other = write_judged_plan(project, model, judge={"model": "good"}, model="other")
    assert project.json("run", other, cases)["checks"]["polite"]["right"] == 4
    first.kill()  # A killed run releases the endpoint.
    assert wait_for_exit(second).code == 0
