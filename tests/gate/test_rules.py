"""Which comparisons pass, and what each of a plan's settings changes about that."""

import asyncio

from junitparser import JUnitXml

from tests.gate.support import list_violation_causes, write_gate_settings

CHOICE_QUESTION = {"type": "choice", "ask": "Which?", "options": ["x", "y"]}
BANDED_QUESTION = {"type": "yes_no", "ask": "Is it?", "lens": {"yes_at": 0.7, "no_at": 0.3}}
SHARED_CHECKS = ["same", "slight", "large", "leaning", "held", "sparse"]


def run_recorded_version(project, name, questions, outputs, code=0):
    project.write(f"{name}.jsonl", [{"reference": key, "output": value} for key, value in outputs.items()])
    plan = {
        "name": "support",
        "target": {"kind": "recorded", "file": f"{name}.jsonl"},
        "questions": questions,
    }
    return project.json("run", project.write(f"{name}.yaml", plan), "cases", code=code)["run"]


def create_run_pair(project):
    """Return two runs of 400 cases, with one check per kind of difference."""
    references = [f"C-{index}" for index in range(400)]
    labels = {f"expected.{check}": "x" for check in [*SHARED_CHECKS, "dropped"]} | {"expected.shy": "yes"}
    rows = [{"reference": key, "text": key, **labels} for key in references]
    project.write(
        "cases.csv", [row | {"expected.sparse": "x" * (index < 19)} for index, row in enumerate(rows)]
    )
    project.cli("set", "import", "cases", "cases.csv")
    visible = project.list_visible_references("cases")
    held_out_references = [key for key in references if key not in visible]
    baseline_errors = {"slight": visible[6:7]}
    candidate_errors = {
        "slight": visible[:6],
        "large": visible[:60],
        "leaning": visible[:3],
        "held": held_out_references[:10],
    }

    def build_outputs(checks, wrong, unsure):
        return {
            key: {check: "y" if key in wrong.get(check, ()) else "x" for check in checks}
            | {"shy": 0.5 if key in unsure else 0.9}
            for key in references
        }

    def run_version(name, checks, wrong, unsure=()):
        questions = dict.fromkeys(checks, CHOICE_QUESTION) | {"shy": BANDED_QUESTION}
        return run_recorded_version(project, name, questions, build_outputs(checks, wrong, unsure))

    return run_version("a", [*SHARED_CHECKS, "dropped"], baseline_errors), run_version(
        "b", SHARED_CHECKS, candidate_errors, visible[:8]
    )


# The gate's settings, and then its level, whether it passes, and why not.
DECISIONS = [
    ({"checks": ["same", "leaning"]}, "pass", True, []),
    ({"checks": ["SLIGHT"]}, "block", False, ["worse"]),
    # Six broke and one fixed gives p = 0.035, which is under 0.05 but not under 0.05 / 2.
    ({"checks": ["slight", "same"]}, "review", False, ["worse"]),
    ({"checks": ["slight", "dropped"]}, "block", False, ["dropped", "worse"]),
    ({"checks": ["held"]}, "review", False, ["holdout"]),
    ({"checks": ["shy"]}, "review", False, ["less_often"]),
    ({"checks": ["same", "dropped"]}, "review", False, ["dropped"]),
    ({"checks": ["sparse"]}, "no_evidence", False, ["few_pairs"]),
    ({"checks": ["sparse"], "min_pairs": 5}, "pass", True, []),
    ({"checks": ["sparse", "same"]}, "pass", True, []),
    ({"checks": ["large"], "min_pairs": 1000}, "no_evidence", False, ["few_pairs", "worse"]),
    ({"checks": ["slight", "same"], "accept_review": True}, "review", True, ["worse"]),
    ({"checks": ["large"], "accept_review": True}, "block", False, ["worse"]),
    ({"checks": ["slight"], "margin": 0.05}, "pass", True, []),
    ({"checks": ["large"], "margin": 0.05}, "block", False, ["margin", "worse"]),
    ({"checks": ["same"], "margin": 0.005, "accept_review": True}, "review", False, ["margin"]),
    ({"checks": ["same"], "min_rate": {"large": 0.75}}, "pass", True, []),
    ({"checks": ["same"], "min_rate": {"large": 0.9}}, "block", False, ["limit"]),
    ({"checks": ["same"], "min_rate": {"dropped": 0.1}}, "block", False, ["limit"]),
    ({}, "block", False, ["dropped", "holdout", "less_often", "worse", "worse"]),
]


