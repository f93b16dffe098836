import random

import pytest

from tests.project import build_tickets


def import_cases(project, rows, *flags, name="tickets", file="cases.csv"):
    return project.json("set", "import", name, project.write(file, rows), *flags)


def export_cases(project, test_set="tickets", *flags):
    return {case["reference"]: case for case in project.json("set", "export", test_set, *flags)}


def get_held_out_references(project, test_set="tickets"):
    return export_cases(project, test_set, "--with-holdout").keys() - export_cases(project, test_set).keys()


def test_an_import_adds_and_updates_and_leaves_earlier_revisions_frozen(new_project):
    assert import_cases(new_project, build_tickets(3))["revision"] == 1
    saved = import_cases(new_project, [{"reference": "T-1", "text": "edited"}, *build_tickets(1, start=3)])
    assert [saved[key] for key in ("revision", "cases", "added", "updated")] == [2, 4, 1, 1]
    edited = {"reference": "T-1", "text": "edited", "expected": {"team": "technical"}}
    assert export_cases(new_project)["T-1"] == edited
    assert export_cases(new_project, "tickets@1")["T-1"]["text"] == "ticket 1 text"

    assert import_cases(new_project, build_tickets(2), "--replace")["dropped"] == 2
    diff = new_project.json("set", "diff", "tickets@2", "tickets")
    assert (diff["added"], diff["removed"], diff["changed"]) == (0, 2, 1)
    assert diff["cases"][0] == {
        "reference": "T-1",
        "change": "changed",
        "columns": {"text": ["edited", "ticket 1 text"]},
    }
    assert "2 removed, 1 changed" in new_project.cli("set", "diff", "tickets@2", "tickets").out
    assert [
        (summary["set"], summary["revision"], summary["cases"]) for summary in new_project.json("set", "list")
    ] == [("tickets", 3, 2)]


@pytest.mark.parametrize("with_references", [True, False])
def test_the_order_of_rows_and_columns_makes_no_revision(new_project, with_references):
    rows = [{**row, "channel": "email"} for row in build_tickets(80)]
    if not with_references:
        rows = [{key: value for key, value in row.items() if key != "reference"} for row in [*rows, rows[0]]]
    first = import_cases(new_project, rows)
    random.Random(0).shuffle(rows)
    second_result = import_cases(new_project, [dict(reversed(row.items())) for row in rows], "--replace")
    assert (first["cases"], second_result["revision"], second_result["new_revision"]) == (len(rows), 1, False)


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_export_round_trips_through_import(new_project, format):
    labels = ["NA", "None", "null", "no", "1e3", "", "=1+1", "007"]
    rows = [
        {
            "reference": f"r{index}",
            "text": f' =SUM(A{index}) "quoted"\nline\0two ',
            **({"note": "only some"} if index % 2 else {}),
            "context": ["size | colour", "a;b"] if index % 3 else "plain",
            "tags": ["a,b", "c"][: index % 3],
            "group": "g" * (index % 2),
            "cluster": f"c{index // 2}",
            "expected": {"team": labels[index % 8]},
        }
        for index in range(70)
    ]
    import_cases(new_project, rows, file="cases.jsonl")
    before = export_cases(new_project, "tickets", "--with-holdout")
    assert [before[f"r{index}"]["expected"].get("team", "") for index in range(8)] == labels
    assert before["r1"]["context"] == ["size | colour", "a;b"]
    new_project.cli("set", "export", "tickets", "--output", f"out.{format}")
    for flags in ([], ["--replace"]):
        assert new_project.json("set", "import", "tickets", f"out.{format}", *flags)["revision"] == 1
    new_project.cli("set", "export", "tickets", "--with-holdout", "--output", f"backup.{format}")
    new_project.cli("set", "import", "restored", f"backup.{format}")
    assert export_cases(new_project, "restored", "--with-holdout") == before
    assert get_held_out_references(new_project, "restored") == get_held_out_references(new_project)


def test_about_a_fifth_is_held_out_from_fifty_cases(new_project):
    assert import_cases(new_project, build_tickets(49), name="small")["held_out"] == 0
    assert import_cases(new_project, build_tickets(50), name="enough")["held_out"] > 0
    assert 160 < import_cases(new_project, build_tickets(1000))["held_out"] < 240
    assert new_project.json("set", "show", "tickets")["holdout_exports"] == []
    held_out_references = get_held_out_references(new_project)
    set_summary = new_project.json("set", "show", "tickets", "--limit", 1000)
    assert len(set_summary["holdout_exports"]) == 1
    assert (
        set_summary["labels"]["team"]["labelled"]
        == len(set_summary["first_cases"])
        == 1000 - len(held_out_references)
    )
    assert "holdout has been exported" in new_project.cli("set", "show", "tickets").out


def test_holdout_assignment_is_stable_across_imports(new_project):
    generator, assignments = random.Random(1), {}
    for size in (30, 120, 20, 200, 60, 150):
        rows = [
            {**row, "cluster": f"c{generator.randrange(300)}"}
            for row in generator.sample(build_tickets(200), size)
        ]
        import_cases(new_project, rows, *["--replace"] * (size != 200))
        held_out_references = get_held_out_references(new_project)
        for reference in export_cases(new_project, "tickets", "--with-holdout"):
            assert assignments.setdefault(reference, reference in held_out_references) == (
                reference in held_out_references
            )
    assert any(assignments.values())


def test_cluster_is_never_split_by_holdout_as_it_grows(new_project):
    rows = [{**row, "cluster": f"c{index % 40}"} for index, row in enumerate(build_tickets(200))]
    import_cases(new_project, rows[:10])
    import_cases(new_project, rows)
    held_out_references = get_held_out_references(new_project)
    clusters = [
        {row["cluster"] for row in rows if (row["reference"] in held_out_references) == is_held_out}
        for is_held_out in (True, False)
    ]
    assert clusters[0] and not clusters[0] & clusters[1]


def test_replacing_with_an_export_keeps_the_held_out_cases(new_project):
    held_out_count = import_cases(new_project, build_tickets(100))["held_out"]
    exported = list(export_cases(new_project).values())
    result = new_project.cli(
        "set", "import", "tickets", new_project.write("e.jsonl", exported[5:]), "--replace", "--json"
    )
    assert (result.json["cases"], result.json["held_out"]) == (95, held_out_count)
    assert "taken as an export" in result.err
    assert import_cases(new_project, build_tickets(10, start=500), "--replace")["cases"] == 10


def test_a_file_of_labels_alone_updates_but_cannot_add(new_project):
    import_cases(new_project, build_tickets(3))
    import_cases(new_project, [{"reference": "T-0", "expected.urgent": "yes"}])
    assert export_cases(new_project)["T-0"]["expected"] == {"team": "billing", "urgent": "yes"}
    file = new_project.write("labels.csv", [{"reference": "T-9", "expected.team": "sales"}])
    assert "'T-9'" in new_project.cli("set", "import", "tickets", file, code=2).err
    assert new_project.json("set", "show", "tickets")["revision"] == 2


def test_a_store_works_under_any_directory_name(new_project, monkeypatch):
    monkeypatch.setenv("EVALPIPE_HOME", str(new_project.directory / "it's [a] k=v *?"))
    import_cases(new_project, build_tickets(3))
    assert list(export_cases(new_project)) == ["T-0", "T-1", "T-2"]


def test_export_exits_silently_on_broken_pipe(new_project):
    import_cases(new_project, [row | {"text": "x" * 100_000} for row in build_tickets(20)])
    process = new_project.spawn("set", "export", "tickets")
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (141, "")
