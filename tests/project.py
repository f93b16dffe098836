"""A project directory with an empty store, and helpers that run the CLI in it."""

import csv
import io
import json
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import yaml

from eval_pipeline.cli.main_group import run_command

TEAMS = ("billing", "technical", "sales")
TEAM_QUESTION = {"title": "Routing team", "type": "choice", "ask": "Which team?", "options": list(TEAMS)}


def parse_ticket_number(text):
    """Return the number of the ticket in the prompt `text`."""
    return int(text.split("ticket ")[1].split()[0])


def get_team(number):
    return TEAMS[number % 3]


def get_wrong_team(number):
    return TEAMS[(number + 1) % 3]


def build_tickets(count, start=0):
    return [
        {"reference": f"T-{number}", "text": f"ticket {number} text", "expected.team": get_team(number)}
        for number in range(start, start + count)
    ]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def _reject_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


@dataclass
class CliResult:
    code: int
    data: bytes
    err: str

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.data, parse_constant=_reject_constant)


class ProjectFixture:
    def __init__(self, directory):
        self.directory, self.home = directory, directory / ".evalpipe"
        self._processes = []

    def get_control_path(self, name):
        """Return a path outside the project, for a file that steers a target and is not in its version."""
        directory = self.directory.with_name(f"{self.directory.name}-control")
        directory.mkdir(exist_ok=True)
        return directory / name

    def cli(self, *arguments, code=0):
        """Run the command in this process, and assert its exit code unless `code` is None."""
        stdout, stderr = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            with redirect_stdout(stdout), redirect_stderr(stderr):
                exit_code = run_command([str(argument) for argument in arguments])
        finally:
            for signal_number, handler in handlers.items():
                signal.signal(signal_number, handler)
        result = CliResult(exit_code, stdout.buffer.getvalue(), stderr.getvalue())
        assert code in (None, result.code), f"exit {result.code}\n{result.out}\n{result.err}"
        return result

    def json(self, *arguments, code=0):
        return self.cli(*arguments, "--json", code=code).json

    def spawn(self, *arguments):
        """Start the command in a subprocess, which is killed when the test ends."""
        command = [sys.executable, "-m", "eval_pipeline", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._processes.append(subprocess.Popen(command, cwd=self.directory, text=True, **pipes))
        return self._processes[-1]

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()

    def write(self, name, content):
        """Write `content` to `name`: a string verbatim, otherwise in the format of the file extension."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".yaml":
            path.write_text(yaml.safe_dump(content, sort_keys=False))
        elif path.suffix == ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in content))
        else:
            with path.open("w", newline="") as file:
                writer = csv.DictWriter(file, list(dict.fromkeys(key for row in content for key in row)))
                writer.writeheader()
                writer.writerows(content)
        return name

    def plan(self, server, model="good", file=None, **overrides):
        """Write the plan `support`, with one Choice question and `server` as its target."""
        target = {"kind": "openai", "base_url": server.url, "model": model} | overrides.pop("target", {})
        plan = {"name": "support", "target": target, "questions": {"team": TEAM_QUESTION}} | overrides
        return self.write(file or f"{model}.yaml", plan)

    def list_visible_references(self, test_set="tickets"):
        """Return the references that are not held out."""
        return [case["reference"] for case in self.json("set", "export", test_set)]
