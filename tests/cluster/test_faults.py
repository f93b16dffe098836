"""Crashed and misconfigured workers and brokers."""

import json
import os
import signal
import sys
from collections import Counter
from urllib.parse import urlsplit

from tests.cluster import local
from tests.cluster.support import (
    dump_database,
    get_dagster_status,
    get_passwords,
    list_dagster_events,
    query_postgres,
    read_logged_calls,
    write_bot_plan,
    write_settings,
)
from tests.project import build_tickets, wait_until
from tests.runs.support import read_stored_rows, wait_for_exit, wait_for_stderr

CASE_COUNT = 45


def start_blocked_run(project, workers, fault="pass"):
    """Start a run and wait until each batch has stored three answers, with other calls in flight."""
    project.get_control_path("hold").touch()
    project.get_control_path("calls").unlink(missing_ok=True)
    arguments = (
        write_bot_plan(project, fault),
        project.write("tickets.csv", build_tickets(CASE_COUNT)),
        "--batch-size",
        15,
    )
    process = project.spawn("run", *arguments, "--concurrency", 100, "--json")

    def is_held():
        counts = Counter(call.process for call in read_logged_calls(project))
        held = len(counts) == workers and min(counts.values()) > 3
        return held and project.json("runs")[0]["answered"] == 3 * workers

    wait_until(is_held, 120)
    return process


def finish_run(project, process):
    """Assert that the run completes and repeats only in-flight calls. Return the step retry count."""
    stored = {row["reference"] for row in project.json("export", "latest") if row["output"]}
    project.get_control_path("hold").unlink()
    run = wait_for_exit(process).json
    assert (run["status"], run["answered"], run["checks"]["team"]["rate"]) == ("completed", CASE_COUNT, 1)
    assert len(read_stored_rows(project, run["run"])) == CASE_COUNT
    call_counts = Counter(f"T-{call.ticket}" for call in read_logged_calls(project))
    assert stored
    assert ({call_counts[reference] for reference in stored}, len(call_counts)) == ({1}, CASE_COUNT)
    assert get_dagster_status(run["dagster_run"]) == "SUCCESS"
    return len(list_dagster_events(run["dagster_run"], "STEP_UP_FOR_RETRY"))


def test_run_completes_after_sigkill_of_batch_pool_process_or_worker(isolated_project):
    isolated_project.start(2)
    # The function has forked a helper, which must not keep the batch alive.
    process = start_blocked_run(isolated_project, 2, "if not os.fork(): time.sleep(600); os._exit(0)")
    os.kill(read_logged_calls(isolated_project)[0].process, signal.SIGKILL)
    assert finish_run(isolated_project, process) == 1

    # The batch's own process goes on, so nothing is lost.
    process = start_blocked_run(isolated_project, 2)
    os.kill(read_logged_calls(isolated_project)[0].pool_process, signal.SIGKILL)
    assert finish_run(isolated_project, process) == 0

    process = start_blocked_run(isolated_project, 2)
    os.killpg(read_logged_calls(isolated_project)[0].worker, signal.SIGKILL)
    assert finish_run(isolated_project, process) == 1


def test_run_completes_after_broker_restart_or_worker_shutdown(isolated_project):
    (worker,) = isolated_project.start(1)
    process = start_blocked_run(isolated_project, 1)
    wait_until(lambda: len(list(isolated_project.home.glob("runs/*/tasks/*/*.task"))) == 3)
    address = urlsplit(os.environ[local.BROKER_ENV])
    isolated_project.redis.close()
    isolated_project.redis.enter_context(local.run_redis(address.port, address.password))
    assert finish_run(isolated_project, process) == 0

    # Ctrl-C in the worker's terminal: it finishes its batch, and the next worker does the rest.
    process = start_blocked_run(isolated_project, 1)
    os.killpg(worker.pid, signal.SIGINT)
    isolated_project.start(1)
    assert finish_run(isolated_project, process) == 0
    assert worker.wait(60) == 0


def test_run_fails_after_repeated_batch_crashes_or_loss_of_last_worker(isolated_project):
    (worker,) = isolated_project.start(1)
    plan = write_bot_plan(isolated_project, "os.kill(BATCH, signal.SIGKILL)")
    run = isolated_project.json("run", plan, isolated_project.write("tickets.csv", build_tickets(1)), code=3)
    assert (run["status"], len(read_logged_calls(isolated_project))) == ("failed", 4)
    assert f"A batch's process died on the worker {worker.pid}@" in run["reason"]

    write_settings(isolated_project, {"patience": 10})
    process = start_blocked_run(isolated_project, 1)
    os.killpg(worker.pid, signal.SIGKILL)
    run = wait_for_exit(process).json
    assert (run["status"], run["answered"]) == ("failed", 3)
    assert "No worker is listening" in run["reason"]


