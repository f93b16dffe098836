import signal

import pytest

from tests.project import TEAM_QUESTION, build_tickets, get_wrong_team, wait_until

CASE_COUNT = 1500
TARGET_SOURCE = """
import time
from pathlib import Path

def answer(case):
    n = int(case["text"].split()[1])
    with Path("calls").open("a") as calls:
        print(n, file=calls)
    while Path(HOLD).exists():
        time.sleep(0.01)
    right, wrong = ({"team": ("billing", "technical", "sales")[(n + k) % 3]} for k in (0, 1))
    return EXPRESSION
"""
BASELINE_EXPRESSION = "wrong if n % 10 == 0 else right"
WORSE_EXPRESSION = "wrong if n % 10 == 0 or n % 7 == 0 else right"


@pytest.fixture
def gate_runner(project):
    """Publish a baseline with a completed run, and return a function that gates `expression`."""

    def write_plan(name, expression, **keys):
        hold_path = repr(str(project.get_control_path("hold")))
        project.write(
            f"{name}.py", TARGET_SOURCE.replace("EXPRESSION", expression).replace("HOLD", hold_path)
        )
        target = {"kind": "python", "function": f"{name}:answer"}
        return project.write(
            f"{name}.yaml", {"name": "support", "target": target, "questions": {"team": TEAM_QUESTION}} | keys
        )

    def run_gate(expression, code, *flags, **keys):
        calls = project.directory / "calls"
        calls.write_text("")
        result = project.cli(
            "gate", write_plan("new", expression, **keys), "--set", "tickets", *flags, "--json", code=code
        )
        return result, calls.read_text().split()

    project.cli(
        "run", write_plan("old", BASELINE_EXPRESSION), project.write("tickets.csv", build_tickets(CASE_COUNT))
    )
    project.cli("publish", "support", "--first")
    return run_gate


def test_early_worse_verdict_is_review_has_no_rates_and_resumes_to_completion(project, gate_runner):
    result, calls = gate_runner(WORSE_EXPRESSION, 4, "--early-stop")
    gate_result = result.json
    assert (gate_result["gate"], gate_result["headline"]) == ("review", "Keep version 1 live.")
    assert gate_result["early"] == {"asked": len(calls), "calls_saved": CASE_COUNT - len(calls)}
    assert len(calls) < CASE_COUNT / 4
    assert {f"T-{index}" for index in calls} <= set(project.list_visible_references())
    assert [gate_result["checks"]["team"][key] for key in ("verdict", "change", "range", "rate_b")] == [
        "worse",
        None,
        None,
        None,
    ]
    run_summary = project.json("show", gate_result["b"])
    assert (run_summary["status"], run_summary["checks"]["team"]["rate"], run_summary["pass_rate"]) == (
        "cancelled",
        None,
        None,
    )
    assert "%" not in project.cli("show", gate_result["b"]).out + project.cli("runs", "--limit", 1).out
    for view in (("size", "tickets", "--between", gate_result["a"]), ("judge", "show"), ("diagnose",)):
        assert "has no rates" in project.cli(*view, gate_result["b"], code=2).err
    assert "Calls saved" in project.cli("compare", gate_result["a"], gate_result["b"]).out
    assert project.json("compare", gate_result["b"], gate_result["a"])["gate"] == "no_evidence"
    assert "Routing team is worse" in project.cli("publish", "support", code=4).out
    assert project.json("status")["attention"] == []
    assert gate_runner(WORSE_EXPRESSION, 4, "--early-stop")[1] == []

    full, remaining_calls = gate_runner(WORSE_EXPRESSION, 4)
    assert (full.json["b"], full.json["gate"], full.json["early"]) == (gate_result["b"], "block", None)
    assert sorted(map(int, calls + remaining_calls)) == list(range(CASE_COUNT))


