"""Publishing rules, including attempts to publish a worse version."""

import subprocess
import sys

import eval_pipeline
from tests.gate.support import REGRESSION_MESSAGE, list_violation_causes, write_gate_settings
from tests.mock_server import RawResponse
from tests.project import TEAM_QUESTION, build_tickets, get_team, get_wrong_team, parse_ticket_number


def test_empty_store_gives_no_evidence_and_publish_requires_first_flag(project, model):
    plan, cases = project.plan(model, "bad"), project.write("tickets.csv", build_tickets(45))
    assert project.json("gate", plan, "--set", cases, code=3)["gate"] == "no_evidence"
    assert "--first" in project.cli("publish", plan, code=3).out
    project.cli("publish", plan, "--force", "--reason", "Trust me.", code=3)
    assert eval_pipeline.live_version("support") is None
    assert not model.calls

    assert project.json("publish", plan, "--first")["how"] == "first"
    output = project.cli("publish", project.plan(model, "good"), "--first", code=3).out
    assert "`evalpipe gate support@2 --set SET` makes them" in output


def test_worse_version_requires_force_and_rollback_does_not(live, model, monkeypatch):
    gate = live.json("gate", live.plan(model, "bad"), "--set", "tickets", code=4)
    rejection = live.json("publish", "support", code=4)
    assert (rejection["headline"], rejection["sentences"], rejection["live"]) == (
        "Keep version 1 live.",
        [REGRESSION_MESSAGE],
        1,
    )
    assert "--reason" in live.cli("publish", "support", "--force", "--reason", " ", code=2).err

    monkeypatch.setenv("EVALPIPE_USER", "release-bot")
    live.cli("publish", "support", "--force", "--reason", "It is cheaper.")
    assert eval_pipeline.live_version("support").content["target"]["model"] == "bad"
    assert live.json("plan", "show", "support@live")["version"] == 2
    assert "release-bot published it: It is cheaper." in live.json("status")["events"][0]["text"]

    assert live.json("publish", "support@1")["how"] == "back"
    assert live.json("publish", "support@1")["published"] is False
    # Saved again, the first version has a new number and is still the one that was live.
    assert live.json("plan", "save", "good.yaml")["version"] == 3
    assert live.json("publish", "support")["how"] == "back"

    live.cli("label", "tickets", "T-0", f"team={get_wrong_team(0)}")
    live.cli("set", "delete", "tickets", "--yes")
    history = live.json("plan", "history", "support")
    assert [entry["how"] for entry in history] == ["back", "back", "forced", "first"]
    (evidence,) = history[2]["evidence"]
    assert (evidence["b"], evidence["comparison"]["checks"]["team"]["broke"]) == (gate["b"], 9)


def test_publish_reports_detectable_drop_and_enforces_required_sets(live, model):
    live.cli("gate", live.plan(model, "next"), "--set", "tickets")
    write_gate_settings(live, required_sets=["tickets", "fraud"])
    assert "`evalpipe gate support@2 --set fraud`" in live.cli("publish", "support", code=3).out
    live.cli("gate", "support", "--set", live.write("fraud.csv", build_tickets(5)), code=3)
    assert "no gated check has 20 cases" in live.cli("publish", "support", code=3).out

    write_gate_settings(live)
    result = live.json("publish", "support")
    assert (result["how"], [evidence["set"] for evidence in result["evidence"]]) == (
        "gate",
        ["fraud", "tickets"],
    )
    assert "could have missed a drop of up to about" in result["sentences"][-1]


def test_small_or_easy_set_does_not_mask_regression(live, model):
    easy = [case for index, case in enumerate(build_tickets(45)) if index % 5]
    live.cli("gate", live.plan(model, "bad"), "--set", live.write("tiny.csv", easy[:19]), code=3)
    assert "Use a larger set." in live.cli("publish", "support", code=3).out

    live.cli("gate", "support", "--set", "tickets", code=4)
    live.cli("gate", "support", "--set", live.write("easy.csv", easy))
    assert live.json("publish", "support", code=4)["sentences"][1] == REGRESSION_MESSAGE

    live.cli("gate", "support", "--set", live.write("tickets.csv", easy[:5]), code=3)
    assert REGRESSION_MESSAGE in live.cli("publish", "support", code=4).out


