"""What a plan's templates, patterns and keys can and cannot do, through the command."""

import json
from contextlib import closing

import pytest

from tests.mock_server import MockServer, RawResponse
from tests.project import build_tickets
from tests.runs.support import find_files_containing

KEY = "sk-redirected-0123456789"
ANY_REPLY = {"any": {"type": "contains", "value": "ok"}}
ESCAPES = [
    "{{ text.__class__.__mro__ }}",
    "{{ text | attr('__class__') }}",
    "{{ '{0.__class__}'.format(text) }}",
    "{{ text }}{% include 'plan.yaml' %}",
    "{{ text }}{{ range(10**9) | list }}",
]


def write_plan(project, target, metrics=ANY_REPLY, **keys):
    return project.write("plan.yaml", {"name": "bot", "target": target, "metrics": metrics} | keys)


def build_chat_target(server):
    return {"kind": "openai", "base_url": server.url, "model": "bot"}


@pytest.mark.parametrize("template", ESCAPES)
def test_a_template_cannot_leave_the_sandbox(new_project, model, template):
    for target, keys in (
        (build_chat_target(model), {"prompt": template}),
        ({"kind": "http", "url": model.url, "body": {"q": template}}, {}),
    ):
        result = new_project.cli(
            "try", write_plan(new_project, target, **keys), "--field", "text=a", code=None
        )
        assert (result.code in (2, 3), "template" in result.out + result.err, model.calls) == (True, True, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("```yaml\nname: a\n```\n", "code fence"), ("name:\xa0a\ntarget: {}\n", "Line 1 has a no-break space")],
)
def test_paste_artifacts_in_a_plan_are_reported(new_project, text, cause):
    (new_project.directory / "plan.yaml").write_bytes(text.encode())
    assert cause in new_project.cli("plan", "save", "plan.yaml", code=2).err


def test_regex_timeout_fails_only_its_case(project, model):
    model.reply = lambda call: "a" * 5_000 + "!" if " 0 " in call.text else "aa"
    plan = write_plan(project, build_chat_target(model), {"slow": {"type": "regex", "pattern": "^(a|aa)+$"}})
    check = project.json("run", plan, project.write("t.csv", build_tickets(4)), code=3)["checks"]["slow"]
    assert (check["failed"], check["right"]) == (1, 3)


@pytest.mark.parametrize(("kind", "status"), [("openai", 307), ("anthropic", 308), ("http", 307)])
def test_redirect_does_not_leak_the_api_key(project, model, monkeypatch, kind, status):
    monkeypatch.setenv("BOT_KEY", KEY)
    address = f"{model.url}?key=${{BOT_KEY}}"
    endpoint = {"url": address} if kind == "http" else {"base_url": address, "model": "bot"}
    plan = write_plan(project, {"kind": kind, "headers": {"x-key": "Key ${BOT_KEY}"}} | endpoint)
    with closing(MockServer()) as other:
        model.reply = lambda _: RawResponse(status, headers={"Location": f"{other.url}/{KEY}?key={KEY}"})
        result = project.cli("run", plan, project.write("t.csv", build_tickets(3)), code=3)
    assert (model.calls[0].headers["x-key"], other.calls) == (f"Key {KEY}", [])
    assert other.url in result.out + result.err
    assert (KEY in result.out + result.err, find_files_containing(project.directory, KEY)) == (False, [])


@pytest.mark.parametrize(
    "name",
    [
        "inspect/samples.csv",
        "deepeval/goldens.csv",
        "deepeval/convo_goldens.json",
        "promptfoo/csv-metadata.tests.csv",
        "openai-evals/pattern_identification.samples.v0.jsonl",
    ],
)
def test_no_answer_in_another_tools_file_reaches_the_target(project, model, public_data, name):
    """An answer can be part of its question, so each is replaced with a word that is nowhere else."""
    import pandas as pd

    path, copy = public_data / name, project.directory / "cases.jsonl"
    if path.suffix == ".csv":
        rows, copy = pd.read_csv(path, dtype=str), copy.with_suffix(".csv")
    else:
        rows = pd.read_json(path, lines=path.suffix == ".jsonl").head(20)
    answers = rows.filter(regex="expected|^(target|label|ideal|actual_output|tools_called)$").columns
    rows[answers] = "GIVEAWAY"
    copy.write_text(
        rows.to_csv(index=False) if path.suffix == ".csv" else rows.to_json(orient="records", lines=True)
    )
    model.reply = lambda _: "giveaway"
    run = project.json(
        "run", write_plan(project, build_chat_target(model), {"same": {"type": "exact_match"}}), copy
    )
    assert len(model.calls) == run["checks"]["same"]["scored"] == len(rows)
    assert "GIVEAWAY" not in json.dumps([call.body for call in model.calls])
