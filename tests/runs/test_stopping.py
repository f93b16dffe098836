"""A stopped run keeps its answers, and `resume` runs the remaining cases."""

import os
import signal
import subprocess
import sys

import pytest

from tests.project import build_tickets, wait_until
from tests.runs.support import (
    ResponseGate,
    correct_reply,
    count_ticket_calls,
    wait_for_exit,
    wait_for_stderr,
    write_judged_plan,
)


def start_blocked_run(project, model, *options):
    """Start a run of 20 cases, and wait until four are answered and two are in flight."""
    response_gate = ResponseGate(model, free=4)
    cases = project.write("tickets.csv", build_tickets(20))
    process = project.spawn("run", project.plan(model), cases, "--concurrency", 2, "--json", *options)
    wait_until(lambda: len(model.calls) == 6)
    return response_gate, process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_drains_in_flight_calls_and_resume_uses_original_inputs(project, model, number):
    response_gate, process = start_blocked_run(project, model)
    assert [(run["status"], run["answered"]) for run in project.json("runs")] == [("running", 4)]
    process.send_signal(number)
    wait_for_stderr(process, "Stopping")
    response_gate.opened.set()
    stopped = wait_for_exit(process)
    assert (stopped.code, stopped.json["status"]) == (3, "cancelled")
    assert stopped.json["answered"] == len(model.calls)
    assert "partial" in project.cli("show", "latest").out

    project.cli(
        "set", "import", "tickets", project.write("tickets.csv", build_tickets(30)[::-1]), "--replace"
    )
    project.cli("plan", "save", project.plan(model, prompt="Edited: {{ text }}"))
    resumed = project.json("resume")
    assert [resumed[key] for key in ("status", "answered", "version", "revision")] == ["completed", 20, 1, 1]
    assert count_ticket_calls(model) == dict.fromkeys(range(20), 1)
    assert not any("Edited" in call.text for call in model.calls)


def test_a_second_ctrl_c_drops_the_calls_in_flight(project, model):
    _, process = start_blocked_run(project, model)
    process.send_signal(signal.SIGINT)
    wait_for_stderr(process, "Stopping")
    process.send_signal(signal.SIGINT)
    assert wait_for_exit(process).code == 130
    run_summary = project.json("show", "latest")
    assert (run_summary["status"], run_summary["answered"], run_summary["reason"]) == (
        "cancelled",
        4,
        "It was interrupted.",
    )


def test_ctrl_c_during_start_up_leaves_no_traceback(project):
    command = [sys.executable, "-X", "importtime", "-m", "eval_pipeline", "run", "plan.yaml", "cases.csv"]
    os.mkfifo("evalpipe.yaml")  # Reading it waits, so the command cannot end before the signal.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        wait_for_stderr(process, "click")
        process.send_signal(signal.SIGINT)
        assert wait_for_exit(process).code == 130


@pytest.mark.dagster
def test_keyboard_interrupt_propagates_after_answers_are_stored(project, model):
    import eval_pipeline

    def reply(call):
        if len(model.calls) == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return response_gate.reply(call)

    response_gate, model.reply = ResponseGate(model), reply
    handler = signal.signal(
        signal.SIGINT, lambda *_: (response_gate.opened.set(), signal.default_int_handler(*_))
    )
    try:
        with pytest.raises(KeyboardInterrupt):
            eval_pipeline.run(project.plan(model), project.write("tickets.csv", build_tickets(20)))
    finally:
        signal.signal(signal.SIGINT, handler)
    assert eval_pipeline.show("latest").answered == len(model.calls)


def test_cancel_preserves_answers_and_records_user(project, model, monkeypatch):
    monkeypatch.setenv("EVALPIPE_USER", "tester")
    response_gate, process = start_blocked_run(
        project, model, "--batch-size", 10, "--requests-per-minute", 600
    )
    cancelling = project.spawn("cancel", "latest", "--json")
    wait_until(lambda: list(project.home.glob("runs/*/stop.json")))
    response_gate.opened.set()
    cancelled, stopped = wait_for_exit(cancelling), wait_for_exit(process)
    assert (cancelled.code, stopped.code, cancelled.json) == (0, 3, stopped.json)
    assert (stopped.json["status"], stopped.json["reason"]) == ("cancelled", "tester cancelled it.")
    assert stopped.json["answered"] == len(model.calls) < 20


def test_killed_run_is_failed_and_concurrent_resumes_repeat_no_call(project, model):
    response_gate, process = start_blocked_run(project, model)
    process.kill()
    process.wait()
    run_summary = project.json("show", "latest")
    assert (run_summary["status"], run_summary["reason"], run_summary["answered"]) == (
        "failed",
        "Its process died.",
        4,
    )

    model.calls.clear()
    resumes = [project.spawn("resume", "--json") for _ in range(2)]
    assert sorted(resume.stderr.readline().split()[0] for resume in resumes) == ["Another", "Run"]
    response_gate.opened.set()
    assert [(result.code, result.json["answered"]) for result in map(wait_for_exit, resumes)] == [(0, 20)] * 2
    assert list(count_ticket_calls(model).values()) == [1] * 16


def test_queued_run_can_be_cancelled_or_resumed_and_completed_run_is_unchanged(project, model):
    queued = project.json(
        "run", project.plan(model), project.write("tickets.csv", build_tickets(5)), "--queue"
    )
    assert (queued["status"], project.json("cancel", "latest")["status"]) == ("queued", "cancelled")
    assert (project.json("resume", "--queue")["status"], model.calls) == ("queued", [])
    finished = project.json("resume")
    assert (finished["status"], len(model.calls)) == ("completed", 5)
    assert project.json("resume", "latest") == project.json("cancel", "latest") == finished
    assert "No run has cases left" in project.cli("resume", code=2).err


def test_the_spend_cap_counts_the_judge_and_can_be_raised(project, model):
    model.reply = correct_reply
    price = {"price": {"input": 500, "output": 0}}  # Half a cent for the mock's ten tokens.
    plan = write_judged_plan(project, model, judge=price, target=price)
    cases = project.write("tickets.csv", build_tickets(100))
    capped = project.json("run", plan, cases, "--max-cost", 0.25, "--concurrency", 4, code=3)
    assert (capped["status"], "spend cap" in capped["reason"]) == ("cancelled", True)
    assert 50 <= (calls := len(model.calls)) < 50 + 2 * 4
    assert capped["cost_usd"]["total"] == pytest.approx(calls * 0.005)
    assert (project.json("resume", code=3)["status"], len(model.calls)) == ("cancelled", calls)
    resumed = project.json("resume", "--max-cost", 1)
    assert (resumed["status"], resumed["cost_usd"]["total"], len(model.calls)) == ("completed", 1, 200)
