"""`status`, and the same events at the webhook."""

import dagster as dg
import pytest

from tests.gate.support import REGRESSION_MESSAGE
from tests.mock_server import RawResponse

ALERTS = "evalpipe_alerts"


def list_attention_events(project):
    return [(event["kind"], event["next"]) for event in project.json("status")["attention"]]


def test_status_in_empty_directory_reports_nothing_and_creates_no_store(new_project):
    assert "Nothing needs attention." in new_project.cli("status").out
    assert not new_project.home.exists()


def test_each_version_lifecycle_event_is_reported_once(live, model, view, webhook):
    live.write("evalpipe.yaml", webhook.settings)
    gate = "evalpipe gate support@2 --set tickets"
    live.cli("plan", "save", live.plan(model, "bad"))
    assert list_attention_events(live) == [("version_untested", gate)]
    view.tick(ALERTS)

    original_reply, model.reply = model.reply, lambda call: RawResponse(401)
    run = live.json("run", "support", "tickets", code=3)["run"]
    assert list_attention_events(live) == [("run_stopped", f"evalpipe resume {run}")]
    assert f"Run {run} stopped with 45 of 45 cases left" in live.cli("status").out
    view.tick(ALERTS)

    model.reply = original_reply
    live.cli("resume")
    assert list_attention_events(live) == [("version_uncompared", gate)]
    view.tick(ALERTS)

    live.cli(*gate.split()[1:], code=4)
    status = live.json("status")
    (plan,) = status["plans"]
    assert (status["attention"], plan["live"], plan["verdict"]["sentence"]) == ([], 1, REGRESSION_MESSAGE)
    view.tick(ALERTS)
    live.cli("label", "tickets", "T-1", "team=sales")
    view.tick(ALERTS)
    kinds = [call.body["event"]["kind"] for call in webhook.calls]
    assert kinds == ["version_untested", "published", "run_stopped", "version_uncompared", "verdict"]


def test_failed_webhook_event_is_retried_with_escaped_text(live, model, view, webhook):
    live.write("evalpipe.yaml", webhook.settings)
    view.tick(ALERTS)
    live.cli("publish", live.plan(model, "bad"), "--force", "--reason", "<!channel> & more")
    webhook.reply = lambda call: RawResponse(500)
    with pytest.raises(dg.Failure, match="HTTP 500") as failure:
        view.tick(ALERTS)
    assert "secret-path" not in str(failure.value)

    webhook.calls.clear()
    webhook.reply = lambda call: "ok"
    view.tick(ALERTS)
    (text,) = webhook.sent("published")
    assert text.endswith("&lt;!channel&gt; &amp; more")


def test_settings_for_a_misspelt_plan_need_attention(live):
    live.write("evalpipe.yaml", {"plans": {"suport": {"gate": {"margin": 0.02}}, "not-saved-yet": {}}})
    (event,) = live.json("status")["attention"]
    assert "'suport', which is no saved plan, and none for 'support'" in event["text"]
