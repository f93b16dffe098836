"""A store that an earlier release wrote opens intact, gives the same results, and can be continued."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from eval_pipeline.store.home import STORE_FORMAT
from tests.project import build_tickets
from tests.stored.make_store import (
    ANSWERS_BEFORE_CRASH,
    BACKLOG_CASE_COUNT,
    create_project,
    find_run,
    read_call_log,
    render_report,
)

# Key path suffixes of the messages that the product words when a command runs. Stored text, such as
# outputs, errors, reasoning and report titles, is data and must match.
MESSAGE_KEY_PATHS = [("reason",), ("headline",), ("sentence",), ("sentences",), ("objections", "text")]
# Literal, because these strings are the stored format and must outlive a rename of the classes.
BLOCK_TAGS = [
    "Axis",
    "Bar",
    "Code",
    "Heading",
    "Item",
    "Items",
    "Mark",
    "Named",
    "Plot",
    "Section",
    "Shaded",
    "Span",
    "Table",
    "Text",
    "Tile",
    "Tiles",
]


@pytest.fixture(params=range(1, STORE_FORMAT + 1), ids="format_{}".format)
def stored(new_project, empty_instance, monkeypatch, request):
    with closing(create_project(new_project.directory)) as project:
        source_directory = Path(__file__).with_name(f"format_{request.param}")
        shutil.copytree(source_directory, project.directory, dirs_exist_ok=True)
        (project.directory / "store").rename(project.home)
        shutil.copytree(empty_instance / "dagster", project.home / "dagster")
        monkeypatch.chdir(project.directory)
        yield project


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_run_record(project, run, name):
    return read_json(project.home / "runs" / run["run"] / name)["record"]


def assert_matches(actual, expected, key_path):
    """Later releases may add keys, and reword the messages at MESSAGE_KEY_PATHS."""
    if any(key_path[-len(suffix) :] == suffix for suffix in MESSAGE_KEY_PATHS):
        assert type(actual) is type(expected), key_path
        assert bool(actual) == bool(expected), key_path
    elif isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, (*key_path, key)
            assert_matches(actual[key], value, (*key_path, key))
    elif isinstance(expected, list):
        assert len(actual) == len(expected), key_path
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_matches(actual_item, expected_item, key_path)
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected), key_path


def collect_tags(value):
    if isinstance(value, dict):
        return {value["type"]} | collect_tags(list(value.values()))
    return set().union(*map(collect_tags, value)) if isinstance(value, list) else set()


def export_without_timings(project, run):
    rows = project.json("export", run["run"], "--full")
    return [
        {key: value for key, value in row.items() if key not in ("latency_ms", "started")} for row in rows
    ]


def test_messages_are_skipped_by_key_not_by_punctuation():
    assert_matches({"headline": "Reworded"}, {"headline": "Original."}, ())
    with pytest.raises(AssertionError, match="output"):
        assert_matches({"output": "Changed."}, {"output": "Original."}, ())


def test_store_is_intact_and_gives_the_recorded_results(stored):
    assert stored.json("doctor")["damaged"] == []
    for command, expected in read_json(stored.directory / "figures.json").items():
        assert_matches(stored.json(*command.split()), expected, (command,))


def test_stored_reports_contain_every_block_tag(stored):
    blocks = [read_json(path)["record"]["blocks"] for path in stored.home.glob("runs/*/reports/*.json")]
    assert sorted(collect_tags(blocks)) == BLOCK_TAGS


def test_stored_reports_render_the_recorded_content(stored):
    reports = read_json(stored.directory / "reports.json")
    assert len(reports) == len(list(stored.home.glob("runs/*/reports/*.json")))
    for command, expected in reports.items():
        assert render_report(stored, command) == expected, command


def test_killed_run_resumes_from_its_journal(stored):
    killed, completed = (find_run(stored, "till", status=status) for status in ("failed", "completed"))
    assert killed["answered"] == ANSWERS_BEFORE_CRASH
    assert list(stored.home.glob(f"runs/{killed['run']}/rows/answers/*.journal"))
    resumed = stored.json("resume", killed["run"])
    assert resumed["status"] == "completed"
    assert resumed["checks"] == completed["checks"]
    assert len(read_call_log(stored, "till")) == completed["cases"] - ANSWERS_BEFORE_CRASH


def test_capped_conversations_resume_without_repeating_a_paid_call(stored):
    capped, completed = (
        find_run(stored, "concierge", status=status) for status in ("cancelled", "completed")
    )
    assert read_run_record(stored, capped, "stop.json")["patient"] is True

    resumed = stored.json("resume", capped["run"], "--max-cost", 100)

    steps = ["target/1", "target/2", "target/2-tool", "target/3", "judge/1", "judge/2", "judge/3"]
    expected_calls = [f"{guest}/{step}" for guest in ("G-1", "G-2") for step in steps]
    paid_calls = read_json(stored.directory / "paid_calls.json")["concierge"]
    assert sorted(paid_calls + read_call_log(stored, "concierge")) == sorted(expected_calls)
    assert resumed["status"] == "completed"
    assert resumed["checks"] == completed["checks"]
    assert resumed["cost_usd"] == completed["cost_usd"]
    assert export_without_timings(stored, resumed) == export_without_timings(stored, completed)


def test_early_stopped_run_keeps_its_decision_and_resumes(stored):
    baseline, candidate = (find_run(stored, "triage", version=version) for version in (1, 2))
    assert read_run_record(stored, candidate, "run.json")["early_against"] == baseline["run"]
    assert candidate["status"] == "cancelled"
    assert candidate["reason"] == read_run_record(stored, candidate, "stop.json")["reason"]
    comparison = stored.json("compare", baseline["run"], candidate["run"])
    assert comparison["gate"] == "pass"
    assert comparison["early"]["calls_saved"] == BACKLOG_CASE_COUNT - candidate["answered"]

    resumed = stored.json("resume", candidate["run"])

    assert resumed["status"] == "completed"
    assert resumed["answered"] == BACKLOG_CASE_COUNT
    comparison = stored.json("compare", baseline["run"], candidate["run"])
    assert comparison["gate"] == "pass"
    assert comparison["early"] is None


def test_early_stopped_run_is_evidence_for_publish(stored):
    assert stored.json("publish", "triage")["live"] == 2
    assert find_run(stored, "triage", version=2)["status"] == "cancelled"


def test_cancelled_daemon_launch_resumes_without_a_daemon(stored):
    cancelled = find_run(stored, "bookings", status="cancelled")
    completed = find_run(stored, "bookings", status="completed")
    assert read_run_record(stored, cancelled, "launch.json")["for_daemon"] is True
    resumed = stored.json("resume", cancelled["run"])
    assert resumed["status"] == "completed"
    assert resumed["checks"] == completed["checks"]


def test_daemon_launch_without_a_stop_request_is_queued(stored):
    """If `for_daemon` were decoded as its default, the status would be `failed`."""
    run_id = find_run(stored, "bookings", status="cancelled")["run"]
    (stored.home / "runs" / run_id / "stop.json").unlink()
    assert stored.json("show", run_id)["status"] == "queued"


def test_python_version_with_an_unlisted_import_is_live(stored):
    run = stored.json("show", "router@live")
    assert run["version"] == 1
    assert run["status"] == "completed"
    assert stored.json("plan", "show", "router@live")["version"] == 1


def test_live_python_version_is_a_baseline_for_a_broken_helper(stored):
    live_run = stored.json("show", "router@live")["run"]
    helper = stored.directory / "router_rules.py"
    helper.write_text(helper.read_text() + "\n\nselect_team = lambda *_: 'nonsense'\n")
    comparison = stored.json("gate", "router.yaml", "--set", "tickets", code=4)
    assert comparison["a"] == live_run
    assert comparison["run_b"]["version"] == 2
    stored.cli("publish", "router.yaml", code=4)


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_python_version_without_a_snapshot_is_never_evidence_or_run_again_as_a_baseline(stored):
    live_run = stored.json("show", "router@live")["run"]
    comparison = stored.json("gate", "router.yaml", "--set", "tickets", "--fresh", "--reuse")
    assert (comparison["a"], comparison["run_b"]["version"], comparison["run_b"]["reused"]) == (
        live_run,
        2,
        0,
    )
    assert (
        "0.1.0"
        in stored.json("gate", "router@1", "--against", "router@2", "--set", "tickets", code=3)["headline"]
    )
    stored.cli("set", "import", "other", stored.write("other.csv", build_tickets(30)))
    assert (
        "evalpipe run router@1 other"
        in stored.json("gate", "router.yaml", "--set", "other", code=3)["headline"]
    )

    # Version 2 of `till` is live, and version 1 has completed runs that must not let it replace that.
    stored.cli("run", "till.yaml", "orders")
    stored.cli("publish", "till.yaml", "--first")
    assert "0.1.0" in stored.cli("publish", "till@1", code=3).out


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_format_number_is_upgraded_on_write_not_on_read(stored):
    stored.cli("runs")
    assert read_json(stored.home / "format.json") == {"format": 1}
    stored.cli("plan", "save", "router.yaml")
    assert read_json(stored.home / "format.json") == {"format": STORE_FORMAT}


def test_plans_and_sets_continue_from_their_stored_numbers(stored):
    # Unchanged input makes no version and no revision.
    assert stored.json("plan", "save", "support.yaml")["version"] == 2
    assert stored.json("set", "import", "chats", "chats.jsonl")["revision"] == 1
    references = stored.list_visible_references()
    assert stored.json("label", "tickets", references[0], "team=")["revision"] == 5
    assert stored.list_visible_references() == references
    assert stored.json("doctor")["damaged"] == []
