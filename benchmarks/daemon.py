"""Slow end-to-end tests against a real `dagster dev`: cancelling, killed workers, watched files and drift.

    pytest -n0 -s benchmarks/daemon.py

They share one daemon, and take a few minutes. Each prints how long it took.
"""

import os
import signal
import time

from tests.conftest import empty_instance, model, new_project, project  # noqa: F401
from tests.fixtures import live, start_daemon, view, webhook  # noqa: F401
from tests.gate.support import REGRESSION_MESSAGE, get_called_ids, wait_for_daemon, write_python_plan
from tests.jobs.dagster_view import build_partition_key
from tests.mock_server import RawResponse
from tests.project import build_tickets, get_wrong_team

WAIT_AT_10 = 'while n == 10 and not (HERE / "go").exists(): time.sleep(0.1)'


def test_scenarios(live, model, webhook, view, start_daemon):  # noqa: F811
    drift = {"cron": "* * * * *", "plan": "steady", "set": "tickets", "kind": "drift"}
    settings = {"sensors": {"interval": 2, "quiet": 5}, "schedules": {"drift": drift}, **webhook.settings}
    live.write("evalpipe.yaml", settings)
    daemon = start_daemon()
    daemon.wait_until_up()
    team = Team(live, model, webhook, view, daemon, settings)
    selected_names = os.environ.get("SCENARIOS", "").split()
    for name in selected_names or [name for name in vars(Team) if not name.startswith("_")]:
        start = time.monotonic()
        getattr(team, name)()
        print(f"\n{name}: {time.monotonic() - start:.0f} s", flush=True)


