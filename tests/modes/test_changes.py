"""Metrics under a changed label, a changed definition and an edited function."""

import json

from tests.modes.support import (
    POLITE_METRIC,
    build_chat_target,
    build_verdict,
    export_run_rows,
    get_check_values,
    pop_call_counts,
    pop_calls,
    write_cases,
    write_numbered_cases,
    write_plan,
)
from tests.project import parse_ticket_number

CHECKS_SOURCE = """
from pathlib import Path

def note(name, fields):
    with Path(__file__).with_name("calls.txt").open("a") as file:
        file.write(f"{name} {fields['text']}\\n")

def same(output, label, fields):
    note("same", fields)
    return output == label

def short(output, fields):
    note("short", fields)
    return len(output) < 10
"""


def test_label_fix_reruns_only_metrics_that_read_the_label(project, model):
    def reply(call):
        return build_verdict(float("<label>\nyes" in call.text)) if call.model == "judge" else "yes"

    model.reply = reply
    project.write("checks.py", CHECKS_SOURCE)
    metrics = {
        "exact": {"type": "exact_match"},
        "correct": {"type": "correctness"},
        "same": {"type": "python", "function": "checks:same"},
        "polite": POLITE_METRIC,
        "short": {"type": "python", "function": "checks:short"},
    }
    cases = write_cases(
        project, [{"text": f"ticket {index} ", "expected": "yes" if index else "no"} for index in range(4)]
    )
    run = project.json("run", write_plan(project, model, metrics), cases)
    assert pop_call_counts(model) == {"bot": 4, "judge": 8}
    log = project.directory / "calls.txt"
    log.unlink()

    project.cli("label", "cases", "C-0", "exact=yes", "correct=yes", "same=yes")
    summary = project.json("show", run["run"])
    assert get_check_values(summary, "exact", "right", "not_run") == (4, 0)
    assert (
        get_check_values(summary, "correct", "right", "not_run")
        == get_check_values(summary, "same", "right", "not_run")
        == (3, 1)
    )
    assert (
        get_check_values(summary, "polite", "scored") == get_check_values(summary, "short", "scored") == (4,)
    )
    assert not model.calls and not log.exists()

    resumed = project.json("resume")
    assert get_check_values(resumed, "correct", "right") == get_check_values(resumed, "same", "right") == (4,)
    assert [(call.model, parse_ticket_number(call.text)) for call in model.calls] == [("judge", 0)]
    assert log.read_text() == "same ticket 0 \n"
    assert get_check_values(project.json("show", run["run"], "--original-labels"), "correct", "right") == (3,)


def test_gate_scores_both_runs_with_one_metric_definition(project, model):
    def reply(call):
        return (
            build_verdict(1 if "Anything goes" in call.text else 0.6) if call.model == "judge" else "Hello."
        )

    model.reply = reply
    cases = write_numbered_cases(project, 25)
    strict = write_plan(project, model, {"polite": POLITE_METRIC | {"threshold": 0.9}}, "strict.yaml")
    lowered = write_plan(project, model, {"polite": POLITE_METRIC | {"threshold": 0.3}}, "lowered.yaml")
    lax = write_plan(project, model, {"polite": POLITE_METRIC | {"rubric": "Anything goes."}}, "lax.yaml")
    for candidate, calls in ((lowered, {"bot": 50, "judge": 50}), (lax, {"bot": 25, "judge": 50})):
        gate_result = project.json("gate", candidate, "--against", strict, "--set", cases, code=4)
        assert get_check_values(gate_result, "polite", "pairs", "fixed", "verdict", "redefined") == (
            25,
            0,
            "cant_tell",
            True,
        )
        assert gate_result["gate"] == "review" and pop_call_counts(model) == calls
    assert get_check_values(project.json("show", gate_result["a"]), "polite", "right") == (0,)
    project.cli("compare", gate_result["a"], gate_result["b"])
    assert not model.calls


def test_editing_a_metric_makes_a_version_and_scores_both_runs(project, model, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "sk-metric-0123456789")
    model.reply = lambda call: "x" * (parse_ticket_number(call.text) + 1)
    plan = write_plan(project, model, {"short": {"type": "python", "function": "checks:short"}})
    cases = write_numbered_cases(project, 20)
    project.write("checks.py", "def short(output):\n    return len(output) <= 5\n")
    baseline = project.json("run", plan, cases)
    project.write(
        "checks.py",
        "import os\n"
        "def short(output):\n"
        "    assert len(output) < 20, os.environ['MY_API_KEY']\n"
        "    return len(output) <= 15\n",
    )
    candidate = project.json("run", plan, cases, "--reuse")
    assert (baseline["version"], candidate["version"], pop_call_counts(model)) == (1, 2, {"bot": 20})
    assert get_check_values(baseline, "short", "right") + get_check_values(candidate, "short", "right") == (
        5,
        15,
    )
    assert (
        export_run_rows(project, candidate)[-1]["error"] == "checks:short raised AssertionError. ([secret])"
    )
    comparison = project.json("compare", baseline["run"], candidate["run"])
    assert get_check_values(comparison, "short", "pairs", "fixed", "redefined") == (19, 0, True)
    assert get_check_values(project.json("run", "bot@1", "cases"), "short", "right") == (5,)


def test_one_wrong_field_of_many_is_not_near_threshold(project, model):
    expected_fields = {f"field{index}": index for index in range(25)}
    model.reply = lambda call: (
        expected_fields | {"field0": -1}
        if call.model == "new" and parse_ticket_number(call.text) < 4
        else expected_fields
    )
    cases = write_numbered_cases(project, 20, expected={"fields": json.dumps(expected_fields)})
    old, new = (
        write_plan(
            project,
            model,
            {"fields": {"type": "json_match"}},
            f"{name}.yaml",
            target=build_chat_target(model, name),
        )
        for name in ("old", "new")
    )
    gate_result = project.json("gate", new, "--against", old, "--set", cases, code=4)
    assert get_check_values(gate_result, "fields", "broke", "near_edge_left_out", "verdict") == (
        4,
        0,
        "worse",
    )
    assert pop_calls(model).keys() == {"old", "new"}


def test_target_exception_counts_as_failed_not_scored(project, model):
    project.write("app.py", "def answer(case):\n    return case['missing']\n")
    metrics = {"calm": {"type": "not_contains", "value": "sorry"}, "polite": POLITE_METRIC}
    plan = write_plan(project, model, metrics, target={"kind": "python", "function": "app:answer"})
    run = project.json("run", plan, write_numbered_cases(project, 3), code=3)
    assert get_check_values(run, "calm", "scored", "failed", "rate") == (0, 3, None) and not model.calls
    assert "'missing' at app.py, line 2" in run["errors"][0]["example"]
