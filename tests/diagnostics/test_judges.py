"""Checking a judge against people's marks."""

import csv
import io

import pytest

import eval_pipeline
from eval_pipeline.operations.diagnostics.judges import find_unmarked_row, mark_row
from eval_pipeline.operations.workspace import open_workspace
from eval_pipeline.reports.diagnostics.judges import list_judge_notes
from tests.project import build_tickets, parse_ticket_number

# People pass a reply from 6 up, where the judge's default threshold passes it from 5.
MIN_PASSING_QUALITY = 6


def get_quality(reference):
    return int(reference[2:]) % 10


def add_marks(rows):
    return [
        row | {"mark": "pass" if get_quality(row["reference"]) >= MIN_PASSING_QUALITY else "fail"}
        for row in rows
    ]


@pytest.fixture
def judged_run_factory(project, model):
    def reply(call):
        if call.model == "judge":
            return {"reasoning": "The judge's view.", "score": parse_ticket_number(call.text) % 10 / 10}
        return f"={call.model} replies"

    def run(cases=150, target="good", options=(), **keys):
        metrics = {"polite": {"type": "judge", "rubric": "Is it courteous?"} | keys}
        judge = {"kind": "openai", "base_url": model.url, "model": "judge"}
        plan = project.plan(model, target, questions={}, judge=judge, metrics=metrics)
        return project.json("run", plan, project.write("tickets.csv", build_tickets(cases)), *options)["run"]

    model.reply = reply
    return run


def save_marks(project, run, rows, code=0):
    return project.cli("judge", "mark", run, project.write("marks.csv", rows), code=code)


def get_judge_note(run):
    with open_workspace(print) as workspace:
        return list_judge_notes(workspace.store, workspace.get_run_context(workspace.get_run(run)))[0]


def test_marking_a_blind_sample_yields_a_corrected_rate(project, judged_run_factory, monkeypatch):
    monkeypatch.setenv("EVALPIPE_USER", "marker")
    run, visible_cases = judged_run_factory(), project.list_visible_references()
    assert not get_judge_note(run).checked
    assert "No row is marked" in project.cli("judge", "show", run).out

    text = project.cli("judge", "sample", run, "--size", 60).out
    sample = list(csv.DictReader(io.StringIO(text)))
    assert list(sample[0]) == [
        "reference",
        "mark",
        "text",
        "output",
        "rubric",
        "check",
        "repeat",
        "fingerprint",
    ]
    assert sample[0]["output"] == "'=good replies"
    references = [row["reference"] for row in sample]
    assert len(set(references) & set(visible_cases)) == 60 and set(references) != set(visible_cases[:60])

    save_marks(project, run, add_marks(sample))
    result = project.json("judge", "show", run)
    wrong = [reference for reference in references if get_quality(reference) == 5]
    assert wrong and [row["reference"] for row in result["disagreements"]] == wrong
    assert (result["disagreements"][0]["author"], result["disagreements"][0]["score"]) == ("marker", 0.5)
    assert (result["marked"], result["sampled"], result["agreement"]["count"]) == (60, 60, 60 - len(wrong))
    assert (result["wrongly_passes"]["count"], result["wrongly_fails"]["count"]) == (len(wrong), 0)
    assert result["wrongly_passes"]["of"] == sum(
        get_quality(reference) < MIN_PASSING_QUALITY for reference in references
    )
    assert result["suggested"] == {"threshold": 0.55, "agreed": 60}
    low, high = result["corrected"]["range"]
    assert low < 0.4 < high and result["corrected"]["rate"] < result["judged"]["rate"]
    assert "A threshold of 0.55" in project.cli("judge", "show", run).out
    assert get_judge_note(run).checked

    assert "Saved 0 marks; 60 more" in save_marks(project, run, add_marks(sample)).out
    rest = project.json("judge", "sample", run, "--size", 1000)
    assert sorted(references + [row["reference"] for row in rest]) == sorted(visible_cases)
    save_marks(project, run, add_marks(rest))
    true_rate = sum(get_quality(reference) >= MIN_PASSING_QUALITY for reference in visible_cases) / len(
        visible_cases
    )
    assert eval_pipeline.check_judge(run).corrected.rate == pytest.approx(true_rate)
    assert project.json("judge", "sample", run) == []