def test_workers_drop_the_batches_of_a_killed_command(isolated_project):
    isolated_project.start(1)
    process = start_blocked_run(isolated_project, 1)
    wait_until(lambda: len(list(isolated_project.home.glob("runs/*/tasks/*/*.task"))) == 3)
    process.kill()
    process.wait()
    isolated_project.get_control_path("hold").unlink()
    wait_until(lambda: isolated_project.json("runs")[0]["status"] == "failed")
    # The worker takes these only after the dead run's.
    isolated_project.cli(
        "run", "bot", isolated_project.write("other.csv", build_tickets(1, start=CASE_COUNT))
    )
    assert len({call.process for call in read_logged_calls(isolated_project)}) == 2
    assert isolated_project.json("resume")["answered"] == CASE_COUNT
    assert sorted(call.ticket for call in read_logged_calls(isolated_project)) == list(range(CASE_COUNT + 1))


def test_run_fails_during_postgres_outage_and_is_resumable(isolated_project):
    isolated_project.start(1)
    process = start_blocked_run(isolated_project, 1)
    server, _, database = os.environ[local.POSTGRES_ENV].rpartition("/")
    query_postgres(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false", f"{server}/postgres")
    isolated_project.get_control_path("hold").unlink()
    out, _ = process.communicate(timeout=240)
    assert (process.returncode, json.loads(out)["status"]) == (3, "failed")
    assert "Dagster cannot use its records in Postgres" in json.loads(out)["reason"]

    query_postgres(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true", f"{server}/postgres")
    wait_until(lambda: isolated_project.json("runs")[0]["status"] == "failed")
    assert isolated_project.json("resume")["answered"] == CASE_COUNT
    assert sorted(call.ticket for call in read_logged_calls(isolated_project)) == list(range(CASE_COUNT))


def test_each_misconfiguration_has_a_specific_error(
    isolated_project, database_factory, model, monkeypatch, exit_stack, tmp_path_factory
):
    outputs, cases = [], isolated_project.write("tickets.csv", build_tickets(3))

    def get_failure_reason(plan):
        result = isolated_project.cli("run", plan, cases, "--json", code=3)
        outputs.append(result.out + result.err)
        assert result.json["status"] == "failed"
        return result.json["reason"]

    def get_failure_reason_with_worker(plan, **environment):
        with local.run_workers(1, isolated_project.directory, os.environ | environment):
            return get_failure_reason(plan)

    plan = isolated_project.plan(model)
    waiting = isolated_project.spawn("run", plan, cases, "--json")
    wait_for_stderr(
        waiting,
        "No worker is listening on the broker in EVALPIPE_BROKER_URL. Start one with `evalpipe worker`.",
    )
    waiting.send_signal(signal.SIGINT)
    assert wait_for_exit(waiting).json["status"] == "cancelled"

    other_home = str(tmp_path_factory.mktemp("elsewhere"))
    assert f"cannot see it in {other_home}" in get_failure_reason_with_worker(plan, EVALPIPE_HOME=other_home)
    assert "lacks the run" in get_failure_reason_with_worker(plan, **{local.POSTGRES_ENV: database_factory()})

    # What only the command's machine has: a key, and an installed module.
    (worker,) = isolated_project.start(1)
    monkeypatch.setenv("ONLY_HERE_KEY", "a-key-of-some-length")
    reason = get_failure_reason(isolated_project.plan(model, target={"api_key_env": "ONLY_HERE_KEY"}))
    assert f"The worker {worker.pid}@" in reason and "ONLY_HERE_KEY is not set" in reason
    site_directory = tmp_path_factory.mktemp("site-packages", numbered=False)
    (site_directory / "only_here.py").write_text("def answer(case): return 'billing'")
    sys.path.append(str(site_directory))
    exit_stack.callback(sys.path.remove, sys.path[-1])
    target = {"kind": "python", "function": "only_here:answer"}
    questions = {"team": {"type": "choice", "options": ["billing", "technical", "sales"]}}
    reason = get_failure_reason(
        isolated_project.write("here.yaml", {"name": "here", "target": target, "questions": questions})
    )
    assert f"The worker {worker.pid}@" in reason and "'only_here:answer'" in reason

    secrets, url = get_passwords(), os.environ[local.BROKER_ENV]
    with monkeypatch.context() as patch:
        patch.setenv(local.BROKER_ENV, url.replace(secrets[0], f"{secrets[0]}x"))
        assert "The broker in EVALPIPE_BROKER_URL cannot be used: invalid" in get_failure_reason(plan)
    assert model.calls == []
    logs = [log.read_text() for log in isolated_project.directory.glob("worker-*.log")]
    assert not [secret for secret in secrets if secret in "".join([*outputs, *logs, dump_database()])]
