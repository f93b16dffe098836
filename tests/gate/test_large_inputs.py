"""The sharded, chunked and parallel code paths give the same results as the default ones."""

import shutil

import duckdb
import pandas
import pytest

import eval_pipeline
from eval_pipeline.analysis import parallel, shards
from eval_pipeline.api import dataframes
from eval_pipeline.store import id_ranges
from eval_pipeline.store.runs import joins
from eval_pipeline.store.test_sets import sorting
from tests.diagnostics.support import run_recorded
from tests.project import build_tickets, get_team, get_wrong_team


@pytest.mark.parametrize("repeats", [1, 2])
def test_sharded_and_batched_export_equals_unsharded_export(project, monkeypatch, repeats):
    cases = build_tickets(30)
    cases[-1] |= {"group": "late", "tags": ["rare"]}
    del cases[0]["expected.team"]
    outputs = [None if index == 20 else get_team(index) for index in range(30)]
    run = run_recorded(project, cases, outputs, "--repeats", repeats)["run"]

    def export_all():
        frames = eval_pipeline.export(run, full=True), eval_pipeline.export_set("tickets")
        return project.cli("export", run).out, frames

    text, frames = export_all()
    assert list(frames[0].reference) == [f"T-{index}" for index in range(30) for _ in range(repeats)]
    monkeypatch.setattr(shards, "CASES_PER_SHARD", 28)
    monkeypatch.setattr(dataframes, "_ROWS_PER_BATCH", 1)
    sharded_text, batched_frames = export_all()
    assert sharded_text == text
    for batched_frame, expected_frame in zip(batched_frames, frames, strict=True):
        pandas.testing.assert_frame_equal(batched_frame, expected_frame)


def test_chunked_score_joins_equal_single_join(project, monkeypatch):
    repeats = 2
    monkeypatch.setattr(shards, "CASES_PER_SHARD", 40)
    monkeypatch.setattr(joins, "MAX_SCORES_PER_JOIN", 25)
    cases = [
        {"reference": f"T-{index}", "text": f"Ticket {index}", "expected": get_team(index)}
        for index in range(30)
    ]
    metrics = {"exact": {"type": "exact_match"}, "pattern": {"type": "regex"}}
    baseline, candidate = (
        run_recorded(project, cases, outputs, "--repeats", repeats, "--batch-size", 15, metrics=metrics)[
            "run"
        ]
        for outputs in (
            [get_wrong_team(index) if index % step == 0 else get_team(index) for index in range(30)]
            for step in (5, 3)
        )
    )
    assert project.json("compare", baseline, candidate)["checks"]["exact"]["broke"] == 8 * repeats
    project.cli("label", "tickets", "T-3", f"expected={get_wrong_team(3)}")
    commands = [
        ("compare", baseline, candidate),
        ("diagnose", candidate, "--against", baseline, "--no-themes"),
        ("export", candidate, "--full"),
        ("suspects", "tickets"),
    ]

    chunked_results = [project.json(*command) for command in commands]
    assert chunked_results[0]["checks"]["exact"]["broke"] == 7 * repeats
    assert chunked_results[0]["run_b"]["checks"]["pattern"]["right"] == 21 * repeats
    monkeypatch.setattr(shards, "CASES_PER_SHARD", 1000)
    monkeypatch.setattr(joins, "MAX_SCORES_PER_JOIN", 1000)
    for cache_directory in project.home.glob("runs/*/notes"):
        shutil.rmtree(cache_directory)
    assert [project.json(*command) for command in commands] == chunked_results


def test_chunked_sort_preserves_case_order(project, monkeypatch):
    monkeypatch.setattr(sorting, "MAX_CHUNK_BYTES", 300)
    monkeypatch.setattr(id_ranges, "_MAX_INLINE_IDS", 2)
    project.cli("set", "import", "tickets", project.write("first.jsonl", build_tickets(20)))
    run = run_recorded(project, build_tickets(40), [get_team(index) for index in range(40)])["run"]
    references = [f"T-{index}" for index in range(40)]

    assert list(eval_pipeline.export_set("tickets").reference) == references
    assert list(eval_pipeline.export(run).reference) == references
    assert [case.reference for case in eval_pipeline.show_set("tickets").first_cases] == references[:10]
    for path in project.home.glob("sets/tickets/files/cases.*"):
        ids = duckdb.sql(f"SELECT id FROM '{path}'").fetchall()
        assert ids == sorted(ids)


def test_parallel_reads_keep_statistics_and_errors_per_run(project, monkeypatch):
    monkeypatch.setattr(parallel, "_MIN_PARALLEL_ITEMS", 2)
    runs = [
        run_recorded(
            project,
            build_tickets(10),
            [get_wrong_team(index) if index < wrong_count else get_team(index) for index in range(10)],
        )["run"]
        for wrong_count in range(3)
    ]
    project.cli("label", "tickets", "T-9", f"team={get_wrong_team(9)}")
    expected = list(zip(runs, [9, 8, 7], strict=True))

    assert [(run["run"], run["checks"]["team"]["right"]) for run in project.json("runs")] == expected[::-1]
    query = "SELECT run, count(*) FILTER (is_right) AS n FROM results GROUP BY run ORDER BY n DESC"
    assert [(row["run"], row["n"]) for row in project.json("sql", query)] == expected

    (answers,) = project.home.glob(f"runs/{runs[1]}/rows/answers/*.parquet")
    answers.write_bytes(answers.read_bytes()[:-1])
    assert answers.name in project.cli("sql", query, code=3).err


def test_chunked_import_reports_first_preserved_labels(project, monkeypatch):
    monkeypatch.setattr(sorting, "MAX_CHUNK_BYTES", 300)
    file = project.write("tickets.jsonl", build_tickets(14))
    project.cli("set", "import", "tickets", file)
    for index in range(14):
        project.cli("label", "tickets", f"T-{index}", f"team={get_wrong_team(index)}")

    second_result = project.json("set", "import", "tickets", file)

    assert second_result["labels_kept"] == 14
    assert [example["reference"] for example in second_result["kept_examples"]] == [
        f"T-{index}" for index in range(10)
    ]
