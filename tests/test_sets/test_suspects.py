"""Labels that are probably wrong."""

import pytest

import eval_pipeline
from eval_pipeline.operations.test_sets.labels import LabelConflictError
from eval_pipeline.operations.test_sets.suspects import accept_suspect, confirm_label
from eval_pipeline.operations.workspace import open_workspace
from tests.project import TEAM_QUESTION, build_tickets, get_team, get_wrong_team


def run_recorded_version(project, name, outputs, cases="tickets", options=(), **checks):
    """Run a new plan version that returns `outputs`, keyed by reference."""
    rows = [{"reference": reference, "output": output} for reference, output in outputs.items()]
    target = {"kind": "recorded", "file": project.write(f"{name}.jsonl", rows)}
    plan = {"name": "support", "target": target} | (checks or {"questions": {"team": TEAM_QUESTION}})
    return project.json("run", project.write(f"{name}.yaml", plan), cases, *options)


def build_outputs(count, changed):
    return {f"T-{index}": {"team": changed.get(index, get_team(index))} for index in range(count)}


def list_suspects(project, *options, name="tickets"):
    return [
        (suspect["reference"], suspect["suggested"]) for suspect in project.json("suspects", name, *options)
    ]


def import_labelled_cases(project, *cases):
    rows = [
        {"reference": f"T-{index}", "text": text, "expected.team": label}
        for index, (text, label) in enumerate(cases)
    ]
    project.cli("set", "import", "tickets", project.write("tickets.csv", rows))


def test_the_lowest_probability_comes_first_and_each_version_counts_once(project):
    project.cli("set", "import", "tickets", project.write("tickets.csv", build_tickets(12)))

    def build_billing_outputs(**probabilities):
        return build_outputs(
            12,
            {
                int(key[1:]): {"billing": probability, "sales": 1 - probability}
                for key, probability in probabilities.items()
            },
        )

    run_recorded_version(project, "a", build_billing_outputs(t0=0.3, t3=0.02, t6=0.2, t9=0.9))
    run_recorded_version(project, "b", build_billing_outputs(t0=0.1, t3=0.04, t6=0.9, t9=0.2))
    project.cli("run", "support@1", "tickets", "--repeats", 3)

    result = project.cli("suspects", "tickets", "--json")
    assert [
        (suspect["reference"], suspect["check"], suspect["label"], suspect["suggested"])
        for suspect in result.json
    ] == [
        ("T-3", "team", "billing", "sales"),
        ("T-0", "team", "billing", "sales"),
    ]
    assert result.json[0]["reason"] == "On average, 2 versions give the label 3% and sales 97%."
    assert "support@1 and support@2 counts alike" in result.err
    assert "These are the first 1" in project.cli("suspects", "tickets", "--limit", 1).out
    assert list(eval_pipeline.suspects("tickets").reference) == ["T-3", "T-0"]


def test_without_probabilities_versions_must_agree_and_no_held_out_case_shows(project):
    project.cli("set", "import", "tickets", project.write("tickets.csv", build_tickets(80)))
    visible = [int(reference[2:]) for reference in project.list_visible_references()]
    unanimous, majority, minority, invalid = visible[:4]
    held_out_errors = {index: get_wrong_team(index) for index in range(80) if index not in visible}

    def run_version(name, *wrong):
        run_recorded_version(
            project,
            name,
            build_outputs(
                80, held_out_errors | {index: get_wrong_team(index) for index in wrong} | {invalid: "dunno"}
            ),
        )

    run_version("a", unanimous, majority, minority)
    assert "favours that version" in project.cli("suspects", "tickets").err
    run_version("b", unanimous, majority)
    run_version("c", unanimous)
    assert held_out_errors
    assert [(suspect["reference"], suspect["reason"]) for suspect in project.json("suspects", "tickets")] == [
        (f"T-{unanimous}", f"3 of 3 versions answer {get_wrong_team(unanimous)}."),
        (f"T-{majority}", f"2 of 3 versions answer {get_wrong_team(majority)}."),
    ]
    error_messages = [
        project.cli("keep", "tickets", name, "team", code=2).err
        for name in (f"T-{min(held_out_errors)}", "none")
    ]
    assert error_messages[0] == error_messages[1]


