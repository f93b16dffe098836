"""Sensors and schedules, evaluated on a real instance, with their jobs executed in this process."""

import os

import pytest

from tests.jobs.dagster_view import build_partition_key
from tests.mock_server import RawResponse
from tests.project import build_tickets, get_wrong_team, wait_until

LABELS, QUEUE = "evalpipe_labels_changed", "evalpipe_runs_queued"
FILES, VERSIONS = "evalpipe_files_changed", "evalpipe_versions_saved"
RESCORED = ("evalpipe_rescore", True)
NO_DEBOUNCE_SETTINGS = {"sensors": {"interval": 1, "quiet": 0}}
METRICS_SOURCE = """import os, time

def old(output):
    return 1

def new(output):
    if os.path.exists(HANG):
        os.remove(HANG)
        time.sleep(600)
    return 1
"""


def list_requested_plans(requests):
    return [
        (job.name, op["config"]["plan"])
        for job, request in requests
        for op in request.run_config["ops"].values()
    ]


def test_label_edits_are_debounced_into_one_rescore_of_affected_runs(live, model, view):
    gate = live.json("gate", live.plan(model, "bad"), "--set", "tickets", code=4)
    baseline, candidate = gate["run_a"], gate["run_b"]
    no_labels = {"questions": {}, "metrics": {"says": {"type": "contains", "value": "team"}}}
    unaffected = live.json("run", live.plan(model, name="other", file="other.yaml", **no_labels), "tickets")
    calls = len(model.calls)

    live.write("evalpipe.yaml", {"sensors": {"quiet": 3600}})
    for index in range(0, 45, 5):
        live.cli("label", "tickets", f"T-{index}", f"team={get_wrong_team(index)}")
    assert view.tick(LABELS) == []
    assert len(view.instance.get_dynamic_partitions("evalpipe_revisions")) == 10

    live.write("evalpipe.yaml", NO_DEBOUNCE_SETTINGS)
    assert view.evaluate_and_execute(LABELS) == [RESCORED] * 2
    assert view.evaluate_and_execute(LABELS) == [("evalpipe_compare", True)]
    assert view.tick(LABELS) == view.tick(LABELS) == []
    assert view.skipped == "Nothing has changed."
    assert [
        scores["rate of team"] for scores in view.materialised("scores", build_partition_key(candidate))
    ] == [
        1,
        0.8,
    ]
    assert [
        report["labels revision"]
        for report in view.materialised("holdout_report", build_partition_key(baseline))
    ] == [
        10,
        1,
    ]
    assert len(view.materialised("scores", build_partition_key(unaffected))) == 1
    assert view.gate_checks() == [True, False]
    assert "the gate went from Block to Pass" in live.json("status")["events"][0]["text"]
    assert len(model.calls) == calls


def test_rescore_calls_judge_only_for_the_edited_case_and_retries_failures(project, model, view):
    rows = [
        {"reference": f"T-{index}", "text": f"ticket {index} text", "expected": "Hello"} for index in range(5)
    ]
    judge = {"kind": "openai", "base_url": model.url, "model": "judge"}
    metrics = {"same": {"type": "judge", "rubric": "Does it match?", "with_label": True}}

    def valid_reply(call):
        return (
            {"reasoning": "So.", "score": float("Goodbye" not in call.text)}
            if call.model == "judge"
            else "Hi"
        )

    model.reply = valid_reply
    plan = project.plan(model, questions={}, metrics=metrics, judge=judge)
    run = project.json("run", plan, project.write("tickets.csv", rows))
    project.write("evalpipe.yaml", NO_DEBOUNCE_SETTINGS)
    project.cli("label", "tickets", "T-1", "same=Goodbye")
    model.calls.clear()

    model.reply = lambda call: RawResponse(401)
    assert view.evaluate_and_execute(LABELS) == [("evalpipe_rescore", False)]
    model.reply = lambda call: "No score."
    assert wait_until(lambda: view.evaluate_and_execute(LABELS)) == [RESCORED]
    model.reply = valid_reply
    assert wait_until(lambda: view.evaluate_and_execute(LABELS)) == [RESCORED]
    assert view.materialised("scores", build_partition_key(run))[0]["rate of same"] == 0.8
    assert {(call.model, "ticket 1 " in call.text) for call in model.calls} == {("judge", True)}
    assert view.tick(LABELS) == []


def test_a_watched_file_is_imported_when_it_changes(project, view):
    project.write("evalpipe.yaml", {"watch": {"tickets": {"file": "in/tickets.csv", "replace": True}}})
    assert (view.tick(FILES), "does not exist yet" in view.skipped) == ([], True)
    for age, (rows, imported) in enumerate(
        [(build_tickets(5), True), (build_tickets(3), True), (build_tickets(1) * 2, False)]
    ):
        os.utime(project.write("in/tickets.csv", rows), (age, age))
        assert view.evaluate_and_execute(FILES) == [("evalpipe_import", imported)]
        assert view.tick(FILES) == []
    assert project.list_visible_references() == ["T-0", "T-1", "T-2"]
    (event,) = project.json("status")["events"]
    assert (event["kind"], "T-0" in event["text"]) == ("job_failed", True)


