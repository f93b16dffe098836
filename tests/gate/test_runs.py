"""Which runs `gate` creates, and which it reuses."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml
from junitparser import JUnitXml

from tests.gate.support import REGRESSION_MESSAGE, get_called_ids, write_gate_settings, write_python_plan
from tests.mock_server import RawResponse, build_completion
from tests.project import (
    TEAM_QUESTION,
    TEAMS,
    ProjectFixture,
    build_tickets,
    get_team,
    get_wrong_team,
    parse_ticket_number,
)
from tests.versions.support import commit_all, run_git

EACH_FIFTH_WRONG = "n += n % 5 == 0"


def pop_call_counts(model):
    """Return the call counts by model, and clear `model.calls`."""
    counts = Counter(call.model for call in model.calls)
    model.calls.clear()
    return counts


def test_gate_creates_only_missing_or_stale_runs(live, model):
    gate = ("gate", live.plan(model, "bad"), "--set", "tickets")
    stored_run = live.json("run", "support@live", "tickets")["run"]
    first = live.cli(*gate, "--json", code=4)
    assert (first.json["a"], pop_call_counts(model)) == (stored_run, {"good": 45, "bad": 45})
    assert f"The baseline is {stored_run}, made " in first.err

    live.cli("label", "tickets", "T-1", "team=sales")
    assert live.json(*gate, code=4)["b"] == first.json["b"]
    live.cli("publish", "support", code=4)
    assert not pop_call_counts(model)

    write_gate_settings(live, baseline_days=1e-9)
    assert f"Running the baseline again: {stored_run} was made" in live.cli(*gate, code=4).err
    assert pop_call_counts(model) == {"good": 45}

    write_gate_settings(live)
    live.cli(*gate, "--fresh", "--reuse", code=4)
    assert pop_call_counts(model) == {"good": 45, "bad": 45}


def test_served_model_change_reruns_baseline_and_candidate(live, model):
    served_model = "snapshot-1"
    model.reply = lambda call: build_completion(
        {"team": get_team(parse_ticket_number(call.text))}, served_model
    )
    gate = ("gate", live.plan(model, "good", "2.yaml", system="Be brief."), "--set", "tickets")
    live.cli("run", "support@1", "tickets")
    served_model = "snapshot-2"
    assert "baseline again: the server now names the model 'snapshot-2'" in live.cli(*gate).err
    assert pop_call_counts(model) == {"good": 3 * 45}

    served_model = "snapshot-3"
    live.cli("run", "support@1", "tickets")
    result = live.json(*gate)
    assert result["run_a"]["served_models"] == result["run_b"]["served_models"] == [served_model]


def test_edited_code_is_never_run_as_the_baseline(project):
    def write_plan_with_key():
        """Write a plan whose source contains an API key, so that it is not stored."""
        return write_python_plan(project, "pass  # sk-0123456789abcdefghij")

    cases = project.write("tickets.csv", build_tickets(45))
    project.cli("publish", plan := write_plan_with_key(), "--first")
    write_python_plan(project, EACH_FIFTH_WRONG)
    rejection = project.json("gate", plan, "--set", cases, "--fresh", code=3)
    assert "the file behind 'bot.py' has changed" in rejection["headline"]
    assert not get_called_ids(project)

    write_plan_with_key()
    project.cli("run", "support@1", cases)
    write_python_plan(project, EACH_FIFTH_WRONG)
    project.cli("set", "import", "tickets", project.write("more.csv", build_tickets(1, start=46)))
    assert project.json("gate", plan, "--set", "tickets", "--fresh", code=4)["shared_cases"] == 45
    assert "`evalpipe gate support@2 --set tickets@1` makes them" in project.cli("publish", plan, code=3).out
    project.cli("gate", "support@2", "--set", "tickets@1", code=4)
    assert REGRESSION_MESSAGE in project.cli("publish", plan, code=4).out


def test_code_edited_after_pass_requires_new_gate_run(project):
    cases = project.write("tickets.csv", build_tickets(45))
    project.cli("publish", write_python_plan(project, directory="old"), "--first")
    project.cli("gate", plan := write_python_plan(project, "n += 0"), "--set", cases)
    write_python_plan(project, EACH_FIFTH_WRONG)
    assert project.json("publish", plan, code=3)["live"] == 1


def test_another_release_behind_one_url_is_never_run_as_the_baseline(project, model):
    def write_plan(release):
        target = {"kind": "http", "url": f"{model.url}/ask", "release": release}
        keys = {"name": "support", "target": target, "questions": {"team": TEAM_QUESTION}}
        return project.write(f"{release}.yaml", keys)

    model.reply = lambda call: RawResponse(body={"team": get_team(parse_ticket_number(call.body["text"]))})
    cases = project.write("tickets.csv", build_tickets(25))
    gate = ("gate", write_plan("new"), "--against", write_plan("old"), "--set", cases, "--fresh")
    assert "serves another release" in project.json(*gate, code=3)["headline"]
    stored_run = project.json("run", "old.yaml", cases)["run"]
    model.reply = lambda call: RawResponse(
        body={"team": get_wrong_team(parse_ticket_number(call.body["text"]))}
    )
    assert (project.json(*gate, code=4)["a"], len(model.calls)) == (stored_run, 50)


def test_gating_the_live_version_checks_for_drift(live, model):
    first = live.json("gate", "support@live", "--set", "tickets")
    assert (first["headline"], len(model.calls)) == ("Version 1 has not drifted.", 90)
    assert live.json("gate", "support@live", "--set", "tickets", "--reuse")["a"] == first["a"]
    assert len(model.calls) == 135

    live.cli("run", live.plan(model, "next"), "tickets")
    published_with = live.json("run", "support@2", "tickets")["run"]
    live.cli("publish", "support")
    model.reply = lambda call: {"team": "sales"}
    drifted = live.json("gate", "support", "--set", "tickets", code=4)
    assert (drifted["a"], drifted["headline"]) == (published_with, "Version 2 has drifted on Routing team.")


def test_stopped_run_is_no_evidence_and_cost_cap_spans_both_runs(project, model):
    price = {"price": {"input": 1000, "output": 0}}
    old, new = (project.plan(model, name, target=price) for name in ("good", "bad"))
    gate = ("gate", new, "--against", old, "--set", project.write("tickets.csv", build_tickets(30)))
    stopped = project.json(*gate, "--concurrency", 1, "--max-cost", 0.1, "--junit", "gate.xml", code=3)
    assert f"evalpipe resume {stopped['a']}" in stopped["headline"]
    assert set(pop_call_counts(model)) == {"good"}
    assert JUnitXml.fromfile("gate.xml").errors == 1

    result = project.json(*gate, "--concurrency", 1, "--max-cost", 0.4, code=3)
    assert (result["gate"], result["run_b"]["status"]) == ("no_evidence", "cancelled")
    assert pop_call_counts(model).total() in (40, 41)


def test_usage_error_makes_no_calls_and_saves_no_version(live, model):
    gate = ("gate", live.plan(model, "bad"), "--set", "tickets")
    assert "Keep one" in live.cli(*gate, "--markdown", "--json", code=2).err
    assert "folder that exists" in live.cli(*gate, "--junit", "missing/gate.xml", code=2).err
    write_gate_settings(live, checks=["teem"])
    assert "Did you mean 'team'?" in live.cli(*gate, code=2).err
    assert not model.calls
    assert live.json("plan", "show", "support")["versions"] == [1]


def test_concurrent_gates_share_runs(live, model):
    gate = ("gate", live.plan(model, "bad"), "--set", "tickets")
    processes = [live.spawn(*gate) for _ in range(2)]
    assert [process.wait() for process in processes] == [4, 4]
    assert pop_call_counts(model) == {"good": 45, "bad": 45}


def run_workflow_step(name, directory, context):
    """Run the `run` script of a step of examples/ci/gate.yml, with `context` as its expressions' values."""
    workflow = yaml.safe_load((Path(__file__).parents[2] / "examples/ci/gate.yml").read_text())
    (step,) = (step for step in workflow["jobs"]["gate"]["steps"] if step.get("name") == name)
    assert "${{" not in step["run"]
    environment = os.environ | {
        variable: re.sub(r"\$\{\{ (\S+) \}\}", lambda match: context[match[1]], value)
        for variable, value in step["env"].items()
    }
    environment["RUNNER_TEMP"] = context["runner.temp"]
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-e", "-c", step["run"]]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("has_base_settings", [False, True])
def test_the_example_workflow_gates_on_a_runner_with_no_state(tmp_path, new_project, has_base_settings):
    origin = ProjectFixture(tmp_path / "origin")
    helper_source = f"def select_team(n):\n    pass\n    return {TEAMS}[n % 3]\n"
    origin.write("routing.py", helper_source)
    origin.write(
        "bot.py",
        "from routing import select_team\n"
        "def answer(case): return {'team': select_team(int(case['text'].split()[1]))}\n",
    )
    target = {"kind": "python", "function": "bot:answer"}
    origin.write("plan.yaml", {"name": "support", "target": target, "questions": {"team": TEAM_QUESTION}})
    origin.write("cases.csv", build_tickets(45))
    if has_base_settings:
        write_gate_settings(origin, min_rate={"team": 0.95})
    commit_all(origin)
    run_git(origin, "branch", "--move", "release/1.0")

    # The pull request breaks the helper module, removes the cases that show it, and changes the settings.
    run_git(origin, "switch", "--quiet", "--create", "feature")
    origin.write("routing.py", helper_source.replace("pass", EACH_FIFTH_WRONG))
    origin.write("cases.csv", [case for index, case in enumerate(build_tickets(45)) if index % 5])
    write_gate_settings(origin, min_pairs=1000)
    commit_all(origin)

    # Like actions/checkout, this fetches one commit and no other branch.
    checkout, runner_temp = tmp_path / "checkout", tmp_path / "runner temp"
    run_git(origin, "clone", "--quiet", "--depth=1", origin.directory.as_uri(), checkout)
    runner_temp.mkdir()
    context = {"github.base_ref": "release/1.0", "runner.temp": str(runner_temp), "secrets.MY_API_KEY": ""}
    fetch_result = run_workflow_step("Fetch the base branch", checkout, context)
    assert fetch_result.returncode == 0, fetch_result.stderr
    gate_result = run_workflow_step("Gate", checkout, context)
    assert gate_result.returncode == 4, gate_result.stderr

    comment = (checkout / "gate.md").read_text()
    assert "On cases, version 2 against version 1: Routing team is worse (9 broke, 0 fixed)" in comment
    assert "| Routing team |" in comment
    assert ("under its floor of 95%" in comment) == has_base_settings
    assert JUnitXml.fromfile(str(checkout / "gate.xml")).failures == 2