def test_confirmed_label_is_excluded_until_label_or_text_changes(project):
    cases = build_tickets(9)
    run_recorded_version(
        project, "a", build_outputs(9, dict.fromkeys((0, 3, 6), "sales")), project.write("tickets.csv", cases)
    )
    for reference in ("T-0", "T-3"):
        project.cli("keep", "tickets", reference, "TEAM")
    assert list_suspects(project) == [("T-6", "sales")]

    project.cli("label", "tickets", "T-0", "team=technical")
    assert list_suspects(project) == [("T-0", "sales"), ("T-6", "sales")]

    cases[3]["text"] = cases[6]["text"] = "other words"
    project.cli("set", "import", "tickets", project.write("tickets.csv", cases))
    assert list_suspects(project) == [("T-0", "sales")], "an answer to the old text is no evidence"
    project.cli("run", "support", "tickets")
    assert {reference for reference, _ in list_suspects(project)} == {"T-0", "T-3", "T-6"}

    project.cli("set", "delete", "tickets", "--yes")
    assert not list(project.home.rglob("keeps.json"))


def test_near_duplicates_are_found_without_run_and_resolved_by_answers(project):
    import_labelled_cases(
        project,
        ("I was charged twice for my March invoice", "billing"),
        ("i was charged  twice for my march invoice!", "BILLING"),
        ("I was charged twice for my March invoice.", "sales"),
        ("The export button has not worked since the last update", "technical"),
        ("The export buton has not worked since the last update", "sales"),
        ("How do I locate my card", "technical"),
        ("How do I activate my card", "sales"),
        ("2+2", "billing"),
        ("2-2", "sales"),
        *(
            (f"Please take a careful look at the ticket numbered {index}", get_team(index))
            for index in range(9)
        ),
    )
    suspects = {suspect["reference"]: suspect for suspect in project.json("suspects", "tickets")}
    assert suspects.keys() == {"T-2", "T-3", "T-4"}
    assert suspects["T-2"]["suggested"].lower() == "billing"
    assert suspects["T-4"]["reason"] == "T-3 has nearly the same text and is labelled technical."

    labels = {case["reference"]: case["expected"] for case in project.json("set", "export", "tickets")}
    run_recorded_version(project, "a", labels | {"T-2": {"team": "billing"}, "T-4": {"team": "technical"}})
    assert sorted(list_suspects(project)) == [("T-2", "billing"), ("T-4", "technical")]


def test_different_questions_on_one_document_are_not_near_duplicates(project):
    document = " ".join(f"word{index}" for index in range(900))
    rows = [
        {"document": document, "question": question, "expected": label}
        for question, label in (("Is it signed?", "yes"), ("Is it dated?", "no"))
    ]
    rows += [row | {"document": f"{document} {row['question']} Say so.", "question": ""} for row in rows]
    rows[3]["document"] = f"{document} Who wrote the last part?"
    rows += [
        {"reference": "copy", "document": f"Page {document}", "question": "Is it dated?", "expected": "yes"}
    ]
    rows = [{"reference": f"T-{index}"} | row for index, row in enumerate(rows)]
    project.cli("set", "import", "tickets", project.write("tickets.csv", rows))
    assert list_suspects(project) == [("T-1", "yes"), ("copy", "no")]


def test_accepting_suspect_fixes_label_and_does_not_suggest_reverting(project):
    import_labelled_cases(project, ("same", "billing"), ("same", "sales"), ("same", "technical"))
    with open_workspace(print) as workspace:
        assert accept_suspect(workspace, "tickets", "T-0", "team", "billing", "Other").revision == 2
        with pytest.raises(LabelConflictError):
            accept_suspect(workspace, "tickets", "T-0", "team", "billing", "sales")
        with pytest.raises(eval_pipeline.InputError, match="just been changed"):
            confirm_label(workspace, "tickets", "T-0", "team", "billing")
    assert {reference for reference, _ in list_suspects(project)} == {"T-1", "T-2"}
    assert [change["new"] for change in project.json("set", "history", "tickets", "T-0")] == ["Other"]