def test_each_saved_version_is_tested_once(project, model, view):
    project.write("evalpipe.yaml", {"plans": {"support": {"test_on_save": ["tickets"]}}})
    for name in ("older", "good"):
        project.cli("plan", "save", project.plan(model, name))
    assert view.tick(VERSIONS) == []
    project.cli("set", "import", "tickets", project.write("tickets.csv", build_tickets(25)))
    requests = wait_until(lambda: view.tick(VERSIONS))
    assert list_requested_plans(requests) == [("evalpipe_start", "support@2")]
    assert view.execute(*requests[0]).success
    assert (project.json("show", "latest")["status"], model.calls) == ("queued", [])
    assert view.evaluate_and_execute(QUEUE) == [("evalpipe_run", True)]
    assert (project.json("show", "latest")["status"], view.tick(QUEUE)) == ("completed", [])

    project.cli("publish", "support", "--first")
    project.cli("run", project.plan(model, "run-by-hand"), "tickets")
    for name in ("bad", "next"):
        project.cli("plan", "save", project.plan(model, name))
    requested_plans = []
    wait_until(
        lambda: requested_plans.extend(list_requested_plans(view.tick(VERSIONS))) or len(requested_plans) >= 2
    )
    assert requested_plans == [("evalpipe_gate", "support@4"), ("evalpipe_gate", "support@5")]
    assert view.tick(VERSIONS) == []


def test_schedules_gate_the_newest_version_and_publish_only_a_pass(live, model, view):
    shared = {"cron": "0 2 * * *", "plan": "support", "set": "tickets"}
    schedules = {
        "nightly": shared | {"publish": True},
        "drift": shared | {"kind": "drift", "timezone": "Asia/Tokyo"},
        "typo": shared | {"set": "tikets"},
    }
    live.write("evalpipe.yaml", {"schedules": schedules})
    assert (view.tick("nightly"), view.tick("typo")) == ([], [])
    assert "Did you mean 'tickets'?" in live.json("status")["events"][0]["text"]

    for name, passes, expected_live_version in (("good", None, 1), ("bad", False, 1), ("next", True, 3)):
        live.cli("run", live.plan(model, name), "tickets")
        assert view.evaluate_and_execute("nightly") == ([] if passes is None else [("evalpipe_gate", passes)])
        assert live.json("status")["plans"][0]["live"] == expected_live_version
    assert list_requested_plans(view.tick("drift")) == [("evalpipe_gate", "support@3")]

    live.cli("publish", "support@1")
    assert (view.tick("nightly"), list_requested_plans(view.tick("drift"))) == (
        [],
        [("evalpipe_gate", "support@1")],
    )


@pytest.mark.parametrize("job", ["evalpipe_run", "evalpipe_compare"])
def test_a_killed_command_s_dagster_run_is_marked_failed(project, model, view, job):
    def plan(function):
        metrics = {"m": {"type": "python", "function": f"checks:{function}"}}
        return project.plan(model, questions={}, metrics=metrics)

    hang = project.get_control_path("hang")
    project.write("checks.py", METRICS_SOURCE.replace("HANG", repr(str(hang))))
    cases = project.write("tickets.csv", build_tickets(1))
    command = ("run", plan("new"), cases)
    if job == "evalpipe_compare":
        command = ("compare", *(project.json("run", plan(name), cases)["run"] for name in ("old", "new")))
    hang.touch()
    process = project.spawn(*command)
    wait_until(lambda: not hang.exists())
    view.tick(QUEUE)
    assert view.runs(job)[0].status.value == "STARTED"
    process.kill()
    process.wait()
    view.tick(QUEUE)
    assert view.runs(job)[0].status.value == "FAILURE"


@pytest.mark.parametrize(
    ("keys", "expected_text"),
    [
        ({"cron": "61 2 * * *"}, "line 5, in schedules.nightly.cron: '61 2 * * *' is not a cron schedule"),
        ({"cron": "every night"}, "Give minute, hour, day, month and weekday"),
        ({"timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'?"),
        ({"plan": "plan.yaml"}, "not the bare name"),
        ({"kind": "drift", "publish": True}, "nothing to publish"),
        ({"publsh": True}, "Did you mean 'publish'?"),
    ],
)
def test_a_bad_schedule_gets_one_clear_error(new_project, keys, expected_text):
    schedule = {"plan": "support", "set": "tickets", "cron": "0 2 * * *"} | keys
    new_project.write("evalpipe.yaml", {"schedules": {"nightly": schedule}})
    assert expected_text in new_project.cli("status", code=2).err
