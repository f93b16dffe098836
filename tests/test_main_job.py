"""End-to-end tests of run, compare, gate and publish."""

import pytest

from tests.project import build_tickets, get_wrong_team, parse_ticket_number

pytestmark = pytest.mark.dagster


def test_comparison_of_two_versions_reports_regressed_cases_and_blocks(project, model):
    cases = project.write("tickets.csv", build_tickets(200))
    baseline = project.json("run", project.plan(model, "good"), cases)
    candidate = project.json("run", project.plan(model, "bad"), cases)
    assert (
        baseline["status"],
        baseline["answered"],
        baseline["version"],
        candidate["version"],
        candidate["revision"],
    ) == (
        "completed",
        200,
        1,
        2,
        1,
    )
    assert len(model.calls) == 400

    visible = project.list_visible_references()
    regressed = [reference for reference in visible if int(reference[2:]) % 5 == 0]
    comparison = project.json("compare", baseline["run"], candidate["run"])
    team = comparison["checks"]["team"]
    assert (team["pairs"], team["fixed"], team["broke"], team["verdict"]) == (
        len(visible),
        0,
        len(regressed),
        "worse",
    )
    assert team["holdout"]["broke"] == 40 - len(regressed)
    assert (comparison["headline"], comparison["gate"]) == ("Keep version 1 live.", "block")
    assert [row["reference"] for row in project.json("export", candidate["run"], "--misses")] == regressed
    assert [
        case["reference"]
        for case in project.json("compare", baseline["run"], candidate["run"], "--cases", "team")
    ] == regressed


def test_label_fix_updates_the_gate_without_target_calls(project, model):
    cases = project.write("tickets.csv", build_tickets(45))
    project.cli("publish", project.plan(model, "good"), "--first")
    project.cli("gate", project.plan(model, "bad"), "--set", cases, code=4)
    refusal = project.cli("publish", "support", code=4).out
    assert "On tickets, version 2 against version 1: Routing team is worse (9 broke, 0 fixed)." in refusal

    for number in range(0, 45, 5):
        project.cli("label", "tickets", f"T-{number}", f"team={get_wrong_team(number)}")
    passed = project.json("gate", "support", "--set", "tickets")
    assert (passed["checks"]["team"]["verdict"], passed["labels_revision"]) == ("better", 10)
    assert sorted(parse_ticket_number(call.text) for call in model.calls) == sorted([*range(45)] * 2)
    assert project.json("publish", "support")["live"] == 2
