"""Cached results track label changes, survive corruption and are deleted with their source."""

import json
import shutil

import pytest

from eval_pipeline.analysis import shards
from eval_pipeline.analysis.test_sets import near_duplicates
from tests.diagnostics.support import run_recorded
from tests.project import build_tickets, get_team, get_wrong_team


@pytest.mark.parametrize("repeats", [1, 2])
def test_cache_changes_no_result_and_is_deleted_with_its_source(project, monkeypatch, repeats):
    monkeypatch.setattr(shards, "CASES_PER_SHARD", 8 * repeats)
    cases = build_tickets(30)
    cases[1]["text"] = cases[0]["text"]
    baseline, candidate = (
        run_recorded(project, cases, outputs, "--repeats", repeats)["run"]
        for outputs in (
            [get_wrong_team(index) if index % step == 0 else get_team(index) for index in range(30)]
            for step in (5, 3)
        )
    )
    commands = [
        ("compare", baseline, candidate),
        ("diagnose", candidate, "--against", baseline, "--no-themes"),
        ("suspects", "tickets"),
    ]

    def run_commands():
        return [project.json(*command) for command in commands]

    before = run_commands()
    project.cli("label", "tickets", "T-3", f"team={get_wrong_team(3)}")
    after = run_commands()
    assert [outputs_by_command[0]["checks"]["team"]["broke"] for outputs_by_command in (before, after)] == [
        8 * repeats,
        7 * repeats,
    ]
    assert run_commands() == after

    (text_cache_file,) = project.home.glob("sets/tickets/notes/texts*")
    text_cache_file.write_bytes(text_cache_file.read_bytes()[:-1])
    assert "remove it" in project.json("doctor", code=3)["damaged"][0]["remedy"]
    assert run_commands() == after
    cache_files = list(project.home.glob("runs/*/notes/*.parquet"))
    assert len(cache_files) == 3 * 4
    for cache_file in cache_files:
        cache_file.write_bytes(cache_file.read_bytes()[:-1])
    project.cli("label", "tickets", "T-4", "team=billing")
    sharded_results = run_commands()

    monkeypatch.setattr(shards, "CASES_PER_SHARD", 100)
    shutil.copytree(project.home, "copy", ignore=shutil.ignore_patterns("notes", "dagster"))
    with monkeypatch.context() as patch:
        patch.setenv("EVALPIPE_HOME", "copy")
        assert run_commands() == sharded_results

    project.cli("delete", baseline, "--yes")
    assert not list(project.home.glob(f"runs/**/*{baseline}*"))
    project.cli("set", "prune", "tickets", "--yes")
    assert not list(project.home.glob("sets/tickets/notes/*"))


def test_a_comparison_is_never_scored_with_an_edited_schema(project):
    cases, metrics = build_tickets(40), {"shape": {"type": "json_schema", "schema": "schema.json"}}
    runs = []
    for required, output in ((["a"], '{"a": 1}'), (["a", "b"], '{"a": 1, "b": 2}')):
        project.write("schema.json", json.dumps({"required": required}))
        runs.append(run_recorded(project, cases, [output] * 40, metrics=metrics)["run"])

    project.write("schema.json", json.dumps({"required": ["a", "b", "c"]}))
    edited_schema_result = project.cli("compare", *runs, "--json")
    assert edited_schema_result.json["gate"] == "no_evidence"
    assert "'schema.json'" in edited_schema_result.err

    project.write("schema.json", json.dumps({"required": ["a", "b"]}))
    assert project.json("compare", *runs)["checks"]["shape"]["fixed"] == 40
    (project.directory / "schema.json").unlink()
    assert project.json("compare", *runs)["checks"]["shape"]["fixed"] == 40


def test_cache_entries_with_another_code_hash_are_replaced(project, monkeypatch):
    run_recorded(project, build_tickets(30), [get_team(index) for index in range(30)])
    directory = project.home / "sets" / "tickets"
    project.cli("suspects", "tickets")
    before = set(directory.glob("notes/*"))
    monkeypatch.setattr(near_duplicates, "CODE_HASH", "another")
    project.cli("suspects", "tickets")
    after = set(directory.glob("notes/*"))
    assert len(before) == len(after) == len(after - before) == 2
