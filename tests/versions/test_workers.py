"""A function that crashes, hangs or misbehaves fails its own case, and nothing else."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.project import wait_until
from tests.versions.support import PLAN, build_cases, find_stored_text, write_application

IMPORTS = "import asyncio, ctypes, multiprocessing, os, re, subprocess, sys, time\n"


def write_target(project, bad_line, kind="def"):
    """The target runs `bad_line` on C-3, while other calls are in flight."""
    wait = "await asyncio.sleep(0.01)" if kind == "async def" else "time.sleep(0.01)"
    body = f"    {wait}\n    if case['text'] == 'case 3':\n        {bad_line}\n    return 'good'\n"
    write_application(project, {"bot.py": f"{IMPORTS}{kind} answer(case):\n{body}"})


def get_errors(project):
    rows = project.json("sql", "SELECT reference, error FROM answers WHERE error IS NOT NULL")
    return {row["reference"]: row["error"] for row in rows}


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False)
    return state.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("os._exit(0)", "bot:answer ended its process with exit code 0."),
        ("ctypes.string_at(0)", "bot:answer ended its process with signal SIGSEGV."),
    ],
)
def test_a_crash_fails_its_case_by_name(project, line, message):
    write_target(project, line)
    result = project.cli("run", "plan.yaml", "cases.csv")
    assert get_errors(project) == {"C-3": message}
    assert "C-3" in result.out
    assert project.json("show", "latest")["answered"] == 23


def test_a_target_that_always_exits_gives_no_evidence(project):
    write_application(project, {"bot.py": "def answer(case): return 'good'"}, directory="base")
    write_application(project, {"bot.py": "import os\ndef answer(case): os._exit(0)"})
    arguments = ("gate", "plan.yaml", "--against", "base/plan.yaml", "--set", "cases.csv")
    assert project.json(*arguments, code=3)["gate"] == "no_evidence"


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("def", "time.sleep(1000)"),
        ("def", "re.match('(a+)+$', 'a' * 99 + 'b')"),
        ("async def", "time.sleep(1000)"),
        ("async def", "await asyncio.sleep(1000)"),
    ],
)
def test_a_hang_times_out_alone(project, kind, line):
    write_target(project, line, kind)
    project.cli("run", "plan.yaml", "cases.csv", "--timeout", 0.5, "--retries", 0)
    assert get_errors(project) == {
        "C-3": "No reply within 0.5 seconds. Raise --timeout if replies take that long."
    }


def test_calls_that_time_out_still_count_against_the_concurrency_limit(project, tmp_path_factory):
    control = tmp_path_factory.mktemp("control")
    # The system releases a lock when its holder is killed, so a third lock is needed only by a third call.
    source = f"""
        import fcntl, time
        def answer(case):
            for slot in range(3):
                with open({str(control)!r} + f"/{{slot}}", "w") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        continue
                    time.sleep(1000 if case["text"].endswith(("1", "2")) else 0.01)
                    return "good"
    """
    write_application(project, {"bot.py": source})
    options = ("--timeout", 0.3, "--retries", 0, "--concurrency", 2)
    run = project.json("run", "plan.yaml", "cases.csv", *options, code=3)
    assert (run["answered"], run["failed"]) == (18, 6)
    assert sorted(path.name for path in control.iterdir()) == ["0", "1"]


def test_blocking_work_in_an_async_function_is_not_counted_for_other_calls(project):
    source = """
        import time
        async def answer(case):
            started = time.perf_counter()
            time.sleep(0.1)
            return {"output": "good", "own_ms": (time.perf_counter() - started) * 1000}
    """
    write_application(project, {"bot.py": source, "cases.csv": build_cases(8)})
    project.cli("run", "plan.yaml", "cases.csv")
    (row,) = project.json(
        "sql", "SELECT median(latency_ms / (extra ->> 'own_ms')::DOUBLE) AS ratio FROM answers"
    )
    assert 1 <= row["ratio"] < 1.5


def test_blocking_work_between_awaits_gets_a_notice(project):
    source = f"{IMPORTS}async def answer(case):\n await asyncio.sleep(0)\n return time.sleep(0.1) or 'good'"
    write_application(project, {"bot.py": source, "cases.csv": build_cases(8)})
    assert "bot:answer is async but blocks the event loop" in project.cli("run", "plan.yaml", "cases.csv").err


@pytest.mark.parametrize(
    "source",
    [
        "from concurrent.futures import ProcessPoolExecutor\npool = ProcessPoolExecutor(2)\n"
        "def answer(case): return pool.submit(__import__('os').stat, '.').result() and 'good'",
        "import multiprocessing\ndef answer(case):\n"
        "    with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "        return pool.apply(str.lower, ['GOOD'])",
        "import os, subprocess\nos.write(1, b'noise')\n"
        "def answer(case): return subprocess.run(['echo', 'noise']) and 'good'",
        "import threading, time\nthreading.Thread(target=time.sleep, args=[1000]).start()\n"
        "def answer(case): return 'good'",
    ],
    ids=["module-level pool", "fork pool", "child that prints", "endless thread"],
)
def test_child_processes_and_threads_disturb_nothing(project, source):
    write_application(project, {"bot.py": source, "cases.csv": build_cases(16)})
    process = project.spawn("run", "plan.yaml", "cases.csv", "--json")
    out, err = process.communicate(timeout=100)
    assert process.returncode == 0, err
    assert json.loads(out)["checks"]["correct"]["right"] == 16
    assert ("noise" in err) == ("noise" in source)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_workers_and_their_children_end_with_the_command(
    project, tmp_path_factory, monkeypatch, signal_number
):
    control, temporary = tmp_path_factory.mktemp("control"), tmp_path_factory.mktemp("t")
    source = f"""{IMPORTS}
