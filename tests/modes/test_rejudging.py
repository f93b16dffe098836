"""A label fix reaches a judged run even after its target's code has moved on."""

BOT_SOURCE = "def answer(case):\n    return 'seven'\n"
JUDGE_SOURCE = """
def grade(case):
    return {"reasoning": "r", "score": float("seventy" not in case["messages"][-1]["content"])}
"""


def test_resume_judges_a_fixed_label_without_the_target(project):
    for name, source in (("bot.py", BOT_SOURCE), ("grader.py", JUDGE_SOURCE)):
        project.write(name, source)
    plan = {
        "name": "sums",
        "target": {"kind": "python", "function": "bot:answer"},
        "judge": {"kind": "python", "function": "grader:grade"},
        "metrics": {"correct": {"type": "correctness"}},
    }
    rows = [{"reference": f"Q-{index}", "text": f"sum {index}", "expected": "seven"} for index in range(4)]
    baseline, candidate = (
        project.json("run", project.write("p.yaml", plan), project.write("q.csv", rows))["run"] for _ in "ab"
    )
    project.write("bot.py", BOT_SOURCE + "# Edited.\n")
    project.cli("label", "q", "Q-1", "expected=seventy")
    assert f"evalpipe resume {candidate}" in project.cli("compare", baseline, candidate).out
    assert {f"evalpipe resume {run}" for run in (baseline, candidate)} <= {
        event["next"] for event in project.json("status")["attention"]
    }
    counts = project.json("resume", candidate)["checks"]["correct"]
    assert (counts["scored"], counts["right"], counts["not_run"]) == (4, 3, 0)
