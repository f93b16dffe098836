"""Runs on the two long-lived workers of .ci/cluster."""

import asyncio
import os
import signal
import threading

import eval_pipeline
from tests.cluster.support import (
    dump_database,
    get_passwords,
    list_run_workers,
    read_logged_calls,
    write_bot_plan,
    write_settings,
)
from tests.project import build_tickets, get_team, get_wrong_team, parse_ticket_number, wait_until
from tests.runs.support import (
    ResponseGate,
    correct_reply,
    count_ticket_calls,
    find_files_containing,
    read_stored_rows,
    wait_for_exit,
    wait_for_stderr,
    write_greeting_plan,
    write_judged_plan,
)


def count_started_batches(project):
    """Count the newest run's batch locks, which are acquired before any call."""
    return len(list(project.home.glob(f"runs/{project.json('runs')[0]['run']}/locks/batch-*")))


def start_run_on_both_workers(project, model, *arguments):
    """Start a run and block its responses until each worker has a batch."""
    original_reply, both_started = model.reply, threading.Event()

    async def reply(call):
        while not both_started.is_set():
            await asyncio.sleep(0.01)
        answer = original_reply(call)
        return await answer if asyncio.iscoroutine(answer) else answer

    model.reply = reply
    process = project.spawn("run", *arguments, "--json")
    wait_until(lambda: model.calls and count_started_batches(project) == 2, 120)
    both_started.set()
    return process


def test_two_workers_give_the_results_of_one_process(shared_project, model, monkeypatch):
    def reply(call):
        index = parse_ticket_number(call.text)
        if call.model == "judge":
            return {"score": index % 4 / 3, "reasoning": f"Ticket {index}."}
        return {"team": get_wrong_team(index) if index % 7 == 0 else get_team(index)}

    def get_results(run):
        rows = shared_project.json("export", run["run"])
        deterministic_rows = [
            {key: row[key] for key in row if key not in ("run", "latency_ms")} for row in rows
        ]
        return run["status"], run["answered"], run["checks"], deterministic_rows

    model.reply = reply
    arguments = (
        write_judged_plan(shared_project, model, name="equal"),
        shared_project.write("equal.csv", build_tickets(120)),
    )
    result = wait_for_exit(start_run_on_both_workers(shared_project, model, *arguments))
    assert (result.json["answered"], len(list_run_workers(result.json["dagster_run"]))) == (120, 2)
    assert count_ticket_calls(model) == count_ticket_calls(model, "judge") == dict.fromkeys(range(120), 1)
    on_workers = get_results(result.json)

    for password in get_passwords():
        assert password not in result.out + result.err + dump_database()
        assert find_files_containing(shared_project.home.parent, password) == []

    monkeypatch.setenv("EVALPIPE_HOME", str(shared_project.directory / "alone"))
    shared_project.write("evalpipe.yaml", {})
    assert get_results(shared_project.json("run", *arguments)) == on_workers


def test_concurrency_and_the_rate_limit_hold_across_workers(shared_project, model):
    async def reply_with_delay(call):
        await asyncio.sleep(0.05)
        return correct_reply(call)

    model.reply = reply_with_delay
    arguments = (
        shared_project.plan(model, name="limited"),
        shared_project.write("limited.csv", build_tickets(60)),
        "--batch-size",
        30,
    )
    write_settings(shared_project, endpoints=[{"url": model.url, "concurrency": 3}])
    run = wait_for_exit(start_run_on_both_workers(shared_project, model, *arguments)).json
    assert (run["answered"], model.max_in_flight, len(list_run_workers(run["dagster_run"]))) == (60, 3, 2)

    model.calls.clear()
    write_settings(shared_project, endpoints=[{"url": model.url, "requests_per_minute": 600}])
    run = wait_for_exit(start_run_on_both_workers(shared_project, model, *arguments)).json
    starts = sorted(row["started"] for row in read_stored_rows(shared_project, run["run"]))
    # Each worker alone would send ten a second. Load can delay the start timestamp, hence the margin.
    assert all(late - early > 3 for early, late in zip(starts, starts[40:], strict=False))
    assert (len(starts), len(list_run_workers(run["dagster_run"]))) == (60, 2)


def test_the_spend_cap_holds_across_workers_and_python_resumes_the_run(shared_project, model):
    # Each call costs a cent.
    plan = shared_project.plan(model, name="capped", target={"price": {"input": 1000, "output": 0}})
    cases = shared_project.write("capped.csv", build_tickets(120))
    flags = ("--max-cost", 0.4, "--concurrency", 4, "--batch-size", 40)
    stopped = wait_for_exit(start_run_on_both_workers(shared_project, model, plan, cases, *flags))
    assert (stopped.code, stopped.json["status"]) == (3, "cancelled")
    assert "spend cap" in stopped.json["reason"]
    assert 40 <= stopped.json["answered"] == len(model.calls) <= 40 + 2 * 4

    resumed = eval_pipeline.resume(stopped.json["run"], calls=eval_pipeline.CallOptions(max_cost=5))
    assert (resumed.status, count_ticket_calls(model)) == ("completed", dict.fromkeys(range(120), 1))
    assert list_run_workers(resumed.dagster_run)