def answer(case):
    child = subprocess.Popen(["sleep", "1000"])
    open({str(control / "pids.tmp")!r}, "w").write(f"{{os.getpid()}} {{child.pid}} {{os.getcwd()}}")
    os.rename({str(control / "pids.tmp")!r}, {str(control / "pids")!r})
    re.match("(a+)+$", "a" * 99 + "b")
"""
    write_application(project, {"bot.py": source})
    project.cli("plan", "save", "plan.yaml")
    project.write("bot.py", "")
    monkeypatch.setenv("TMPDIR", str(temporary))
    process = project.spawn("run", "app", "cases.csv", "--concurrency", 1)
    wait_until((control / "pids").exists)
    *pids, working_directory = (control / "pids").read_text().split()
    assert all(map(is_running, pids)) and Path(working_directory).is_relative_to(temporary)
    os.kill(process.pid, signal_number)
    process.wait(timeout=60)
    wait_until(lambda: not any(map(is_running, pids)), seconds=20)
    assert not Path(working_directory).exists()


def test_a_metric_that_crashes_or_hangs_fails_its_case(project):
    checks = f"""{IMPORTS}
def check(fields):
    if fields["text"] == "case 3":
        os._exit(1)
    return time.sleep(1000) if fields["text"] == "case 4" else 1
"""
    plan = PLAN | {"metrics": {"correct": {"type": "python", "function": "checks:check", "timeout_s": 0.5}}}
    write_application(
        project, {"bot.py": "def answer(case): return 'good'", "checks.py": checks, "plan.yaml": plan}
    )
    project.cli("run", "plan.yaml", "cases.csv", code=3)
    rows = project.json("sql", "SELECT reference, error FROM results WHERE error IS NOT NULL ORDER BY 1")
    assert [tuple(row.values()) for row in rows] == [
        ("C-3", "checks:check ended its process with exit code 1."),
        ("C-4", "checks:check took over 0.5 s. Raise timeout_s."),
    ]


@pytest.mark.parametrize(
    "expression",
    [
        "os.environ['APP_API_KEY']",
        "os.environ['DATABASE_URL']",
        "os.environ['DATABASE_URL'].split(':')[2].split('@')[0]",
        "open('.env').read().split('=')[1]",
    ],
)
def test_secrets_in_errors_are_redacted(project, monkeypatch, expression):
    monkeypatch.setenv("APP_API_KEY", "hunter-key-0123")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:hunter-password@db/app")
    failure = f"raise ValueError({expression})"
    write_application(project, {"bot.py": f"import os\n{failure}", ".env": "OTHER_TOKEN=hunter-token-0123"})
    message = project.cli("run", "plan.yaml", "cases.csv", code=2).err
    assert "[secret]" in message and "hunter" not in message

    plan = PLAN | {"metrics": {"correct": {"type": "python", "function": "bot:check"}}}
    source = f"import os\ndef answer(case): return 'good'\ndef check(output): {failure}"
    write_application(project, {"bot.py": source, "plan.yaml": plan})
    result = project.cli("run", "plan.yaml", "cases.csv", code=3)
    assert "[secret]" in result.out and "hunter" not in result.out + result.err
    assert "hunter" not in project.cli("sql", "SELECT error FROM results").out
    assert find_stored_text(project, "hunter") == []
