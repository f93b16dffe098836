import random

from tests.project import TEAM_QUESTION, TEAMS, build_tickets, get_team

COUNT_KEYS = ("without_expected", "not_run", "failed", "unsure", "scored")
URGENT_QUESTION = {"type": "yes_no", "lens": {"yes_at": 0.6, "no_at": 0.4}}


def test_each_case_is_counted_under_first_matching_outcome(project, recorded_runner):
    # The labels of team and urgent, the output, and each check's expected outcome.
    table = [
        (" BILLING ", "Y", {"team": "billing", "urgent": 0.6}, True, True),
        ("sales", "0", {"team": {"sales": 0.3, "billing": 0.7}, "urgent": 0.4}, False, True),
        ("other", "true", {"team": "Other", "urgent": 0.59}, True, "unsure"),
        ("sales", "no", {"team": "Not enough information", "urgent": True}, False, False),
        ("sales", "no", {"team": "not sales (sales would be new)"}, False, False),
        ("", "maybe", {"team": "sales", "urgent": "no"}, "without_expected", "without_expected"),
        ("legal", "yes", None, "without_expected", "failed"),
        ("ΟΔΟ\u0301Σ", "0.0", {"team": "οδός", "urgent": "No"}, True, True),
    ]
    rows = [
        {"reference": f"r{index}", "text": f"t{index}", "expected.team": row[0], "Expected Urgent": row[1]}
        for index, row in enumerate(table)
    ]
    project.cli("set", "import", "tickets", project.write("t.csv", rows))
    choice = TEAM_QUESTION | {
        "options": [*TEAMS, "Οδός"],
        "lens": {"other": True, "not_enough_information": True},
    }
    outputs = {f"r{index}": row[2] for index, row in enumerate(table) if row[2]}
    run = recorded_runner(outputs, questions={"team": choice, "urgent": URGENT_QUESTION}, code=3)

    exported = [
        row["right"] if row["outcome"] == "scored" else row["outcome"]
        for row in project.json("export", run["run"])
    ]
    assert exported == [outcome for row in table for outcome in row[3:]]
    keys = ("right", *COUNT_KEYS, "no_valid_answer", "abstained", "rate", "holdout")
    assert [run["checks"]["team"][key] for key in keys] == [3, 2, 0, 0, 0, 6, 1, 2, 0.5, None]
    assert [run["checks"]["urgent"][key] for key in keys] == [3, 1, 0, 1, 1, 5, 1, 0, 0.6, None]
    assert "50% (3 of 6)" in project.cli("show", run["run"]).out
    stderr = project.cli("run", "plan.yaml", "tickets", code=3).err
    assert stderr.index("'legal' (r6)") < stderr.index("8 calls")


def test_unpredicted_class_has_zero_recall_and_undefined_precision(project, recorded_runner):
    rows = [
        {"reference": index, "text": f"t{index}", "expected": "fraud" if index < 5 else "ok"}
        for index in range(45)
    ]
    project.cli("set", "import", "tickets", project.write("t.csv", rows))
    run = recorded_runner(
        dict.fromkeys(map(str, range(45)), "ok"),
        questions={"kind": {"type": "choice", "options": ["ok", "fraud"]}},
    )
    options = run["checks"]["kind"]["options"]
    assert (options["fraud"]["labelled"], options["fraud"]["recall"], options["fraud"]["precision"]) == (
        5,
        0,
        None,
    )
    assert (options["ok"]["recall"], options["ok"]["precision"]) == (1, 40 / 45)


def test_outcome_counts_sum_to_visible_and_holdout_totals(project, recorded_runner):
    generator = random.Random(2)
    rows = [
        {
            **row,
            "expected.team": generator.choice([*TEAMS, "", "?"]),
            "expected.urgent": generator.choice(["y", "n", ""]),
        }
        for row in build_tickets(400)
    ]
    held_out_count = project.json("set", "import", "tickets", project.write("t.csv", rows))["held_out"]
    outputs = {
        row["reference"]: {"team": generator.choice([*TEAMS, "x"]), "urgent": generator.random()}
        for row in rows
        if generator.random() < 0.8
    }
    run = recorded_runner(
        outputs, "--repeats", 2, questions={"team": TEAM_QUESTION, "urgent": URGENT_QUESTION}, code=3
    )
    assert run["answered"] == 2 * len(outputs)
    for check in run["checks"].values():
        assert [sum(partition[key] for key in COUNT_KEYS) for partition in (check, check["holdout"])] == [
            2 * (400 - held_out_count),
            2 * held_out_count,
        ]


def test_existing_runs_use_fixed_labels_unless_case_text_changed(project, recorded_runner):
    project.cli("set", "import", "tickets", project.write("t.csv", build_tickets(6)))
    run = recorded_runner({f"T-{index}": get_team(index) for index in range(6)})["run"]
    project.cli("label", "tickets", "T-0", "team=sales")
    edited = [{"reference": "T-1", "text": "another ticket", "expected.team": "sales"}]
    project.cli("set", "import", "tickets", project.write("t.csv", edited))
    run_summary = project.json("show", run)
    assert (
        run_summary["revision"],
        run_summary["labels_revision"],
        run_summary["checks"]["team"]["right"],
    ) == (1, 3, 5)
    assert [(row["reference"], row["label"]) for row in project.json("export", run, "--misses")] == [
        ("T-0", "sales")
    ]
    assert "Scored with the labels of revision 3" in project.cli("show", run).out
    assert project.json("show", run, "--original-labels")["checks"]["team"]["right"] == 6