def test_marks_persist_across_thresholds_but_not_outputs_or_rubrics(project, judged_run_factory):
    first = judged_run_factory(30)
    sample = add_marks(project.json("judge", "sample", first))
    save_marks(project, first, sample)

    second = judged_run_factory(30, threshold=0.55)
    stricter = project.json("judge", "show", second)
    assert (stricter["sampled"], stricter["agreement"]["count"], stricter["kappa"]["value"]) == (30, 30, 1)
    assert stricter["suggested"] is None

    other = judged_run_factory(30, "other", threshold=0.55)
    assert project.json("judge", "show", other)["marked"] == 0
    assert f"checked in {first}: it agrees with 100% (30 of 30)" in get_judge_note(other).sentence
    assert "row 2 was drawn with another output" in save_marks(project, other, sample, code=2).err

    reworded = judged_run_factory(30, rubric="Is it rude?", lower_is_better=True)
    assert not get_judge_note(reworded).checked
    assert "'yes' is not a mark" in save_marks(project, reworded, [sample[0] | {"mark": "yes"}], code=2).err
    save_marks(project, reworded, sample)
    assert project.json("judge", "show", reworded)["agreement"]["count"] == 0
    assert "better than chance" in project.cli("judge", "show", reworded).out

    save_marks(project, second, sample[:3])
    project.cli("delete", first, "--yes")
    assert get_judge_note(second).marked == 3
    assert not get_judge_note(other).checked


def test_non_random_marks_yield_no_corrected_rate(project, judged_run_factory):
    run, visible_cases = judged_run_factory(), project.list_visible_references()
    chosen = [{"reference": f"T-{index}", "mark": "no"} for index in range(150) if index % 10 in (5, 6, 7)]
    usable = sum(row["reference"] in visible_cases for row in chosen)
    assert f"Left out {len(chosen) - usable} marks" in save_marks(project, run, chosen).err
    result = project.json("judge", "show", run)
    assert (result["marked"], result["corrected"]) == (usable, None)
    assert {row["reference"] for row in result["disagreements"]} <= set(visible_cases)
    assert "Not drawn at random" in project.cli("judge", "show", run).out
    assert "not all drawn at random" in get_judge_note(run).sentence


def test_skipped_or_blank_marks_widen_the_confidence_interval(project, judged_run_factory):
    run = judged_run_factory()
    sample = add_marks(project.json("judge", "sample", run, "--size", 40))
    save_marks(
        project, run, [row | {"mark": ""} if index in (1, 20) else row for index, row in enumerate(sample)]
    )
    with open_workspace(print) as workspace:
        row = find_unmarked_row(workspace, run)
        assert (row.reference, row.rubric) == (sample[1]["reference"], "Is it courteous?")
        mark_row(workspace, run, None, row.reference, "skip", fingerprint=row.fingerprint)
        assert find_unmarked_row(workspace, run).reference == sample[20]["reference"]
    with_gaps = eval_pipeline.check_judge(run)
    assert (with_gaps.sampled, with_gaps.corrected.unmarked) == (38, 2)

    for index in (1, 20):
        eval_pipeline.mark(run, sample[index]["reference"], sample[index]["mark"])
    low, high = eval_pipeline.check_judge(run).corrected.range
    assert with_gaps.corrected.range[1] - with_gaps.corrected.range[0] > high - low + 0.04


def test_invalid_marks_file_is_rejected_atomically(project, judged_run_factory, model):
    run = judged_run_factory(5, options=("--repeats", 2))
    good = {"reference": "T-1", "repeat": 2, "mark": "pass"}
    for bad, message in [
        (good | {"mark": "meh"}, "row 3: 'meh' is not a mark"),
        (good | {"mark": "fail"}, "row 2 marks the same row otherwise"),
        (good | {"repeat": ""}, "Give a number from 1 to 2"),
        (good | {"reference": ""}, "row 3: there is no 'reference'"),
        (good | {"check": "other"}, "not of polite"),
    ]:
        assert message in save_marks(project, run, [good, bad], code=2).err
    assert "holds no marks" in save_marks(project, run, [good | {"mark": ""}], code=2).err
    assert "No mark names a listed row" in save_marks(project, run, [good | {"reference": "T-9"}], code=2).err
    assert "Did you mean 'polite'?" in project.cli("judge", "show", run, "--check", "polit", code=2).err
    assert "someone's marks" in project.cli("judge", "sample", run, "--output", "marks.csv", code=2).err
    assert len(project.json("judge", "sample", run)) == 10

    model.reply = lambda call: "no verdict"
    project.cli("run", "support", "tickets", code=3)
    assert "scored no listed row" in project.cli("judge", "sample", "latest", code=3).err
