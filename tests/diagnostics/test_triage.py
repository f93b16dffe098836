"""What `diagnose` says first, its themes, and several runs at once."""

import eval_pipeline
from tests.diagnostics.support import run_recorded
from tests.mock_server import RawResponse, build_completion
from tests.project import TEAM_QUESTION, build_tickets, get_team, get_wrong_team, parse_ticket_number

SUBJECTS = {
    "refund": ["I want a refund", "Please refund my money", "Refund this order", "When is my refund due?"],
    "password": ["I forgot my password", "Reset my password", "My password fails", "New password, please"],
}


def test_findings_are_ordered_by_priority(project, model):
    def reply(call):
        index = parse_ticket_number(call.text)
        if call.model == "bad" and index < 6:
            return RawResponse(400, {"error": {"message": "maximum context length exceeded"}})
        long = call.model == "bad" or index % 2
        return build_completion(
            {"team": "sales" if call.model == "bad" else get_team(index)}, tokens=(900 if long else 9, 1)
        )

    model.reply = reply
    cases = [case | {"group": "odd" if index % 2 else "even"} for index, case in enumerate(build_tickets(48))]
    priced = {"target": {"price": {"input": 1, "output": 1}}}
    project.cli("run", project.plan(model, "good", **priced), project.write("tickets.csv", cases))
    project.cli("run", project.plan(model, "bad", **priced), "tickets", code=3)
    project.write("evalpipe.yaml", {"plans": {"support": {"gate": {"max_cost_per_case": 0.0005}}}})

    result = project.json("diagnose", "latest", "--no-themes")
    messages = {
        finding["kind"]: f"{finding['headline']} {finding['detail']}" for finding in result["findings"]
    }
    assert [kind for kind in messages if kind != "latency"] == [
        "error",
        "set_up",
        "slice",
        "check",
        "cost",
        "rate",
    ]
    assert "6 cases failed" in messages["error"] and "exceed the model's context" in messages["error"]
    assert "100% of the answers are “sales”" in messages["set_up"]
    assert "$0.9010, over the limit of $0.5000" in messages["cost"] and "had $0.4555" in messages["cost"]
    assert "evalpipe resume" in result["next_steps"][0]
    by_group = eval_pipeline.slices("support@1", "group")
    assert list(by_group[by_group.costly].value) == ["odd"]


def test_misses_are_grouped_into_themes_unless_the_encoder_is_unavailable(project, monkeypatch, tmp_path):
    texts = [text for subject in SUBJECTS.values() for text in subject] + ["My password is fine"]
    cases = [
        {"reference": f"T-{index}", "text": text, "expected": "billing"} for index, text in enumerate(texts)
    ]
    run_recorded(project, cases, ["sales"] * 8 + ["billing"])

    with monkeypatch.context() as offline:
        offline.setenv("HF_HUB_OFFLINE", "1")
        offline.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
        process = project.spawn("report", "latest", "--markdown")
    assert "the sentence encoder could not be loaded" in process.communicate()[0]
    assert process.returncode == 0

    (group,) = project.json("diagnose", "latest")["themes"]["groups"]
    assert {theme["words"][0]: theme["misses"] for theme in group["themes"]} == {"refund": 4, "password": 4}
    for theme in group["themes"]:
        assert {example["text"] for example in theme["examples"]} < set(SUBJECTS[theme["words"][0]])


def test_side_by_side_and_trend_report_multiple_runs(project):
    def run(count, wrong_indexes):
        outputs = [
            get_wrong_team(index) if index in wrong_indexes else get_team(index) for index in range(count)
        ]
        return run_recorded(project, build_tickets(count), outputs)["run"]

    runs = [run(40, range(10)), run(40, ()), run(45, range(20))]
    result = project.json("side-by-side", *runs)["comparisons"]
    assert [(c["b"], c["checks"]["team"]["verdict"]) for c in result] == [
        (runs[1], "better"),
        (runs[2], "worse"),
    ]
    assert "+25.0" in project.cli("side-by-side", *runs).out
    project.cli("side-by-side", runs[0], runs[0], code=2)

    trend = eval_pipeline.trend("support")
    assert (list(trend.run), list(trend.pass_rate)) == (runs, [0.75, 1, 25 / 45])
    assert list(trend.new_inputs) == [False, False, True]
    output = project.cli("trend", "support", "--limit", 2).out
    assert runs[0] not in output and "new cases" in output


def test_next_step_for_run_stopped_by_errors_is_to_fix_them(project, model):
    model.reply = lambda call: RawResponse(400, {"error": {"message": "maximum context length exceeded"}})
    project.cli("run", project.plan(model), project.write("tickets.csv", build_tickets(45)), code=3)
    result = project.json("diagnose", "latest", "--no-themes")
    assert [finding["kind"] for finding in result["findings"]][:2] == ["stopped", "error"]
    assert [step.split(",")[0] for step in result["next_steps"]] == ["Put the errors' cause right"]


def test_pass_rate_caption_counts_only_scored_checks(project, model):
    metrics = {name: {"type": "regex", "pattern": "team"} for name in ("one", "two")}
    questions = {"team": TEAM_QUESTION, "unlabelled": TEAM_QUESTION}
    plan = project.plan(model, questions=questions, metrics=metrics)
    project.cli("run", plan, project.write("tickets.csv", build_tickets(3)))
    project.cli("report", "latest", "--output", "report.html")
    assert "mean of 3 checks" in (project.directory / "report.html").read_text()