def test_early_pass_permits_publish_and_stays_valid_after_label_fix(project, gate_runner):
    result, calls = gate_runner("right", 0, "--early-stop")
    assert (result.json["gate"], len(calls) < CASE_COUNT / 4) == ("pass", True)
    assert any("holdout was not asked" in sentence for sentence in result.json["sentences"])
    uncalled_reference = next(
        reference
        for reference in project.list_visible_references()
        if reference[2:] not in calls and int(reference[2:]) % 3
    )
    project.cli("label", "tickets", uncalled_reference, "team=billing")
    assert gate_runner("right", 0, "--early-stop")[1] == []
    published = project.json("publish", "support")
    assert (published["live"], "could have missed a drop" in published["sentences"][0]) == (2, True)

    # As the next gate's baseline, its run is resumed, not recreated.
    plan = (project.directory / "old.yaml").read_text() + "system: Be brief.\n"
    next_gate_result = project.json(
        "gate", project.write("third.yaml", plan), "--set", "tickets", "--early-stop", code=4
    )
    assert next_gate_result["a"] == result.json["b"]


def test_failed_case_or_margin_setting_disables_early_stopping(project, gate_runner):
    # The candidate fixes all baseline errors but one, on which it raises.
    failing_index = next(
        int(reference[2:]) for reference in project.list_visible_references() if reference.endswith("0")
    )
    result, calls = gate_runner(f"1 / 0 if n == {failing_index} else right", 0, "--early-stop")
    assert (result.json["early"], len(calls)) == (None, CASE_COUNT)

    project.write("evalpipe.yaml", {"plans": {"support": {"gate": {"margin": 0.02}}}})
    result, calls = gate_runner("right", 0, "--early-stop")
    assert (result.json["early"], len(calls)) == (None, CASE_COUNT)
    assert "cannot stop early, because the plan sets a margin" in result.err


def test_a_dropped_check_cannot_pass_early(project, gate_runner):
    rows = [
        {"reference": row["reference"], "expected.other": row["expected.team"]}
        for row in build_tickets(CASE_COUNT)
    ]
    project.cli("set", "import", "tickets", project.write("more.csv", rows))
    result, calls = gate_runner("right", 3, "--early-stop", questions={"other": TEAM_QUESTION})
    assert (result.json["early"], len(calls)) == (None, CASE_COUNT)
    assert "a gated check was dropped" in result.err


def test_a_failing_new_check_cannot_pass_early(project, gate_runner):
    project.write(
        "checks.py", "def flaky(fields):\n    return 1 / (int(fields['text'].split()[1]) % 4 > 0)\n"
    )
    metrics = {"extra": {"type": "python", "function": "checks:flaky"}}
    result, _ = gate_runner("right", 3, "--early-stop", metrics=metrics)
    assert (result.json["early"], result.json["objections"][0]["check"]) == (None, "extra")


def test_interrupted_run_is_ignored_but_early_worse_verdict_persists(project, gate_runner):
    def interrupt_command(*command):
        """Send SIGINT to `command` while a target call is blocked."""
        hold_path, calls = project.get_control_path("hold"), project.directory / project.write("calls", "")
        hold_path.touch()
        process = project.spawn(*command)
        wait_until(calls.read_text)
        process.send_signal(signal.SIGINT)
        wait_until(lambda: (project.home / "runs" / project.json("runs")[0]["run"] / "stop.json").exists())
        hold_path.unlink()
        assert process.wait(60) == 3

    outage = project.get_control_path("outage")
    flaky_expression = f"({WORSE_EXPRESSION}) if Path({str(outage)!r}).exists() else {BASELINE_EXPRESSION}"
    gate_runner(flaky_expression, 0)
    interrupt_command("gate", "support", "--set", "tickets", "--early-stop", "--fresh")
    assert project.json("publish", "support")["live"] == 2
    project.cli("publish", "support@1")

    flaky_expression += " # a third version"
    gate_runner(flaky_expression, 0)
    outage.touch()
    worse_run = gate_runner(flaky_expression, 4, "--early-stop", "--fresh")[0].json["b"]
    interrupt_command("resume", worse_run)
    assert gate_runner(flaky_expression, 4, "--early-stop")[0].json["b"] == worse_run
    assert "Routing team is worse" in project.cli("publish", "support", code=4).out


def test_relabelling_observed_regressions_does_not_turn_early_worse_into_pass(project, gate_runner):
    _, calls = gate_runner("wrong if n % 5 == 1 else right", 4, "--early-stop")
    regressed_indexes = [index for index in map(int, calls) if index % 5 == 1]
    fixes = [
        {"reference": f"T-{index}", "expected.team": get_wrong_team(index)} for index in regressed_indexes
    ]
    project.cli("set", "import", "tickets", project.write("fixes.csv", fixes))
    assert "do not settle" in project.cli("publish", "support", code=3).out
