"""Kill a command with SIGKILL at a seeded point of one phase, then check that no data was lost.

The kill point is the Nth access to the phase's files, or the Nth model call, so it does not depend on
the machine's speed.
"""

import asyncio
import itertools
import multiprocessing
import os
import re
import shutil
import signal
import sys
import tempfile
import threading
from collections import Counter

from tests.project import ProjectFixture, build_tickets, get_wrong_team
from tests.runs.support import correct_reply, count_ticket_calls, read_stored_rows, write_judged_plan

CASE_COUNT, CONCURRENCY = 60, 4
# The paths that each phase touches. Each access to a file or to Dagster's database is a kill point.
_PHASE_PATHS = {
    "import": r"/sets/|\.parquet",
    "label fix": r"/sets/",
    "sealing": r"/rows/.*(journal|parquet|tmp)|parts\.",
    "scoring": r"/notes|/activity|/open/",
    "publishing": r"/plans/",
    "deleting": r"\.evalpipe/|\.parquet|\.json$",
    "first use": r"/dagster/(history|schedules)/(runs/index|runs|schedules)\.db",
    "any step": r"\.evalpipe/",
}
_PHASE_MODELS = {"answering": "good", "judging": "judge"}
PHASES = (*_PHASE_MODELS, *_PHASE_PATHS)


def _run_until_killed(directory, arguments, pattern, kill_point, access_count):
    def count_access(event, values):
        if event.startswith(("open", "os.", "shutil.", "sqlite3.connect")) and re.search(
            pattern, f"{values[:2]}"
        ):
            access_count.value += 1
            if access_count.value == kill_point:
                os.kill(os.getpid(), signal.SIGKILL)

    os.chdir(directory)
    tempfile.tempdir = str(directory)  # A killed process leaves its scratch files.
    os.environ.update(EVALPIPE_HOME=str(directory / ".evalpipe"), EVALPIPE_SETTINGS="", DAGSTER_HOME="")
    if pattern:
        sys.addaudithook(count_access)
    ProjectFixture(directory).cli(*arguments, code=None)


class CrashInjector:
    def __init__(self, project, model, rng, initial_kill_point_count):
        """`initial_kill_point_count` applies to each phase until a command exits and measures it."""
        self.project, self.model, self.rng = project, model, rng
        self.moments = dict.fromkeys(_PHASE_PATHS, initial_kill_point_count)
        self.kills, self.max_repeated_calls = Counter(), 0
        self._names = (f"set{index}" for index in itertools.count())
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(
            [
                "eval_pipeline.cli.main_group",
                "eval_pipeline.definitions",
                "aiohttp.web",
                "dagster._core.storage.runs.sqlite",
                "dagster._core.storage.event_log",
            ]
        )

    def crash(self, phase):
        """Kill one command during `phase`."""
        scenario = {
            "import": self._import,
            "label fix": self._label,
            "publishing": self._publish,
            "deleting": self._delete,
        }
        before = self.kills[phase]
        while self.kills[phase] == before:
            self.model.reply = correct_reply
            scenario.get(phase, self._run)(phase, next(self._names))
            assert self.project.json("doctor")["damaged"] == []

    def _kill(self, phase, *arguments):
        access_count, process_exited = self._processes.Value("i", 0, lock=False), threading.Event()
        kill_point = self.rng.randint(1, self.moments.get(phase, CASE_COUNT))
        task = (self.project.directory, arguments, _PHASE_PATHS.get(phase), kill_point, access_count)
        process = self._processes.Process(target=_run_until_killed, args=task)

        async def reply(call):
            if call.model == _PHASE_MODELS.get(phase) and next(calls) == kill_point:
                os.kill(process.pid, signal.SIGKILL)
                await asyncio.to_thread(process_exited.wait)
            await asyncio.sleep(self.rng.random() / 200)
            return correct_reply(call)

        calls, self.model.reply = itertools.count(1), reply
        self.model.calls.clear()
        process.start()
        process.join()
        process_exited.set()
        self.model.reply = correct_reply
        assert process.exitcode in (0, -signal.SIGKILL)
        if process.exitcode:
            self.kills[phase] += 1
        else:
            self.moments[phase] = access_count.value
        assert self.project.json("doctor")["damaged"] == []
        self.project.json("set", "list")

    def _cases(self, name, count=CASE_COUNT):
        return self.project.write(f"{name}.csv", build_tickets(count))

    def _run(self, phase, name):
        project = self.project
        run = (
            "run",
            write_judged_plan(project, self.model),
            self._cases(name),
            "--concurrency",
            CONCURRENCY,
            "--batch-size",
            30,
        )
        if phase == "first use":
            shutil.rmtree(project.home / "dagster", ignore_errors=True)
        self._kill(phase, *run)
        runs = project.json("runs", "--set", name)
        assert {stored_run["status"] for stored_run in runs} <= {"failed", "completed"}
        result = project.json("resume", runs[0]["run"]) if runs else project.json(*run)
        assert (result["status"], result["answered"]) == ("completed", CASE_COUNT)
        for check in result["checks"].values():
            assert check["right"] + check["holdout"]["right"] == CASE_COUNT
        for log, role in (("answers", "good"), ("scores-*", "judge")):
            rows = read_stored_rows(project, result["run"], log)
            assert len(rows) == len({row["id"] for row in rows}) == CASE_COUNT
            repeats = count_ticket_calls(self.model, role).total() - CASE_COUNT
            assert 0 <= repeats <= CONCURRENCY
            self.max_repeated_calls = max(self.max_repeated_calls, repeats)

    def _import(self, phase, name):
        self.project.cli("set", "import", name, self._cases(name, 10))
        command = ("set", "import", name, self._cases(name, 40))
        self._kill(phase, *command)
        assert len(self.project.list_visible_references(name)) in (10, 40)
        assert self.project.json(*command)["revision"] == 2
        assert len(self.project.list_visible_references(name)) == 40

    def _label(self, phase, name):
        self.project.cli("set", "import", name, self._cases(name, 10))
        command = ("label", name, "T-0", f"team={get_wrong_team(0)}")
        self._kill(phase, *command)
        assert self.project.json(*command)["revision"] == 2
        assert self.project.json("set", "export", name)[0]["expected"] == {"team": get_wrong_team(0)}

    def _publish(self, phase, name):
        self.project.cli("publish", self.project.plan(self.model, name=name), "--first")
        command = (
            "publish",
            self.project.plan(self.model, "bad", name=name),
            "--force",
            "--reason",
            "A test.",
        )
        self._kill(phase, *command)
        assert self.project.json("plan", "show", f"{name}@live")["version"] in (1, 2)
        assert self.project.json(*command)["live"] == 2

    def _delete(self, phase, name):
        project = self.project
        project.cli("run", project.plan(self.model), self._cases(name, 10))
        self._kill(phase, "set", "delete", name, "--yes")
        assert [run["answered"] for run in project.json("runs", "--set", name)] in ([], [10])
        if project.cli("set", "show", name, code=None).code == 0:
            assert len(project.list_visible_references(name)) == 10
            project.cli("set", "delete", name, "--yes")
        assert project.json("runs", "--set", name) == []
