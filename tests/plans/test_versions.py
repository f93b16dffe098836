from tests.project import TEAM_QUESTION, build_tickets

PYTHON_PLAN = {
    "name": "support",
    "target": {"kind": "python", "function": "bot:answer"},
    "questions": {"team": TEAM_QUESTION},
}


def test_only_a_change_of_content_makes_a_version(new_project, model):
    plan = new_project.plan(model)
    assert new_project.json("plan", "save", plan)["version"] == 1
    new_project.write(plan, f"# A comment.\nmode: single_turn\n{(new_project.directory / plan).read_text()}")
    assert new_project.json("plan", "save", plan) == {"plan": "support", "version": 1, "new_version": False}
    assert (
        new_project.json("plan", "save", new_project.plan(model, "bad", system="Be brief."))["version"] == 2
    )
    assert new_project.json("plan", "diff", "support@1", "support")["differences"] == [
        {"key": "target.model", "a": "good", "b": "bad"},
        {"key": "system", "a": None, "b": "Be brief."},
    ]
    assert new_project.json("plan", "show", plan)["version"] == 1
    assert new_project.json("plan", "save", plan)["version"] == 3
    assert [(p["plan"], p["version"], p["live"]) for p in new_project.json("plan", "list")] == [
        ("support", 3, None)
    ]
    assert "model: bad" in new_project.cli("plan", "show", "support@2").out


def test_yaml_scalars_stay_strings_in_string_fields(new_project):
    plan = """
name: 007
target: {kind: openai, base_url: "http://127.0.0.1:9", model: 4.10, params: {seed: 7, stop: no, echo: false}}
questions:
  on: {type: choice, ask: Which one?, options: [yes, no, 007, 1e3, null]}
"""
    content = new_project.json("plan", "show", new_project.write("plan.yaml", plan))["content"]
    assert (content["name"], content["target"]["model"]) == ("007", "4.10")
    assert content["target"]["params"] == {"seed": 7, "stop": "no", "echo": False}
    assert list(content["questions"]["on"]["options"]) == ["yes", "no", "007", "1e3", "null"]
    new_project.cli("plan", "save", "plan.yaml")
    assert new_project.json("plan", "show", "007")["content"] == content


def test_editing_a_function_makes_a_version_and_keeps_the_old_one(project):
    plan, cases = project.write("app/plan.yaml", PYTHON_PLAN), project.write("tickets.csv", build_tickets(6))
    project.write(
        "app/bot.py",
        "def answer(c):\n    print(c)\n    return [*c] == ['text'] and 'sales'\n",
    )
    first = project.json("run", plan, cases)
    project.write("app/bot.py", "async def answer(case):\n    return 'nonsense'\n")
    second = project.json("run", plan, cases)
    assert [(run["version"], run["checks"]["team"]["right"]) for run in (first, second)] == [(1, 2), (2, 0)]
    assert project.json("run", "support@1", "tickets")["checks"] == first["checks"]
    assert project.json("show", first["run"])["checks"]["team"]["right"] == 2