def test_passing_rerun_does_not_override_earlier_regression(live, model):
    # The regressed run precedes any run of the live version, so it is never part of the latest pair.
    regressed_run = live.json("run", live.plan(model, "bad"), "tickets")["run"]
    model.reply = lambda call: {"team": get_team(parse_ticket_number(call.text))}
    assert "will refuse this version" in live.cli("gate", "support", "--set", "tickets", "--fresh").err
    rejection = live.json("publish", "support", code=4)
    assert rejection["gate"] == "review"
    assert regressed_run in rejection["sentences"][0]
    write_gate_settings(live, accept_review=True)
    live.cli("publish", "support", code=4)

    # Once labels are fixed, the earlier pair no longer blocks publishing.
    cleared = [case | {"expected.team": "none"} for case in build_tickets(45)[::5]]
    live.cli("set", "import", "tickets", live.write("cleared.csv", cleared))
    live.cli("publish", "support")


def test_earlier_run_with_failures_blocks_publish_until_resumed(live, model):
    default_reply = model.reply
    model.reply = lambda call: (
        RawResponse(400)
        if call.model == "next" and parse_ticket_number(call.text) % 5 == 4
        else default_reply(call)
    )
    flaky = live.json("gate", live.plan(model, "next"), "--set", "tickets", code=3)["b"]
    assert f"`evalpipe resume {flaky}`" in live.cli("publish", "support", code=3).out
    model.reply = default_reply
    live.cli("run", "support", "tickets")
    assert f"`evalpipe resume {flaky}`" in live.cli("publish", "support", code=4).out
    live.cli("resume", flaky)
    live.cli("publish", "support")


def test_dropped_option_dropped_check_or_redefined_metric_fails_gate(project, model):
    rows = [case | {"expected.copy": case["expected.team"]} for case in build_tickets(45)]
    cases = project.write("tickets.csv", rows)
    model.reply = lambda call: dict.fromkeys(("team", "copy"), get_team(parse_ticket_number(call.text)))

    def write_plan(options=TEAM_QUESTION["options"], checks=("team", "copy"), value="technical"):
        questions = dict.fromkeys(checks, TEAM_QUESTION | {"options": options})
        metrics = {"says": {"type": "contains", "value": value}}
        return project.plan(model, file="plan.yaml", questions=questions, metrics=metrics)

    project.cli("publish", write_plan(), "--first")
    for change, gate, expected_causes in [
        ({"options": ["billing", "technical"]}, "block", ["worse", "worse"]),
        ({"checks": ["team"]}, "review", ["dropped"]),
        ({"value": "team"}, "review", ["redefined"]),
    ]:
        result = project.json("gate", write_plan(**change), "--set", cases, code=4)
        assert (result["gate"], list_violation_causes(result)) == (gate, expected_causes)
        assert project.json("publish", "plan.yaml", code=4)["gate"] == gate
    write_gate_settings(project, accept_review=True)
    assert project.json("publish", "plan.yaml")["gate"] == "review"


def test_concurrent_label_fixes_are_all_stored(live):
    script = (
        "import sys, eval_pipeline\n"
        "for n in range(50):\n"
        "    eval_pipeline.label('tickets', f'T-{n % 10}', {f'{sys.argv[1]}{n // 10}': str(n)})\n"
    )
    checks = [f"{writer}{index}" for writer in "abcd" for index in range(5)]
    row = {"reference": "T-44", "text": "ticket 44 text"} | {f"expected.{check}": "-" for check in checks}
    live.cli("set", "import", "tickets", live.write("checks.csv", [row]))
    writers = [subprocess.Popen([sys.executable, "-c", script, writer]) for writer in "abcd"]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert live.json("set", "show", "tickets")["revision"] == 202
    for index, case in enumerate(live.json("set", "export", "tickets")[:10]):
        assert case["expected"] == {"team": get_team(index)} | {
            check: str(int(check[1]) * 10 + index) for check in checks
        }


def test_cached_pass_does_not_mask_corrupt_files(live, model):
    passed = live.json("gate", live.plan(model, "better"), "--set", "tickets")
    (answers,) = live.home.glob(f"runs/{passed['b']}/rows/answers/*.parquet")
    (labels,) = live.home.glob("sets/tickets/files/labels.*")
    for path in (answers, labels):
        original_bytes = path.read_bytes()
        path.write_bytes(original_bytes[:-1])
        for command in (("gate", "support", "--set", "tickets"), ("publish", "support")):
            assert path.name in live.cli(*command, code=3).err
        path.write_bytes(original_bytes)
    assert live.json("publish", "support")["how"] == "gate"