def test_leaks_into_the_holdout_are_counted_and_never_named(project):
    rows = [
        {
            "reference": f"{copy}-{index}",
            "text": f"secret{index} " * 4,
            "expected.team": get_team(index + (copy == "B")),
        }
        for index in range(50)
        for copy in "AB"
    ]
    project.cli("set", "import", "tickets", project.write("tickets.csv", rows))
    visible = set(project.list_visible_references())
    both_visible = [index for index in range(50) if {f"A-{index}", f"B-{index}"} <= visible]
    one_visible = [index for index in range(50) if len({f"A-{index}", f"B-{index}"} & visible) == 1]
    options = {"billing": {"examples": [f"Secret{both_visible[0]} " * 4, "unrelated"]}, "sales": {}}
    plan = {"name": "support", "target": {"kind": "python", "function": "bot:answer"}}
    plan |= {"system": f"For example: {f'secret{one_visible[0]} ' * 4}."}
    plan |= {"questions": {"team": TEAM_QUESTION | {"options": options}}}
    project.write("bot.py", "def answer(case): return 'sales'")
    project.cli("plan", "save", project.write("plan.yaml", plan))

    result = project.cli("suspects", "tickets", "--json")
    assert {suspect["reference"] for suspect in result.json} == {
        f"{prefix}-{index}" for index in both_visible for prefix in "AB"
    }
    assert f"same text as {len(one_visible)} held-out cases" in result.err
    assert "support@1 hold the text of 3 listed cases and 1 held-out case" in result.err
    assert "secret" not in result.err


def test_number_is_suggested_only_when_versions_agree(project):
    rows = [{"reference": f"Q-{index}", "text": f"sum {index}", "expected": "7"} for index in range(3)]
    metrics = {"total": {"type": "number_match", "extract": "A: *(.+)"}}
    cases = project.write("sums.csv", rows)
    run_recorded_version(
        project, "a", {"Q-0": "A: $1,200.00", "Q-1": "A: 5", "Q-2": "A: 7"}, cases, metrics=metrics
    )
    assert list_suspects(project, name="sums") == []
    run_recorded_version(
        project, "b", {"Q-0": "9 steps. A: 1200", "Q-1": "A: 6", "Q-2": "A: 8"}, cases, metrics=metrics
    )
    assert list_suspects(project, name="sums") == [("Q-0", "1200")]


def test_yes_no_labels_are_read_through_the_lens(project):
    probabilities = {"Y": 0.02, "FALSE": 0.6, "0": 0.95, "maybe": 0.5}
    rows = [{"reference": label, "text": f"is it {label}", "expected": label} for label in probabilities]
    question = {"type": "yes_no", "lens": {"yes_at": 0.8}}
    outputs = {label: {"urgent": probability} for label, probability in probabilities.items()}
    run_recorded_version(
        project, "a", outputs, project.write("tickets.csv", rows), questions={"urgent": question}
    )
    assert list_suspects(project) == [("Y", "no"), ("0", "yes")]
    assert "Did you mean 'urgent'?" in project.cli("suspects", "tickets", "--check", "urgnt", code=2).err


def test_check_with_low_accuracy_ranks_lower(project):
    rows = [case | {"expected.urgent": "no"} for case in build_tickets(12)]
    outputs = {case["reference"]: {"team": case["expected.team"], "urgent": 0.99} for case in rows}
    outputs["T-0"]["team"] = {"billing": 0.2, "sales": 0.8}
    questions = {"team": TEAM_QUESTION, "urgent": {"type": "yes_no"}}
    run_recorded_version(project, "a", outputs, project.write("tickets.csv", rows), questions=questions)
    result = project.cli("suspects", "tickets", "--json")
    assert [suspect["check"] for suspect in result.json] == ["team"] + ["urgent"] * 12
    assert "100% (12 of 12) of the labels of urgent are disputed" in result.err
    assert list_suspects(project, "--check", "team") == [("T-0", "sales")]


def test_a_set_without_labels_has_no_suspects(project):
    project.cli("set", "import", "tickets", project.write("tickets.csv", [{"text": "a"}, {"text": "a"}]))
    assert list_suspects(project) == []
    assert eval_pipeline.suspects("tickets").empty
