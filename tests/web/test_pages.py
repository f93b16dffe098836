"""What the pages show and save, without a browser."""

import csv
import io
import re

import yaml

from tests.diagnostics.support import URGENT_QUESTION, run_recorded
from tests.mock_server import RawResponse
from tests.project import TEAM_QUESTION, build_tickets, get_team, get_wrong_team, parse_ticket_number
from tests.web.support import format_case_id, get_page_text


def test_row_filters_search_and_pagination_cover_all_rows(project, model, serve):
    default_reply = model.reply
    model.reply = lambda call: (
        RawResponse(400) if parse_ticket_number(call.text) % 40 == 1 else default_reply(call)
    )
    rows = build_tickets(160)
    for row in rows[100:]:
        row["text"] += ' 100% "Naïve\'s"'
    plan = project.plan(model, "bad", system="You route tickets.")
    run = project.json("run", plan, project.write("tickets.csv", rows))["run"]
    numbers = [int(reference[2:]) for reference in project.list_visible_references()]
    admin, url = serve().admin(), f"/runs/{run}/rows"

    def format_counts(subset):
        errors, failed = sum(number % 40 == 1 for number in subset), sum(number % 5 == 0 for number in subset)
        return f"All {len(subset)} Passed {len(subset) - errors - failed} Failed {failed} Errors {errors} "

    assert format_counts(numbers) in get_page_text(admin.get(url))
    assert format_counts([number for number in numbers if number >= 100]) in get_page_text(
        admin.get(url, params={"q": "% \"NAÏVE's"})
    )
    assert format_counts([]) in get_page_text(admin.get(url, params={"q": '"text"'}))
    last_page = get_page_text(admin.get(url, params={"page": 99}))
    assert f"101 to {len(numbers)} of {len(numbers)}" in last_page
    assert (f"ticket {numbers[100]} " in last_page, f"ticket {numbers[99]} " in last_page) == (True, False)
    misses = [number for number in numbers if number % 5 == 0]
    failed = get_page_text(admin.get(url, params={"show": "failed"}))
    assert [number for number in numbers if f"ticket {number} " in failed] == misses

    panel_text = get_page_text(admin.get(url, params={"case": format_case_id(f"T-{misses[0]}")}))
    for expected_text in (
        f"Wrong {get_wrong_team(misses[0])}",
        "HTTP status 200",
        "Tokens in 10",
        "You route tickets.",
    ):
        assert expected_text in panel_text
    download = admin.get(f"/runs/{run}/export", params={"what": "misses"})
    assert [row["reference"] for row in csv.DictReader(io.StringIO(download.text))] == [
        f"T-{number}" for number in misses
    ]
    for invalid_params in ({"page": "x"}, {"page": "²"}, {"show": "x"}, {"check": "x"}, {"case": "' OR 1"}):
        assert admin.get(url, params=invalid_params).status_code == 404

    report = admin.post(f"/runs/{run}/reports")
    admin.submit(report, "summary", {"summary": "Billing <b>slips</b>."})
    assert "Billing &lt;b&gt;slips" in admin.get(report.url, params={"format": "html"}).text


def test_stale_forms_do_not_overwrite_concurrent_edits(project, model, serve):
    rows = build_tickets(25)
    rows[2]["text"] = "\nticket 2 text\r\non two lines"
    baseline = project.json("run", project.plan(model, "good"), project.write("tickets.csv", rows))["run"]
    candidate = project.json("run", project.plan(model, "bad"), "tickets")["run"]
    admin = serve().admin()

    def get_case(number):
        return project.json("set", "export", "tickets")[number]

    def open_case(number):
        return admin.get("/sets/tickets/cases", params={"case": format_case_id(f"T-{number}")})

    comparison = admin.get("/compare", params={"a": baseline, "b": candidate})
    project.cli("label", "tickets", "T-0", "team=sales")
    conflict_text = get_page_text(admin.submit(comparison, "label.team", {"label.team": "technical"}))
    assert ("has just changed team to 'sales'" in conflict_text, get_case(0)["expected"]["team"]) == (
        True,
        "sales",
    )

    form = open_case(1)
    project.cli("label", "tickets", "T-1", "team=sales")
    admin.submit(form, "cell.text", {"cell.text": "ticket 1 anew"})
    assert (get_case(1)["text"], get_case(1)["expected"]["team"]) == ("ticket 1 anew", "sales")
    assert admin.submit(form, "cell.text", {"cell.text": "ticket 1 otherwise"}).status_code == 400
    # The run asked about the old text, so its row cannot be used to label the new text.
    row = admin.get(f"/runs/{candidate}/rows", params={"case": format_case_id("T-1")})
    assert "is different in tickets@4" in get_page_text(
        admin.submit(row, "label.team", {"label.team": "billing"})
    )

    assert "Nothing changed." in get_page_text(admin.submit(open_case(2), "cell.text"))
    blank = admin.get("/sets/tickets/cases/new")
    assert admin.submit(blank, "cell.text", {"reference": "T-3", "cell.text": "other"}).status_code == 400
    admin.submit(blank, "cell.text", {"cell.text": "ticket 99 text", "label.team": get_team(99)})
    assert (get_case(3)["text"], get_case(25)["expected"]) == ("ticket 3 text", {"team": get_team(99)})

    assert "No verdict yet" in get_page_text(admin.get("/"))
    admin.submit(admin.get("/sets/tickets"), "run").raise_for_status()
    assert "On tickets, version 2 against version 1" in get_page_text(admin.get("/"))
    admin.post("/compare/edge", data={"b": candidate, "edge": "0.8"}).raise_for_status()
    assert (
        yaml.safe_load((project.directory / "evalpipe.yaml").read_text())["plans"]["support"]["leaning_edge"]
        == 0.8
    )
    assert "Leaning edge 0.80" in get_page_text(admin.get("/compare", params={"a": baseline, "b": candidate}))

    confirmation = admin.get("/sets/tickets/delete")
    assert "5 revisions of tickets" in get_page_text(confirmation)
    project.cli("label", "tickets", "T-4", "team=sales")
    assert admin.submit(confirmation, "shown").status_code == 400
    assert "Deleted 6 revisions" in get_page_text(admin.submit(admin.get(confirmation.url), "shown"))
    assert project.json("runs") == []
    for url in ("/", "/sets", "/compare", "/try", "/plans/support"):
        assert admin.get(url).status_code == 200