def test_ctrl_c_and_cancel_store_the_calls_in_flight(shared_project, model):
    plan, cases = (
        shared_project.plan(model, name="stopped"),
        shared_project.write("stopped.csv", build_tickets(120)),
    )
    response_gate = ResponseGate(model, free=5)
    process = shared_project.spawn("run", plan, cases, "--concurrency", 4, "--batch-size", 30, "--json")
    wait_until(lambda: len(model.calls) == 9, 120)
    process.send_signal(signal.SIGINT)
    wait_for_stderr(process, "Stopping.")
    response_gate.opened.set()
    run = wait_for_exit(process).json
    assert run["status"] == "cancelled"
    before = run["answered"]
    assert 9 <= before == len(model.calls) < 20

    response_gate = ResponseGate(model, free=5)
    process = shared_project.spawn("resume", run["run"], "--json")
    wait_until(lambda: len(model.calls) == before + 9, 120)
    cancel = shared_project.spawn("cancel", run["run"])
    wait_until((shared_project.home / "runs" / run["run"] / "stop.json").exists)
    response_gate.opened.set()
    run = wait_for_exit(process).json
    assert (run["status"], wait_for_exit(cancel).code) == ("cancelled", 0)
    assert run["answered"] == len(model.calls) < 40

    assert shared_project.json("resume", run["run"])["status"] == "completed"
    assert count_ticket_calls(model) == dict.fromkeys(range(120), 1)


def test_run_waiting_for_an_endpoint_occupies_no_worker(shared_project, model):
    plan, response_gate = shared_project.plan(model, name="turns"), ResponseGate(model)
    first = shared_project.spawn(
        "run", plan, shared_project.write("first.csv", build_tickets(30)), "--batch-size", 10
    )
    wait_until(lambda: model.calls, 120)
    second = shared_project.spawn(
        "run", plan, shared_project.write("second.csv", build_tickets(30, start=30)), "--batch-size", 10
    )
    wait_for_stderr(second, "which uses the same endpoint")
    response_gate.opened.set()
    assert (wait_for_exit(first).code, wait_for_exit(second).code) == (0, 0)
    assert [parse_ticket_number(call.text) >= 30 for call in model.calls] == [False] * 30 + [True] * 30


GREETER_SOURCE = """
import multiprocessing, os, pathlib
import words

seen = []

def answer(case):
    import late
    seen.append(case)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(len, ("",))
    before = os.environ.get("LEFT_BEHIND", "nothing")
    os.environ["LEFT_BEHIND"] = "something"
    return f"Hello {words.WORD} {late.WORD} {pathlib.Path('word').read_text()} {len(seen)} {before}"
"""


def test_batches_share_no_process_state(shared_project):
    plan, cases = (
        write_greeting_plan(shared_project, GREETER_SOURCE),
        shared_project.write("fresh.csv", build_tickets(3)),
    )
    # No version notices these edits, as the plan names none of the files.
    for word in ("one", "three"):
        for module in ("words.py", "late.py"):
            shared_project.write(module, f"WORD = {word!r}")
        shared_project.write("word", word)
        run = shared_project.json("run", plan, cases, "--batch-size", 1, "--concurrency", 1)
        outputs = [row["output"] for row in read_stored_rows(shared_project, run["run"])]
        first_outputs = [output for output in outputs if output.endswith(" 1 nothing")]
        # Cases fall into batches by their hashes, so a batch may have none or several.
        assert len(first_outputs) == len(
            list(shared_project.home.glob(f"runs/{run['run']}/rows/answers/*.parquet"))
        )
        assert {tuple(output.split()[1:4]) for output in outputs} == {(word,) * 3}


def test_a_gate_that_stops_early_calls_only_from_workers(shared_project):
    cases = shared_project.write("gated.csv", build_tickets(400))
    write_settings(shared_project, {"batches": 2})
    shared_project.cli("publish", write_bot_plan(shared_project, name="gated"), "--first")
    shared_project.cli("run", "gated", cases)
    worse = write_bot_plan(shared_project, "n += n % 2", name="gated")
    result = shared_project.json("gate", worse, "--set", "gated", "--early-stop", code=4)
    assert result["checks"]["team"]["verdict"] == "worse"
    assert 400 < len(read_logged_calls(shared_project)) < 800
    assert os.getpgrp() not in {call.worker for call in read_logged_calls(shared_project)}