class Team:
    def __init__(self, *parts):
        self.project, self.model, self.webhook, self.view, self.daemon, self.settings = parts

    def _declare(self, **overrides):
        self.project.write("evalpipe.yaml", self.settings | overrides)

    def _show(self, run):
        return self.project.json("show", run["run"], code=None)

    def _ended(self, dagster_run):
        wait_for_daemon(lambda: self.view.instance.get_run_by_id(dagster_run).is_finished)
        return self.view.instance.get_run_by_id(dagster_run).status.value

    def _held_run(self, name):
        """Queue a run under the daemon, and return it once it blocks in a target call."""
        plan = write_python_plan(self.project, WAIT_AT_10, name, directory=name)
        run = self.project.json("run", plan, "tickets", "--queue", "--concurrency", 1)
        wait_for_daemon(lambda: 10 in get_called_ids(self.project, name))
        return self._show(run)

    def _kill_worker(self, dagster_run):
        events = (entry.dagster_event for entry in self.view.instance.all_logs(dagster_run))
        os.kill(
            next(event.pid for event in events if event and event.event_type_value == "PIPELINE_START"),
            signal.SIGKILL,
        )

    def _finish_from_the_ui(self, run):
        launched = self.daemon.materialise(build_partition_key(run), "answers", "scores", "holdout_report")
        assert self._ended(launched) == "SUCCESS"
        assert self._show(run)["status"] == "completed"
        calls = get_called_ids(self.project, run["plan"])
        assert calls in (list(range(45)), sorted([*range(45), 10]))

    def cancel(self):
        run = self._held_run("cancelled")
        cancelling = self.project.spawn("cancel", run["run"])
        wait_for_daemon((self.project.home / "runs" / run["run"] / "stop.json").exists)
        self.project.write("cancelled/go", "")
        assert cancelling.wait() == 0
        self._ended(run["dagster_run"])
        assert self._show(run)["status"] == "cancelled"
        self._finish_from_the_ui(run)

    def terminate_in_the_ui(self):
        run = self._held_run("terminated")
        self.daemon.terminate(run["dagster_run"])
        wait_for_daemon((self.project.home / "runs" / run["run"] / "stop.json").exists)
        self.project.write("terminated/go", "")
        assert self._ended(run["dagster_run"]) == "CANCELED"
        assert self._show(run)["status"] == "cancelled"
        assert self._ended(self.daemon.reexecute(run["dagster_run"], "FROM_FAILURE")) == "SUCCESS"
        assert (self._show(run)["status"], get_called_ids(self.project, "terminated")) == (
            "completed",
            list(range(45)),
        )

    def killed_run_worker(self):
        run = self._held_run("orphan")
        self._kill_worker(run["dagster_run"])
        self.project.write("orphan/go", "")
        assert self._ended(run["dagster_run"]) == "FAILURE"
        wait_for_daemon(lambda: self._show(run)["status"] == "failed")
        wait_for_daemon(lambda: any(run["run"] in text for text in self.webhook.sent("run_stopped")))
        self._finish_from_the_ui(run)

    def killed_gate(self):
        self.project.cli("publish", write_python_plan(self.project, WAIT_AT_10, "gated", "gated"), "--first")
        gate = self.daemon.launch("evalpipe_gate", {"gate_version": {"plan": "gated", "set": "tickets"}})
        wait_for_daemon(lambda: 10 in get_called_ids(self.project, "gated"))
        self._kill_worker(gate)
        self.project.write("gated/go", "")
        assert self._ended(gate) == "FAILURE"

    def test_on_save(self):
        self._declare(plans={"support": {"test_on_save": ["tickets"]}})
        self.project.cli("plan", "save", self.project.plan(self.model, "bad"))
        wait_for_daemon(lambda: any(REGRESSION_MESSAGE in text for text in self.webhook.sent("verdict")))
        assert wait_for_daemon(self.view.gate_checks) == [False]

    def many_fixes(self):
        rescore_count, call_count = len(self.view.runs("evalpipe_rescore")), len(self.model.calls)
        affected = len(self.project.json("runs"))
        for index in range(0, 45, 5):
            self.project.cli("label", "tickets", f"T-{index}", f"team={get_wrong_team(index)}")
        wait_for_daemon(lambda: self.webhook.sent("verdict_changed"))
        assert (len(self.view.runs("evalpipe_rescore")) - rescore_count, len(self.model.calls)) == (
            affected,
            call_count,
        )

    def failed_rescore(self):
        default_reply = self.model.reply
        passing_reply = lambda call: (  # noqa: E731
            {"reasoning": "So.", "score": 1} if call.model == "judge" else default_reply(call)
        )
        self.model.reply = passing_reply
        rows = [
            {"reference": f"T-{index}", "text": f"ticket {index} text", "expected": "Hello"}
            for index in range(3)
        ]
        judge = {"kind": "openai", "base_url": self.model.url, "model": "judge"}
        metrics = {"same": {"type": "judge", "rubric": "Does it match?", "with_label": True}}
        plan = self.project.plan(
            self.model, "judged", name="judged", questions={}, metrics=metrics, judge=judge
        )
        run = self.project.json("run", plan, self.project.write("judged.csv", rows))
        self.model.reply = lambda call: RawResponse(401)
        self.project.cli("label", "judged", "T-1", "same=Goodbye")
        tags = {"dagster/partition": build_partition_key(run)}
        wait_for_daemon(
            lambda: any(
                dagster_run.is_failure for dagster_run in self.view.runs("evalpipe_rescore", tags=tags)
            )
        )
        self.model.reply = passing_reply
        wait_for_daemon(
            lambda: self.view.materialised("scores", build_partition_key(run))[0]["labels revision"] == 2
        )
        assert self._show(run)["checks"]["same"]["scored"] == 3

    def watched_file(self):
        self._declare(watch={"inbox": {"file": "inbox.csv"}})
        for count in (3, 5):
            self.project.write("inbox.csv", build_tickets(count))
            wait_for_daemon(
                lambda expected=count: any(test_set["cases"] == expected for test_set in self._sets("inbox"))
            )

    def _sets(self, name):
        return [test_set for test_set in self.project.json("set", "list") if test_set["set"] == name]

    def drift(self):
        self.project.cli("run", self.project.plan(self.model, "steady", name="steady"), "tickets")
        self.model.reply = lambda call: {"team": "sales"}
        self.project.cli("publish", "steady", "--first")
        wait_for_daemon(
            lambda: any("has drifted on Routing team" in text for text in self.webhook.sent("verdict"))
        )