def test_compare_page_gate_updates_after_labeling_a_new_check(project, serve):
    cases = [
        row | ({"expected.urgent": "yes"} if 0 < number < 6 else {})
        for number, row in enumerate(build_tickets(45))
    ]
    baseline = run_recorded(project, cases, [get_team(number) for number in range(45)])["run"]
    outputs = [{"team": get_team(number), "urgent": "yes"} if number else None for number in range(45)]
    candidate = run_recorded(
        project, cases, outputs, questions={"team": TEAM_QUESTION, "urgent": URGENT_QUESTION}
    )["run"]
    admin, compare_url = serve().admin(), f"/compare?a={baseline}&b={candidate}"

    assert "Gate: Pass" in get_page_text(admin.get(compare_url))
    project.cli("label", "tickets", "T-0", "urgent=yes")
    assert "Gate: No evidence" in get_page_text(admin.get(compare_url))


def test_each_check_of_a_comparison_links_to_its_own_cases(project, model, serve):
    checks = [f"q{index}" for index in range(12)]
    model.reply = lambda call: {
        check: "no" if call.model == "bad" and parse_ticket_number(call.text) < index else "yes"
        for index, check in enumerate(checks)
    }
    rows = [row | {f"expected.{check}": "yes" for check in checks} for row in build_tickets(20)]
    questions = {check: {"type": "yes_no", "ask": "Is it?"} for check in checks}
    project.cli("run", project.plan(model, "good", questions=questions), project.write("tickets.csv", rows))
    project.cli("run", project.plan(model, "bad", questions=questions), "tickets")
    admin = serve().admin()

    page = admin.get("/compare")
    table = re.findall(r'check=q(\d+)#views">q(\d+)</a>.*?>(\d+)</td>\s*</tr>', page.text, re.DOTALL)
    assert sorted(table) == sorted((str(index),) * 3 for index in range(12))
    assert "Newly wrong 7 Fixed 0" in get_page_text(admin.get(page.url.copy_set_param("check", "q7")))


def test_search_matches_context_text_not_its_json_encoding(project, serve):
    contexts = (["first chunk", "a [second] chunk"], "line\nbreak", "Second, alone", None)
    rows = [row | {"context": context} for row, context in zip(build_tickets(4), contexts, strict=True)]
    project.cli("set", "import", "tickets", project.write("tickets.jsonl", rows))
    admin = serve().admin()

    for search, expected_count in {"SECOND": 2, "break": 1, "nbreak": 0, ",": 1, "[": 1, '"': 0}.items():
        assert f"All {expected_count} " in get_page_text(
            admin.get("/sets/tickets/cases", params={"q": search})
        ), search


def test_a_search_of_many_long_contexts_fits_in_memory(project, serve):
    rows = [
        row | {"context": [f"{number} {'word ' * 1400}"] * 3}
        for number, row in enumerate(build_tickets(9000))
    ]
    visible_count = (
        9000 - project.json("set", "import", "tickets", project.write("long.jsonl", rows))["held_out"]
    )

    page = serve().admin().get("/sets/tickets/cases", params={"q": "WORD"})

    assert f"All {visible_count:,} " in get_page_text(page)
