"""Corruption gives an error, never different results; a full or read-only disk loses no data."""

import json
import os
import random
import resource
import shutil
import subprocess
import sys

import pytest

from tests.project import build_tickets
from tests.runs.support import (
    CRASHING_TARGET,
    build_error_response,
    correct_reply,
    count_ticket_calls,
    wait_for_exit,
    write_greeting_plan,
    write_judged_plan,
)


def flip_random_bit(path, rng):
    data = bytearray(path.read_bytes())
    data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


def truncate_file(path, rng):
    os.truncate(path, rng.randrange(path.stat().st_size))


def test_doctor_reports_each_corrupt_file_and_results_never_change(project, model):
    model.reply = lambda call: correct_reply(call) if len(model.calls) < 30 else build_error_response(401)
    plan, cases = write_judged_plan(project, model), project.write("tickets.csv", build_tickets(30))
    run = project.json("run", plan, cases, "--batch-size", 10, "--concurrency", 1, code=3)["run"]
    project.cli("publish", "support", "--first")
    project.cli("label", "tickets", "T-1", "team=sales")
    read_commands = [("show", run, "--json"), ("export", run)]
    before = [project.cli(*command).data for command in read_commands]
    paths = [
        path
        for name in ("sets", "plans", "runs")
        for path in sorted((project.home / name).rglob("*"))
        if path.suffix in (".json", ".parquet")
    ]
    assert project.json("doctor")["files"] >= len(paths) > 12

    rng = random.Random(3)
    for path in paths:
        original_bytes, name = path.read_bytes(), str(path.relative_to(project.home))
        # Nothing refers to these, so only a change to them can be seen.
        is_unreferenced = name.endswith(("stop.json", "2.json", "publishes/1.json", "versions/1.json"))
        is_unreferenced |= path.parent.name == "notes"
        for corrupt_file in [rng.choice([flip_random_bit, flip_random_bit, truncate_file])] + [
            lambda path, _: path.unlink()
        ] * (not is_unreferenced):
            corrupt_file(path, rng)
            (damage,) = project.json("doctor", code=3)["damaged"]
            assert path in project.home.glob(damage["file"]) or not path.exists()
            assert name.startswith(damage["file"].removesuffix("*"))
            for command, expected in zip(read_commands, before, strict=True):
                result = project.cli(*command, code=None)
                assert (result.code, result.data) == (0, expected) or "damaged or missing" in result.err, name
            path.write_bytes(original_bytes)
    assert "nothing is damaged" in project.cli("doctor").out


def test_truncated_last_journal_line_is_recoverable_and_altered_line_is_corruption(project, model):
    plan, cases = (
        write_greeting_plan(project, CRASHING_TARGET),
        project.write("tickets.csv", build_tickets(8)),
    )
    project.spawn("run", plan, cases, "--concurrency", 1).wait()
    (journal,) = project.home.glob("runs/*/rows/answers/*.journal")
    original_bytes = journal.read_bytes()
    for damaged, line in (
        (original_bytes.replace(b'"Hello"', b'"Hallo"', 1), 1),
        (original_bytes[:-1] + b"\v", 5),
    ):
        journal.write_bytes(damaged)
        assert f"line {line} fails" in project.cli("doctor", code=3).out
        assert f"line {line} fails" in project.cli("resume", code=3).err
    journal.write_bytes(original_bytes[:-20])
    assert (project.json("doctor")["damaged"], project.json("show", "latest")["answered"]) == ([], 4)
    assert project.json("resume")["answered"] == 8


@pytest.mark.dagster
def test_newer_store_format_and_corrupt_dagster_database_give_clear_errors(project, model):
    (project.home / "dagster" / "history" / "runs.db").write_text("Not a database." * 100)
    command = ("run", project.plan(model), project.write("tickets.csv", build_tickets(3)))
    assert "remove that folder" in project.cli(*command, code=3).err
    shutil.rmtree(project.home / "dagster")
    assert project.json("resume")["answered"] == 3
    (project.home / "format.json").write_text(json.dumps({"format": 99}))
    assert "Upgrade" in project.cli("runs", code=3).err


def run_restricted_command(arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "eval_pipeline", *map(str, arguments)]
    return wait_for_exit(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
    )


def test_a_full_disk_gives_a_clear_error_and_loses_nothing(project, model):
    model.reply = lambda call: correct_reply(call) | {"padding": "x" * 50_000}
    command = (
        "run",
        project.plan(model),
        project.write("tickets.csv", build_tickets(40)),
        "--concurrency",
        2,
    )
    result = run_restricted_command(
        command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000,) * 2)
    )
    assert (result.code, "Free some space" in result.out + result.err) == (3, True)
    stopped = project.json("show", "latest")
    assert (stopped["status"], 0 < stopped["answered"] < 40) == ("failed", True)
    assert project.json("resume")["answered"] == 40
    assert count_ticket_calls(model).total() <= 40 + 2


def test_read_only_store_allows_reads_and_rejects_writes(project, model):
    command = ("run", project.plan(model), project.write("tickets.csv", build_tickets(3)))
    project.cli(*command)
    shutil.rmtree(next(project.home.glob("runs/*/notes")))
    # Without this capability, even root is bound by permissions.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    subprocess.run(["chmod", "-R", "a-w", project.home], check=True)
    try:
        rejection, show_result = (
            run_restricted_command(arguments, prefix) for arguments in (command, ("show", "latest", "--json"))
        )
    finally:
        subprocess.run(["chmod", "-R", "u+w", project.home], check=True)
    assert (rejection.code, "fix the permissions" in rejection.err, len(model.calls)) == (3, True, 3)
    assert (show_result.code, show_result.json["answered"]) == (0, 3)


def test_concurrent_runs_label_fixes_and_report_all_succeed(project, model):
    project.cli("run", project.plan(model), project.write("tickets.csv", build_tickets(40)))
    first = project.json("show", "latest")["run"]
    commands = [
        ("run", "good.yaml", "tickets"),
        ("run", project.plan(model, "bad"), "tickets"),
        ("label", "tickets", "T-1", "team=sales"),
        ("label", "tickets", "T-2", "team=billing"),
        ("report", first, "--output", "report.html"),
    ]
    assert [
        wait_for_exit(process).code for process in [project.spawn(*arguments) for arguments in commands]
    ] == [0] * 5
    assert [(run["answered"], run["labels_revision"]) for run in project.json("runs")] == [(40, 3)] * 3
    assert len(model.calls) == 120
