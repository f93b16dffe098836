"""The reference tables, computed from stored answers to test pairing as well as the formulas."""

import json
import random
from pathlib import Path

import pytest

from tests.project import TEAM_QUESTION, TEAMS, build_tickets, get_team, get_wrong_team, parse_ticket_number

TABLES = json.loads((Path(__file__).parents[1] / "statistics" / "paired_tables.json").read_text())
YES_NO = {"type": "yes_no"}


def import_visible_cases(project, rows):
    """Import `rows` without a holdout: import under 50 first, so that their clusters stay visible."""
    project.cli(
        "set",
        "import",
        "tickets",
        project.write("t.csv", list({row["cluster"]: row for row in rows}.values())),
    )
    assert project.json("set", "import", "tickets", project.write("t.csv", rows))["held_out"] == 0


def compare_probabilities(project, recorded_runner, references, probabilities, *flags):
    """Compare two runs. `probabilities` maps each question to (baseline, candidate) pairs by case."""
    runs = [
        recorded_runner(
            {
                reference: {question: pairs[index][side] for question, pairs in probabilities.items()}
                for index, reference in enumerate(references)
            },
            questions=dict.fromkeys(probabilities, YES_NO),
        )["run"]
        for side in (0, 1)
    ]
    return project.json("compare", *runs, *flags)


def assert_matches(check_result, row):
    assert (check_result["pairs"], check_result["fixed"], check_result["broke"]) == (
        row["n"],
        row["fixed"],
        row["broke"],
    )
    assert (check_result["verdict"], check_result["note"], check_result["near_edge_left_out"]) == (
        row["verdict"],
        row["note"],
        row["left_out"],
    )
    assert check_result["p_worse"] == pytest.approx(row["p_worse"], abs=1e-9)
    assert check_result["range"] == pytest.approx(row["range"], abs=1e-6)


def test_clustered_comparison_matches_reference_tables(project, recorded_runner):
    tables = {f"q{index}": row for index, row in enumerate(TABLES["clustered"])}
    labels = {f"expected.{check}": "yes" for check in tables}
    rows = [
        {"reference": f"r{index}", "text": f"t{index}", "cluster": f"c{index // 6}", **labels}
        for index in range(180)
    ]
    import_visible_cases(project, rows)
    probabilities = {
        check: [
            ((0, 1) if net > 0 else (1, 0)) if index < abs(net) else (1, 1)
            for net in row["nets"]
            for index in range(6)
        ]
        for check, row in tables.items()
    }
    check_result = compare_probabilities(
        project, recorded_runner, [row["reference"] for row in rows], probabilities
    )["checks"]
    for check, row in tables.items():
        assert_matches(check_result[check], row)


def test_near_threshold_comparison_matches_reference_tables(project, recorded_runner):
    tables = {f"q{index}": row for index, row in enumerate(TABLES["near_edge"])}
    rows = [{"reference": f"r{index}", "text": f"t{index}"} for index in range(300)]
    project.cli("set", "import", "tickets", project.write("t.csv", rows))
    visible = project.list_visible_references()
    labels = [
        {
            "reference": reference,
            **{f"expected.{check}": "yes" * (index < row["n"]) for check, row in tables.items()},
        }
        for index, reference in enumerate(visible)
    ]
    project.cli("set", "import", "tickets", project.write("t.csv", labels))
    # A flip is near only when both answers are, and 0.05 away still is.
    kinds = {
        "clear_fixed": (0.49, 0.56),
        "clear_broke": (0.9, 0.46),
        "near_fixed": (0.45, 0.5),
        "near_broke": (0.55, 0.49),
    }
    probabilities = {
        check: [*(pair for kind, pair in kinds.items() for _ in range(row[kind])), *[(1, 1)] * 300]
        for check, row in tables.items()
    }
    references = visible + sorted({row["reference"] for row in rows} - set(visible))
    result = compare_probabilities(project, recorded_runner, references, probabilities)
    for check, row in tables.items():
        assert_matches(result["checks"][check], row)
    plain = project.json("compare", result["a"], result["b"], "--no-near-edge")["checks"]
    assert (plain["q1"]["verdict"], plain["q1"]["near_edge_left_out"]) == ("worse", 0)
    assert "leaves out 4 near-edge flips" in project.cli("compare", result["a"], result["b"]).out
    assert (
        len(project.json("compare", result["a"], result["b"], "--cases", "q2", "--moved", "near_edge")) == 4
    )


def test_swapping_the_runs_mirrors_the_verdict(project, recorded_runner):
    generator = random.Random(3)
    rows = [
        {**row, **{f"expected.q{index}": generator.choice("yn") for index in range(6)}}
        for row in build_tickets(150)
    ]
    project.cli("set", "import", "tickets", project.write("t.csv", rows))
    probabilities = {
        f"q{index}": [
            (generator.random(), (row[f"expected.q{index}"] == "y") * index / 20 + generator.random() * 0.75)
            for row in rows
        ]
        for index in range(6)
    }
    forward = compare_probabilities(
        project, recorded_runner, [row["reference"] for row in rows], probabilities
    )
    backward = project.json("compare", forward["b"], forward["a"])
    assert len({check["verdict"] for check in forward["checks"].values()}) > 1
    for forward_check, backward_check in zip(
        forward["checks"].values(), backward["checks"].values(), strict=True
    ):
        assert (forward_check["fixed"], forward_check["change"], forward_check["holdout"]["fixed"]) == (
            backward_check["broke"],
            -backward_check["change"],
            backward_check["holdout"]["broke"],
        )
        assert forward_check["p_worse"] + backward_check["p_worse"] == pytest.approx(1)
        assert forward_check["range"] == pytest.approx(
            [-bound for bound in reversed(backward_check["range"])]
        )
        assert backward_check["verdict"] == forward_check["verdict"].replace("better", "?").replace(
            "worse", "better"
        ).replace("?", "worse")


