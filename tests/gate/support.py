"""Targets and settings that several tests share."""

import time

from tests.project import TEAM_QUESTION, TEAMS, wait_until

REGRESSION_MESSAGE = "On tickets, version 2 against version 1: Routing team is worse (9 broke, 0 fixed)."

# Logs each call. `fault` is a line of Python that may use the ticket's number, `n`.
_BOT_SOURCE = """import os, pathlib, signal, time
HERE = pathlib.Path(__file__).parent

def answer(case):
    n = int(case["text"].split()[1])
    with (HERE / "asked").open("a") as asked:
        asked.write(f"{{n}}\\n")
    {fault}
    return {{"team": {teams}[n % 3]}}
"""


def write_python_plan(project, fault="pass", name="support", directory="."):
    project.write(f"{directory}/bot.py", _BOT_SOURCE.format(fault=fault, teams=TEAMS))
    target = {"kind": "python", "function": "bot:answer"}
    plan = {"name": name, "target": target, "questions": {"team": TEAM_QUESTION}}
    return project.write(f"{directory}/{name}.yaml", plan)


def get_called_ids(project, directory="."):
    """Return the sorted ticket numbers that the Python target was called with."""
    path = project.directory / directory / "asked"
    return sorted(map(int, path.read_text().split())) if path.exists() else []


def write_gate_settings(project, **gate):
    project.write("evalpipe.yaml", {"plans": {"support": {"gate": gate}}})


def list_violation_causes(result):
    return sorted(violation["cause"] for violation in result["objections"])


def wait_for_daemon(condition):
    """Wait for `condition`, polling slowly: under load, a daemon takes minutes and needs the CPU."""
    return wait_until(lambda: condition() or time.sleep(0.5), 400)
