"""A sensor with nothing to do opens no file of a run."""

import sys

from tests.mock_server import RawResponse
from tests.project import build_tickets, wait_until

QUEUE = "evalpipe_runs_queued"


def test_an_idle_tick_reads_no_run(live, model, view, webhook):
    live.cli("gate", live.plan(model, "bad"), "--set", "tickets", code=4)
    original_reply, model.reply = model.reply, lambda call: RawResponse(401)
    stopped = live.json("run", "support", "tickets", code=3)["run"]
    model.reply = original_reply
    watched = {"watch": {"more": {"file": live.write("more.csv", build_tickets(3))}}}
    tested = {"plans": {"support": {"test_on_save": ["tickets"]}}}
    live.write("evalpipe.yaml", watched | tested | webhook.settings | {"sensors": {"quiet": 0}})
    sensors = [sensor.name for sensor in view.defs.sensors]
    assert len(sensors) == 5

    wait_until(lambda: view.evaluate_and_execute("evalpipe_files_changed"))
    for sensor in sensors * 3:
        view.evaluate_and_execute(sensor)
    assert webhook.sent("run_stopped")

    opened, runs = [], str(live.home / "runs")

    def record_file_access(event, arguments):
        if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(runs):
            opened.append(arguments[0])

    sys.addaudithook(record_file_access)
    assert [view.tick(sensor) for sensor in sensors] == [[]] * 5
    assert opened == []

    live.cli("resume", stopped, "--queue")
    opened.clear()
    assert view.evaluate_and_execute(QUEUE) == [("evalpipe_run", True)]
    assert opened
