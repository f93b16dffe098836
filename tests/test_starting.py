"""The demo, the basic Python API workflow and startup imports."""

import shlex
import subprocess
import sys

import pytest

import eval_pipeline
from tests.project import build_tickets

pytestmark = pytest.mark.dagster


def suggested(output):
    return [
        shlex.split(line.split("evalpipe ", 1)[1])
        for line in output.partition("\nNext\n")[2].splitlines()
        if "evalpipe " in line
    ]


def test_demo_and_its_suggested_commands_succeed(new_project):
    result = new_project.cli("demo")
    assert "model-written and model-labelled" in result.err
    assert "Better: Routing team" in result.out
    steps = [step for step in suggested(result.out) if step != ["serve"]]
    assert len(steps) >= 4
    for step in steps:
        steps += suggested(new_project.cli(*step).out)
    runs = new_project.json("runs")
    assert [(run["plan"], run["status"]) for run in runs] == [
        ("starter", "completed"),
        *[("support", "completed")] * 2,
    ]
    assert "nothing was written" in new_project.cli("init", "my-eval", code=2).err


def test_demo_does_not_overwrite_an_existing_test_set(new_project):
    new_project.cli("set", "import", "tickets", new_project.write("t.csv", build_tickets(3)))
    assert "EVALPIPE_HOME" in new_project.cli("demo", code=2).err
    assert new_project.json("set", "show", "tickets")["cases"] == 3


def test_python_api_imports_runs_compares_and_labels(project, model):
    saved = eval_pipeline.import_set("tickets", project.directory / project.write("t.csv", build_tickets(45)))
    baseline, candidate = (
        eval_pipeline.run(project.plan(model, name), "tickets") for name in ("good", "bad")
    )
    assert (saved.cases, baseline.checks["team"].rate, candidate.checks["team"].rate) == (45, 1, 0.8)
    assert eval_pipeline.compare(baseline.run, candidate.run).checks["team"].verdict == "worse"
    misses = eval_pipeline.export(candidate.run, misses=True)
    assert list(misses["reference"]) == list(
        eval_pipeline.compare_cases(baseline.run, candidate.run, "team")["reference"]
    )
    eval_pipeline.label("tickets", misses["reference"][0], {"team": misses["output"][0]})
    assert list(eval_pipeline.runs()["checks.team.right"]) == [37, 44]
    assert list(eval_pipeline.export_set("tickets").columns) == ["reference", "text", "expected.team"]


def test_commands_that_only_read_do_not_import_dagster(project, model):
    run = project.json("run", project.plan(model), project.write("tickets.csv", build_tickets(5)))["run"]
    commands = [
        ["show", run],
        ["compare", run, run],
        ["label", "tickets", "T-1", "team=sales"],
        ["runs"],
        ["status"],
    ]
    script = (
        "import sys; from eval_pipeline.cli.main_group import run_command\n"
        f"assert not any(run_command(command) for command in {commands!r})\n"
        "print([name for name in ('dagster', 'pandas', 'scipy.stats', 'onnxruntime') if name in sys.modules])"
    )
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert output.endswith("[]\n")
