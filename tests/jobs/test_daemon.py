"""An end-to-end scenario against a real `dagster dev`. benchmarks/daemon.py has the longer scenarios."""

from collections import Counter

import pytest

from tests.gate.support import REGRESSION_MESSAGE, get_called_ids, wait_for_daemon, write_python_plan
from tests.jobs.dagster_view import build_partition_key
from tests.mock_server import RawResponse
from tests.project import build_tickets, get_team, get_wrong_team, parse_ticket_number

KILL_ONCE = (
    'if n == 7 and not (HERE / "killed").exists(): (HERE / "killed").touch(); '
    "os.kill(os.getppid(), signal.SIGKILL)"
)


@pytest.mark.journey
def test_daemon_retries_alerts_gates_and_rescores(live, model, webhook, view, start_daemon):
    schedules = {"each_minute": {"cron": "* * * * *", "plan": "support", "set": "tickets"}}
    settings = {"sensors": {"interval": 2, "quiet": 3}, "schedules": schedules, **webhook.settings}
    live.write("evalpipe.yaml", settings)
    live.cli("plan", "save", live.plan(model, "bad"))
    daemon = start_daemon()
    live.cli("run", "support@live", "tickets")

    assert_killed_batch_is_retried(live, view)
    assert_failed_run_is_reported_and_reexecuted(live, model, webhook, view, daemon)
    baseline, candidate = assert_schedule_blocks_regression(live, model, webhook, view)
    assert_label_edits_rescore_older_runs(live, model, webhook, view, baseline, candidate)
    assert len({call.body["event"]["key"] for call in webhook.calls}) == len(webhook.calls)


def assert_killed_batch_is_retried(project, view):
    project.cli("set", "import", "own", project.write("own.csv", build_tickets(30)))
    run = project.json(
        "run", write_python_plan(project, KILL_ONCE, "bot"), "own", "--queue", "--concurrency", 1
    )
    assert run["status"] == "queued"
    scores = wait_for_daemon(lambda: view.materialised("scores", build_partition_key(run)))
    assert scores[0]["rate of team"] == 1
    assert get_called_ids(project) == sorted([*range(30), 7])
    assert len(view.runs("evalpipe_run", tags={"dagster/partition": build_partition_key(run)})) == 1


def assert_failed_run_is_reported_and_reexecuted(project, model, webhook, view, daemon):
    original_reply, answered = model.reply, Counter()

    def reply_until_key_expires(call, allowed):
        if call.model == "other" and answered.total() >= allowed:
            return RawResponse(401)
        answered[parse_ticket_number(call.text)] += call.model == "other"
        return original_reply(call)

    model.reply = lambda call: reply_until_key_expires(call, 12)
    run = project.json("run", project.plan(model, "other", name="other"), "own", "--concurrency", 1, code=3)
    (event,) = (e for e in project.json("status")["attention"] if e["kind"] == "run_stopped")
    assert f"{run['run']} stopped with 18 of 30 cases left" in event["text"]
    wait_for_daemon(lambda: webhook.sent("run_stopped"))

    model.reply = lambda call: reply_until_key_expires(call, 1000)
    daemon.wait_until_up()
    daemon.reexecute(run["dagster_run"])
    wait_for_daemon(lambda: view.materialised("scores", build_partition_key(run)))
    assert project.json("show", run["run"])["status"] == "completed"
    assert +answered == dict.fromkeys(range(30), 1)
    assert all(event["kind"] != "run_stopped" for event in project.json("status")["attention"])
    assert len(webhook.sent("run_stopped")) == 1


def assert_schedule_blocks_regression(project, model, webhook, view):
    assert wait_for_daemon(view.gate_checks) == [False]
    assert Counter(call.model for call in model.calls if call.model != "other") == {"good": 45, "bad": 45}
    assert REGRESSION_MESSAGE in wait_for_daemon(lambda: webhook.sent("verdict"))[0]
    assert REGRESSION_MESSAGE in project.cli("publish", "support", code=4).out
    project.cli("publish", "support", "--force", "--reason", "The labels are wrong.")
    newest = project.json("plan", "history", "support")[0]
    assert (newest["how"], newest["gate"], newest["reason"]) == ("forced", "block", "The labels are wrong.")
    return project.json("show", "support@1"), project.json("show", "support@2")


def assert_label_edits_rescore_older_runs(project, model, webhook, view, baseline, candidate):
    call_count = len(model.calls)
    edited = {"reference": "T-0", "text": "ticket 0 edited", "expected.team": get_wrong_team(0)}
    project.cli("set", "import", "tickets", project.write("edit.csv", [edited]))
    fixed = [
        {"reference": f"T-{index}", "text": f"ticket {index} text", "expected.team": get_wrong_team(index)}
        for index in range(10, 45, 5)
    ]
    project.cli("set", "import", "tickets", project.write("fixed.csv", fixed))
    assert project.json("label", "tickets", "T-5", f"team={get_wrong_team(5)}")["revision"] == 4

    wait_for_daemon(
        lambda: (
            view.materialised("verdicts", build_partition_key(baseline, candidate))[0]["labels revision"] == 4
        )
    )
    assert (
        view.materialised("verdicts", build_partition_key(baseline, candidate))[0]["verdict of team"]
        == "better"
    )
    # T-0 has another text now, so these runs keep the label that they ran with.
    assert view.materialised("scores", build_partition_key(baseline))[0]["rate of team"] == 37 / 45
    assert view.materialised("scores", build_partition_key(candidate))[0]["rate of team"] == 44 / 45
    (miss,) = project.json("export", candidate["run"], "--misses")
    assert (miss["reference"], miss["label"]) == ("T-0", get_team(0))
    assert (
        "Routing team went from Worse to Better"
        in wait_for_daemon(lambda: webhook.sent("verdict_changed"))[-1]
    )
    assert len(model.calls) == call_count