def test_comparison_reports_dropped_options_abstentions_and_dropped_checks(project, recorded_runner):
    rows = [{**row, "expected.urgent": "yes", "expected.spam": "no"} for row in build_tickets(45)]
    project.cli("set", "import", "tickets", project.write("t.csv", rows))
    baseline = recorded_runner(
        {f"T-{index}": {"team": get_team(index), "urgent": 0.9, "spam": 0} for index in range(45)},
        questions={"team": TEAM_QUESTION, "urgent": YES_NO, "spam": YES_NO},
    )
    banded = YES_NO | {"lens": {"yes_at": 0.7, "no_at": 0.3}}
    candidate = recorded_runner(
        {f"T-{index}": {"team": get_team(index), "urgent": 0.5 if index < 9 else 0.9} for index in range(45)},
        questions={"team": TEAM_QUESTION | {"options": TEAMS[:2]}, "urgent": banded},
    )
    assert candidate["checks"]["team"]["rate"] == 1
    checks = project.json("compare", baseline["run"], candidate["run"])["checks"]
    assert (checks["team"]["pairs"], checks["team"]["broke"], checks["team"]["verdict"]) == (45, 15, "worse")
    assert (checks["urgent"]["pairs"], checks["urgent"]["answers_less_often"]) == (36, True)
    assert checks["spam"]["verdict"] == "not_asked"
    assert "Not asked in version 2" in project.cli("compare", baseline["run"], candidate["run"]).out


def test_revisions_pair_on_identical_text_and_confidence_level_is_configurable(project, recorded_runner):
    project.cli("set", "import", "tickets", project.write("t.csv", build_tickets(40)))
    baseline = recorded_runner(
        {f"T-{index}": get_wrong_team(index) if index in (0, 9) else get_team(index) for index in range(40)}
    )
    project.cli(
        "set",
        "import",
        "tickets",
        project.write("t.csv", [{"reference": "T-0", "text": "new"}, *build_tickets(5, 40)]),
    )
    candidate = recorded_runner(
        {
            f"T-{index}": get_wrong_team(index) if index in (1, 2, 3) else get_team(index)
            for index in range(45)
        }
    )
    result = project.json("compare", baseline["run"], candidate["run"])
    check_result = result["checks"]["team"]
    assert (
        result["shared_cases"],
        check_result["pairs"],
        check_result["fixed"],
        check_result["verdict"],
    ) == (
        39,
        39,
        1,
        "cant_tell",
    )
    assert any("39 cases whose text is the same" in sentence for sentence in result["sentences"])
    leaning = project.json("compare", baseline["run"], candidate["run"], "--edge", 0.8)
    assert leaning["checks"]["team"]["verdict"] == "leaning_worse"
    assert any("more cases could settle Routing team" in sentence for sentence in leaning["sentences"])
    project.cli("compare", baseline["run"], candidate["run"], "--edge", 0.5, code=2)


def test_repeats_do_not_change_p_value_and_drift_is_reported(project, model):
    plan, cases = project.plan(model), project.write("tickets.csv", build_tickets(30))
    baseline = project.json("run", plan, cases, "--repeats", 3)["run"]
    for broken_count, verdict in ((2, "cant_tell"), (6, "worse")):
        model.reply = lambda call, broken_count=broken_count: {
            "team": (get_wrong_team if parse_ticket_number(call.text) < broken_count else get_team)(
                parse_ticket_number(call.text)
            )
        }
        result = project.json("compare", baseline, project.json("run", plan, cases, "--repeats", 3)["run"])
        check_result = result["checks"]["team"]
        assert (check_result["pairs"], check_result["broke"], check_result["verdict"]) == (
            90,
            3 * broken_count,
            verdict,
        )
        assert check_result["p_worse"] == pytest.approx(0.5 ** (broken_count + 1))
    assert (result["drift"], result["headline"]) == (True, "Version 1 has drifted on Routing team.")


def test_gain_on_visible_cases_only_is_reported_as_overfitting(project, recorded_runner):
    project.cli("set", "import", "tickets", project.write("t.csv", build_tickets(300)))
    visible = set(project.list_visible_references())
    baseline = recorded_runner(
        {f"T-{index}": get_team(index) if index % 2 else get_wrong_team(index) for index in range(300)}
    )
    candidate = recorded_runner(
        {
            f"T-{index}": get_team(index) if index % 2 or f"T-{index}" in visible else get_wrong_team(index)
            for index in range(300)
        }
    )
    result = project.json("compare", baseline["run"], candidate["run"])
    assert result["headline"] == "Version 2 is better on Routing team."
    assert result["checks"]["team"]["holdout_finding"] == "overfitting"
    assert any("may be overfitted" in sentence for sentence in result["sentences"])
