import pytest

from eval_pipeline.operations.test_sets.labels import LabelConflictError, fix_labels
from eval_pipeline.operations.workspace import open_workspace
from tests.project import build_tickets
from tests.test_sets.test_revisions import export_cases, get_held_out_references, import_cases


def list_team_labels(project):
    return [case["expected"].get("team") for case in export_cases(project).values()]


def test_label_fix_creates_revision_and_history_entry(new_project, monkeypatch):
    import_cases(new_project, build_tickets(3))
    monkeypatch.setenv("EVALPIPE_USER", "reviewer")
    saved = new_project.json("label", "tickets", "T-0", "Team=sales")
    assert (saved["revision"], saved["cases"], saved["held_out"]) == (2, 3, 0)
    assert new_project.json("label", "tickets", "T-0", "team=sales")["revision"] == 2
    new_project.cli("label", "tickets", "T-1", "team=")
    assert list_team_labels(new_project) == ["sales", None, "sales"]
    assert export_cases(new_project, "tickets@1")["T-0"]["expected"] == {"team": "billing"}
    history = new_project.json("set", "history", "tickets")
    assert [
        (entry["revision"], entry["reference"], entry["old"], entry["new"], entry["author"])
        for entry in history
    ] == [
        (3, "T-1", "technical", None, "reviewer"),
        (2, "T-0", "billing", "sales", "reviewer"),
    ]


def test_sequential_imports_preserve_earlier_label_fixes(new_project):
    import_cases(new_project, build_tickets(3))
    first, second = build_tickets(3), build_tickets(3)
    first[0]["expected.team"], second[1]["expected.team"], second[2]["expected.team"] = "sales", "billing", ""
    import_cases(new_project, first)
    result = new_project.cli("set", "import", "tickets", new_project.write("second.csv", second))
    assert list_team_labels(new_project) == ["sales", "billing", "sales"]
    assert "T-0 team stays 'sales', not 'billing'" in result.err
    import_cases(new_project, second, "--overwrite")
    assert list_team_labels(new_project) == ["billing", "billing", "sales"]


def test_replace_overwrites_labels_except_manual_fixes(new_project):
    rows = build_tickets(4)
    import_cases(new_project, rows)
    import_cases(new_project, [{**rows[1], "expected.team": "sales"}])
    for reference in ("T-0", "T-3"):
        new_project.cli("label", "tickets", reference, "team=technical")
    rows[2]["expected.team"] = ""
    result = new_project.cli("set", "import", "tickets", new_project.write("c.csv", rows[:3]), "--replace")
    assert list_team_labels(new_project) == ["technical", "technical", None]
    assert "Kept 1 label" in result.err and "Dropped 1 case with a label fix (T-3)" in result.err
    assert import_cases(new_project, rows[:3], "--replace")["new_revision"] is False
    import_cases(new_project, rows[:3], "--replace", "--overwrite")
    assert list_team_labels(new_project) == ["billing", "technical", None]


def test_held_out_label_changes_only_by_import_and_is_not_disclosed(new_project):
    import_cases(new_project, build_tickets(100))
    held_out_reference = min(get_held_out_references(new_project))
    error_messages = [
        new_project.cli("label", "tickets", reference, "team=sales", code=2).err
        for reference in (held_out_reference, "T-999")
    ]
    assert error_messages[0] == error_messages[1]
    assert (
        import_cases(new_project, [{"reference": held_out_reference, "expected.team": "secret"}])[
            "labels_changed"
        ]
        == 1
    )
    second_result = new_project.cli(
        "set", "import", "tickets", new_project.write("c.csv", build_tickets(100)), "--json"
    )
    assert second_result.json["labels_kept"] == 1
    views = [
        second_result,
        new_project.cli("set", "history", "tickets"),
        new_project.cli("set", "diff", "tickets@1", "tickets"),
    ]
    assert all(word not in view.out + view.err for view in views for word in ("secret", held_out_reference))


def test_label_fixes_survive_compaction(new_project):
    checks = [f"q{index}" for index in range(30)]
    import_cases(
        new_project, [{**row, **{f"expected.{check}": "no" for check in checks}} for row in build_tickets(10)]
    )
    for index in range(9):
        new_project.cli("label", "tickets", f"T-{index}", *(f"{check}=yes" for check in checks))
    assert [case["expected"]["q29"] for case in export_cases(new_project).values()] == ["yes"] * 9 + ["no"]
    assert len(new_project.json("set", "history", "tickets")) == 270
    assert new_project.json("set", "import", "tickets", "cases.csv", "--replace")["labels_kept"] == 270


def test_unknown_check_is_rejected_and_unknown_option_warns(new_project, model):
    import_cases(new_project, build_tickets(3))
    new_project.cli("plan", "save", new_project.plan(model))
    assert "Did you mean 'team'?" in new_project.cli("label", "tickets", "T-0", "taem=sales", code=2).err
    assert "Did you mean 'sales'?" in new_project.cli("label", "tickets", "T-0", "team=sale").err


def test_stale_label_update_raises_conflict(new_project):
    import_cases(new_project, build_tickets(3))
    new_project.cli("label", "tickets", "T-0", "team=sales")
    with open_workspace(print) as workspace:
        with pytest.raises(LabelConflictError, match="'sales'"):
            fix_labels(workspace, "tickets", "T-0", {"team": "technical"}, "app", seen={"team": "billing"})
        fix_labels(workspace, "tickets", "T-0", {"team": "technical"}, "app", seen={"team": "Sales"})
    assert list_team_labels(new_project)[0] == "technical"


def test_set_with_unnamed_label_accepts_any_check_and_warns_of_typo(new_project, model):
    import_cases(new_project, [{"reference": "Q-1", "text": "a", "expected": "1"}])
    for label in ("expected=2", "first=3", "second=4"):
        new_project.cli("label", "tickets", "Q-1", label)
    assert " expected " in new_project.cli("set", "history", "tickets", "Q-1").out
    new_project.cli("plan", "save", new_project.plan(model))
    assert "Did you mean 'team'?" in new_project.cli("label", "tickets", "Q-1", "teem=sales").err