def test_gate_settings_determine_level_and_violations(project):
    baseline, candidate = create_run_pair(project)
    for settings, *expected in DECISIONS:
        write_gate_settings(project, **settings)
        result = project.json("compare", baseline, candidate)
        assert [result["gate"], result["passes"], list_violation_causes(result)] == expected, settings

    project.cli("compare", baseline, candidate, "--junit", "gate.xml")
    (suite,) = JUnitXml.fromfile("gate.xml")
    failed = {case.name for case in suite if not case.is_passed}
    assert failed == {"slight", "large", "held", "shy", "dropped", "gate"}
    assert (suite.tests, suite.failures, suite.errors) == (9, 6, 0)

    def get_leaning_verdict(settings, *options):
        project.write("evalpipe.yaml", settings)
        return project.json("compare", baseline, candidate, *options)["checks"]["leaning"]["verdict"]

    plan_override = {"leaning_edge": 0.95, "plans": {"support": {"leaning_edge": 0.9}}}
    assert (get_leaning_verdict({}), get_leaning_verdict({"leaning_edge": 0.95})) == (
        "leaning_worse",
        "cant_tell",
    )
    assert (get_leaning_verdict(plan_override), get_leaning_verdict(plan_override, "--edge", 0.95)) == (
        "leaning_worse",
        "cant_tell",
    )
    assert len(project.json("plan", "show", "support")["versions"]) == 2


def test_over_five_percent_missing_is_no_evidence(project):
    rows = [
        {"reference": index, "text": index, "expected.one": "x", "expected.new": "x"} for index in range(40)
    ]
    project.cli("set", "import", "cases", project.write("cases.csv", rows))

    def run_version(name, answer_count, code=0):
        return run_recorded_version(
            project,
            name,
            {"one": CHOICE_QUESTION},
            {str(index): {"one": "x"} for index in range(answer_count)},
            code,
        )

    complete_run, missing_two, missing_three = (
        run_version("a", 40),
        run_version("b", 38),
        run_version("c", 37, code=3),
    )
    assert project.json("compare", complete_run, missing_two)["gate"] == "pass"
    for pair in ((complete_run, missing_three), (missing_three, complete_run)):
        result = project.json("compare", *pair)
        assert result["gate"] == "no_evidence"
        assert f"3 of 40 cases of one failed or were not run in {missing_three}" in str(result["objections"])


def test_a_new_check_that_always_fails_is_no_evidence(live, model):
    live.write("checks.py", "def broken(output):\n    raise ValueError\n")
    plan = live.plan(
        model, "good", "new.yaml", metrics={"m": {"type": "python", "function": "checks:broken"}}
    )
    assert list_violation_causes(live.json("gate", plan, "--set", "tickets", code=3)) == ["missing"]


def test_gate_blocks_above_latency_or_cost_limit(live, model):
    default_reply = model.reply

    async def reply_slowly(call):
        await asyncio.sleep(0.02)
        return default_reply(call)

    model.reply = reply_slowly
    priced = live.plan(model, "priced", target={"price": {"input": 1000, "output": 0}})
    result = live.json("gate", priced, "--set", "tickets")
    for limits, gate in [
        ({"max_p95_ms": 600_000, "max_cost_per_case": 0.01}, "pass"),
        ({"max_p95_ms": 10}, "block"),
        ({"max_cost_per_case": 0.009}, "block"),
    ]:
        write_gate_settings(live, **limits)
        assert live.json("compare", result["a"], result["b"])["gate"] == gate
    # The first version has no price, and a limit that cannot be measured is not met.
    assert "the cost of a case is unknown" in live.cli("compare", result["b"], result["a"]).out


def test_near_edge_false_counts_near_threshold_flips(project):
    rows = [{"reference": index, "text": index, "expected.one": "yes"} for index in range(40)]
    project.cli("set", "import", "cases", project.write("cases.csv", rows))
    question = {"one": {"type": "yes_no", "ask": "Is it?"}}
    baseline, candidate = (
        run_recorded_version(
            project,
            name,
            question,
            {str(index): {"one": probability if index < 4 else 0.9} for index in range(40)},
        )
        for name, probability in (("a", 0.51), ("b", 0.49))
    )
    assert project.json("compare", baseline, candidate)["gate"] == "pass"
    project.write("evalpipe.yaml", {"plans": {"support": {"near_edge": False}}})
    assert project.json("compare", baseline, candidate)["gate"] == "block"
