"""Bad input gets exit 2 and one message, before anything is stored or asked."""

import pytest

from tests.project import TEAM_QUESTION, build_tickets, get_team

ROWS = build_tickets(30)
PLAN = "name: support\ntarget: {kind: embedded}\nquestions:\n  team:\n    type: choice\n    options: [a, b]\n"
ALIAS_EXPANSION_YAML = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)
)


def assert_rejected(project, model, *arguments):
    result = project.cli(*arguments, code=2)
    assert (result.out, model.calls) == ("", [])
    assert project.json("set", "list") == project.json("plan", "list") == project.json("runs") == []
    assert result.err.count("Error: ") == 1
    return result.err


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        (PLAN.replace("options", "optoins"), ["line 6", "'optoins'", "Did you mean 'options'?"]),
        (PLAN + "    lens: {others: true}\n", ["line 7", "questions.team.lens", "'other'"]),
        (PLAN.replace("embedded", "opnai"), ["line 2", "'opnai'", "'openai'"]),
        (PLAN.replace("    type: choice\n", ""), ["line 4", "'type' is missing"]),
        (PLAN.replace("[a, b]", "[a, A]"), ["line 4", "'a' and 'A'"]),
        (PLAN + "name: again\n", ["line 7", "already on line 1"]),
        (PLAN + "prompt: {{ text }}\n", ["line 7", "quotes"]),
        (PLAN + "prompt: 'a {{ text'\n", ["line 7", "template"]),
        (PLAN + "\tsystem: x\n", ["line 7", "spaces"]),
        (PLAN + "  urgent: {type: yes_no, lens: {yes_at: 60}}\n", ["line 7", "'60'", "1"]),
        (PLAN.replace("support", "../up"), ["line 1", "'../up'", "letters"]),
        (
            PLAN.replace("{kind: embedded}", "{kind: python, function: 'nowhere:f'}"),
            ["'nowhere'", "beside the plan"],
        ),
        (PLAN.replace("{kind: embedded}", "{kind: recorded, file: gone.jsonl}"), ["gone.jsonl", "relative"]),
        ("", ["'name' is missing"]),
        ("- a list\n", ["line 1", "keys and values"]),
        (ALIAS_EXPANSION_YAML, ["counting aliases"]),
        ("a: " + "[" * 100_000, ["nest"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_invalid_plan_is_rejected_with_its_cause(new_project, model, text, expected_text):
    message = assert_rejected(
        new_project, model, "run", new_project.write("plan.yaml", text), new_project.write("t.csv", ROWS)
    )
    assert [part for part in expected_text if part not in message] == []


@pytest.mark.parametrize(
    ("rows", "keys", "expected_text"),
    [
        ([*ROWS, ROWS[1]], {}, ["'T-1'", "3", "32"]),
        (ROWS, {"prompt": "{{ txt }}"}, ["'txt'", "Did you mean 'text'?"]),
        (ROWS, {"prompt": "{{ expected }}"}, ["Labels never reach"]),
        (ROWS, {"prompt": "{{ text }} {{ context }}"}, ["'context'"]),
        ([{"text": "a"}], {}, ["no usable label", "--expected team="]),
        ([{"text": "a", "expected.team": "bilinng"}], {}, ["'bilinng'", "'billing'"]),
        (
            [{"text": f"t{index}", "category": get_team(index)} for index in range(30)],
            {},
            ["--expected team=category"],
        ),
        ([{**row, "gold": row["expected.team"].upper()} for row in ROWS], {}, ["'gold'", "reach the target"]),
        (
            [{**row, "urgent": "yes"} for row in ROWS],
            {"questions": {"team": TEAM_QUESTION, "urgent": {"type": "yes_no"}}},
            ["--expected urgent=urgent"],
        ),
        (ROWS, {"target": {"api_key_env": "EVALPIPE_TEST_UNSET"}}, ["EVALPIPE_TEST_UNSET"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) and isinstance(value[0], str) else "",
)
def test_incompatible_plan_and_set_are_rejected(new_project, model, rows, keys, expected_text):
    message = assert_rejected(
        new_project, model, "run", new_project.plan(model, **dict(keys)), new_project.write("t.csv", rows)
    )
    assert [part for part in expected_text if part not in message] == []


@pytest.mark.parametrize(
    "name", ["../up", "a/b", "a b", "a@1", "a|b", "a~b", ".hidden", "", "x" * 65, "a.csv"]
)
def test_unsafe_set_name_is_rejected(new_project, model, name):
    assert repr(name) in assert_rejected(
        new_project, model, "set", "import", name, new_project.write("t.csv", ROWS)
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "gone.yaml", "t.csv"),
        ("run", "good.yaml", "gone.csv"),
        ("run", "good.yaml", "tickets"),
        ("run", "support", "t.csv"),
        ("run", "good.yaml", "t.csv", "--repeats", "0"),
        ("run", "good.yaml", "t.csv", "--expected", "team=gone"),
        ("show", "../../x"),
        ("compare", "a", "b"),
        ("resume",),
        ("label", "tickets", "T-1", "team=sales"),
        ("set", "export", "tickets@x"),
        ("try", "good.yaml"),
        ("try", "good.yaml", "--field", "expected=x"),
    ],
    ids=" ".join,
)
def test_missing_resource_or_invalid_argument_is_rejected(new_project, model, arguments):
    new_project.plan(model)
    new_project.write("t.csv", ROWS)
    assert_rejected(new_project, model, *arguments)


def test_a_metric_that_can_read_none_of_its_labels_is_refused(new_project, model):
    plan = new_project.plan(model, questions={}, metrics={"team": {"type": "number_match"}})
    message = assert_rejected(new_project, model, "run", plan, new_project.write("tickets.csv", ROWS))
    assert "'billing' (T-0)" in message
    assert "is not one number" in message


@pytest.mark.parametrize("second", ["repeated.csv", "unknown"])
def test_a_diff_saves_neither_file_if_the_second_is_bad(new_project, model, second):
    new_project.write("repeated.csv", ROWS + ROWS[:1])
    assert_rejected(new_project, model, "set", "diff", new_project.write("tickets.csv", ROWS), second)


def test_a_field_in_single_braces_is_refused_since_no_case_would_be_sent(new_project, model):
    file = new_project.write("tickets.csv", ROWS)
    message = assert_rejected(
        new_project, model, "run", new_project.plan(model, prompt="Ticket: {text}"), file
    )
    assert "Write {{ text }}" in message
    target = {"kind": "http", "url": model.url, "body": {"query": "{text}"}}
    plan = new_project.write(
        "http.yaml", {"name": "s", "target": target, "questions": {"team": TEAM_QUESTION}}
    )
    assert "Write {{ text }}" in assert_rejected(new_project, model, "run", plan, file)


def test_a_copy_of_the_labels_is_refused_in_a_small_set_too(new_project, model):
    file = new_project.write(
        "tickets.csv", [row | {"label": row["expected.team"]} for row in build_tickets(4)]
    )
    assert "'label'" in assert_rejected(new_project, model, "run", new_project.plan(model), file)
