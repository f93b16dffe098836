"""Reports are self-contained, immutable, and contain only numbers from the data."""

import pytest
from markdown_it import MarkdownIt

import eval_pipeline
from tests.diagnostics.support import ParsedPage, run_recorded
from tests.mock_server import RawResponse
from tests.project import TEAM_QUESTION, build_tickets, get_team, get_wrong_team, parse_ticket_number

SCRIPT = "<script>alert({})</script>"


def test_markup_in_a_case_an_answer_or_a_reason_is_shown_as_text(project, model):
    def reply(call):
        if call.model == "judge":
            return {"reasoning": SCRIPT.format("reason"), "score": int("fine" in call.text)}
        if parse_ticket_number(call.text) == 0:
            return RawResponse(400, {"error": {"message": SCRIPT.format("error")}})
        return "fine" if call.model == "good" else SCRIPT.format("answer")

    model.reply = reply
    markup_fields = {"group": SCRIPT.format("group"), "expected.team": "billing"}
    cases = [
        {
            "reference": f'"><img src=x onerror={index}>',
            "text": f"{SCRIPT.format('case')} ticket {index} ![a](b)",
        }
        | markup_fields
        for index in range(24)
    ]
    plan = {
        "judge": {"kind": "openai", "base_url": model.url, "model": "judge"},
        "metrics": {"polite": {"type": "judge", "rubric": "Polite?", "title": SCRIPT.format("title")}},
        "questions": {"team": TEAM_QUESTION},
    }
    for name in ("good", "bad"):
        project.cli("run", project.plan(model, name, **plan), project.write("tickets.csv", cases))
    project.cli("report", "latest")
    project.cli("report", "latest", "--against", "support@1")
    project.cli("report", "latest", "--number", 1, "--edit-summary", SCRIPT.format("summary"))

    for options, render in (([], str), (["--markdown"], MarkdownIt("commonmark").enable("table").render)):
        page = ParsedPage(
            "".join(
                render(project.cli("report", "latest", "--number", index, *options).out) for index in (1, 2)
            )
        )
        for source in ("case", "answer", "reason", "error", "title", "summary"):
            assert SCRIPT.format(source) in page.text
        assert not page.tags & {"script", "img", "link", "a", "iframe"}
        assert not page.attributes & {"src", "href", "onerror"}
    assert "has not been checked against people" in project.cli("show", "latest").out


@pytest.fixture
def run(project):
    return run_recorded(
        project,
        build_tickets(40),
        [get_wrong_team(index) if index < 2 else get_team(index) for index in range(40)],
    )["run"]


def test_stored_report_is_unchanged_by_label_edits(project, run):
    first = project.cli("report", run).out
    assert "gets 95% of cases right" in first and "url(" not in first and "http://" not in first
    project.cli("label", "tickets", "T-0", f"team={get_wrong_team(0)}")
    assert project.json("report", run, "--output", "second.md")["number"] == 2
    second = (project.directory / "second.md").read_text()
    assert "98% (39 of 40)" in second and "Scored with the labels of revision 2." in second
    assert project.cli("report", run, "--number", 1).out == first

    assert "no holdout" in project.cli("report", run, "--holdout", code=2).err
    assert "has no report 9" in project.cli("report", run, "--number", 9, code=2).err
    assert "summary_model" in project.cli("report", run, "--summary", code=2).err
    project.cli("report", run, "--output", "missing/report.html", code=2)
    assert [entry["number"] for entry in project.json("report", run, "--list")] == [2, 1]


def test_summary_is_accepted_only_if_every_number_is_in_the_findings(project, run, model):
    project.write(
        "evalpipe.yaml", {"summary_model": {"kind": "openai", "base_url": model.url, "model": "pen"}}
    )
    for reply, problem in (
        ("It gets 97% right.", "97%"),
        ("It gets 38% right.", "38%"),
        ("It gets ninety percent right.", "ninety"),
        ("It costs $40.", "$40"),
        (RawResponse(500), "HTTP 500"),
    ):
        model.reply = lambda call, reply=reply: reply
        result = project.cli("report", run, "--summary", "--json")
        assert result.json["summary"] is None and problem in result.err

    model.reply = lambda call: "Version 1 gets 95 percent right, 38 of 40."
    report = eval_pipeline.report(run, "report.html", summary=True)
    assert "Written by a model (pen)" in (project.directory / "report.html").read_text()
    assert not any("ticket 1 text" in str(call.body) for call in model.calls)
    edited = eval_pipeline.report_markdown(eval_pipeline.edit_summary(run, report.number, "Ship it."))
    assert "Ship it." in edited and "(pen) from the findings below, then edited by" in edited
    assert eval_pipeline.edit_summary(run, report.number, "").summary is None
