"""The app in Chromium, behind the real `evalpipe serve`."""

import asyncio
import re
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from tests.mock_server import RawResponse
from tests.project import build_tickets, get_team, parse_ticket_number, wait_until

pytestmark = pytest.mark.xdist_group("browser")

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>"


def button(page, name):
    return page.get_by_role("button", name=name)


def link(page, name):
    return page.get_by_role("link", name=name).first


def follow(page, name):
    with page.expect_navigation():
        link(page, name).click()


def start_run(page, server, version, expected_calls):
    page.goto(f"{server.origin}/sets/tickets")
    follow(page, "Start a run")
    page.get_by_label("Version").select_option(version)
    expect(page.locator("body.busy")).to_have_count(0)
    expect(page.locator(".callout")).to_contain_text(expected_calls)
    button(page, "Start the run").click()
    page.wait_for_url("**/runs/*")
    return page.url


def processes():
    """Return the parent id of each non-zombie process, by process id."""
    listing = subprocess.run(["ps", "-axo", "pid=,ppid=,stat="], capture_output=True, text=True, check=True)
    rows = (line.split() for line in listing.stdout.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def family(pid, parents):
    return {pid}.union(*(family(child, parents) for child, parent in parents.items() if parent == pid))


@pytest.mark.journey
def test_browser_workflow_imports_runs_compares_and_publishes(page, project, model, serve):
    project.write("evalpipe.yaml", {"sensors": {"interval": 1}})
    project.cli("publish", project.plan(model, "good"), "--first")
    project.cli("plan", "save", project.plan(model, "bad"))
    rows = [
        {"key": row["reference"], "text": row["text"], "route": row["expected.team"]}
        for row in build_tickets(30)
    ]
    project.write("tickets.csv", rows)
    server = serve(dagster=True)

    page.goto(server.admin_link)
    follow(page, "Test sets")
    page.get_by_label("File").set_input_files(project.directory / "tickets.csv")
    button(page, "Preview").click()
    page.get_by_label("key", exact=True).select_option("reference")
    expect(page.get_by_role("cell", name=re.compile("^T-")).first).to_be_visible()
    page.get_by_label("route", exact=True).select_option("label")
    page.get_by_label("The check that route labels").fill("team")
    button(page, "Import").click()
    expect(page.locator("#notices")).to_contain_text("Saved tickets@1: 30 cases")
    assert project.json("set", "export", "tickets")[4]["expected"] == {"team": get_team(4)}

    # The second version fails one case and holds back the last ten, so that there is something to cancel.
    default_reply, released = model.reply, threading.Event()

    async def reply(call):
        if call.model == "bad" and parse_ticket_number(call.text) == 1 and not released.is_set():
            return RawResponse(400, {"error": {"message": "This one is too long."}})
        while call.model == "bad" and len(model.calls) > 42 and not released.is_set():
            await asyncio.sleep(0.02)
        return default_reply(call)

    model.reply = reply
    first = start_run(page, server, "support@1", "30 calls to good")
    page.goto("about:blank")
    wait_until(lambda: project.json("runs")[0]["status"] == "completed", 240)
    page.goto(first)
    dagster_url = server.next_address()
    expect(link(page, "Open in Dagster")).to_have_attribute("href", re.compile(f"^{dagster_url}/runs/"))
    assert httpx.get(f"{dagster_url}/server_info", trust_env=False).is_success

    start_run(page, server, "support@2", "30 calls to bad")
    wait_until(lambda: len(model.calls) > 42 and model.in_flight == 8, 240)
    expect(page.get_by_role("heading", name=re.compile(r"^\d+ of 30 done"))).to_be_visible()
    button(page, "Cancel").click()
    wait_until(lambda: list(project.home.glob("runs/support-v2-*/stop.json")))
    released.set()
    expect(page.locator(".head .badge").first).to_contain_text("Cancelled")
    stopped = project.json("runs")[0]
    assert stopped["answered"] < 30
    button(page, f"Run the {30 - stopped['answered']} remaining case").click()
    expect(page.locator(".head .badge").first).to_contain_text("Completed")
    assert len(model.calls) == 60 + stopped["failed"]

    page.goto(f"{server.origin}/sets/tickets")
    expect(page.locator(".side")).to_have_text(["B", "A"])
    button(page, "Compare the ticked runs").click()
    expect(page.locator("h1")).to_have_text("Keep version 1 live.")
    comparison = page.url
    follow(page, "Publish…")
    expect(link(page, "Keep version 1")).to_be_focused()
    follow(page, "See the evidence")
    expect(page).to_have_url(comparison)

    # The labels of the six broken cases were wrong after all. The keys go in without waiting for the page.
    expect(page.locator("#panel h2")).to_have_text("T-0")
    for index in range(0, 30, 5):
        page.keyboard.type(f"{(index + 1) % 3 + 1}j")
    expect(page.locator(".verdict")).to_contain_text("Scored with the labels of revision 7")
    expect(page.locator("h1")).to_have_text("Version 2 is better on Routing team.")
    link(page, "Copy as markdown").click()
    expect(page.locator("#notices")).to_contain_text("Copied")
    assert "### Version 2 is better" in page.evaluate("navigator.clipboard.readText()")

    follow(page, "Publish…")
    expect(button(page, "Publish version 2")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#notices")).to_contain_text("Version 2 of support is live.")
    assert project.json("plan", "show", "support")["live"] == 2

    process_ids = family(server.process.pid, processes())
    assert len(process_ids) > 3
    assert server.stop() == 0
    wait_until(lambda: not process_ids & processes().keys())


def test_reader_writes_cross_origin_posts_and_script_injection_are_blocked(page, project, model, serve):
    model.reply = lambda call: (
        {"reasoning": SCRIPT, "score": 0}
        if call.model == "judge"
        else f"**bold** {SCRIPT} [link](javascript:alert(3)) ![picture]({model.url}/seen)"
    )
    plan = {
        "name": "bot",
        "target": {"kind": "openai", "base_url": model.url, "model": "bot"},
        "judge": {"kind": "openai", "base_url": model.url, "model": "judge"},
        "metrics": {"kind": {"type": "judge", "rubric": "Is it kind?"}, "same": {"type": "exact_match"}},
    }
    cases = project.write("cases.csv", [{"reference": SCRIPT, "text": SCRIPT, "expected": SCRIPT}])
    run = project.json("run", project.write("bot.yaml", plan), cases)["run"]
    server = serve()

    page.goto(f"{server.origin}/runs/{run}/rows")
    page.get_by_label("Link or token").fill(server.reader_link)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Read-only")).to_be_visible()
    page.wait_for_load_state()
    page.keyboard.press("j")
    expect(page.locator("#panel .prose strong")).to_have_text("bold")
    for selector in ("h2", ".text", ".prose", ".reason"):
        expect(page.locator(f"#panel {selector}").first).to_contain_text(SCRIPT)
    expect(page.locator("main :is(script, img, [href^=javascript], form[method=post])")).to_have_count(0)
    post = "address => fetch(address, {method: 'POST', body: ''}).then(reply => reply.status)"
    assert page.evaluate(post, "/plans/bot/publish") == 403

    # Another port of the same host is the hardest case: the browser sends the admin's cookie along.
    page.goto(server.admin_link)
    form = (
        f"<form method=post action={server.origin}/plans/bot/publish><button name=first value=1>Win</button>"
    )
    project.write("other/index.html", form)
    handler = partial(SimpleHTTPRequestHandler, directory=project.directory / "other")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other_server:
        threading.Thread(target=other_server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_server.server_port}/")
        other_server.shutdown()
    button(page, "Win").click()
    expect(page.locator("body")).to_have_text("This app takes changes only from its own pages.")
    assert project.json("plan", "show", "bot")["live"] is None

    page.goto(f"{server.origin}/runs/{run}/judges/kind/mark")
    expect(page.locator("article .prose")).to_contain_text(SCRIPT)
    page.keyboard.press("f")
    expect(page.get_by_text("Every row is marked")).to_be_visible()


def test_keyboard_shortcuts_resolve_suspect_and_unconfirmed_labels(page, project, model, serve):
    rows = build_tickets(20)
    for index in (3, 4, 5):
        rows[index]["expected.team"] = get_team(index + 1)
    project.cli("run", project.plan(model, "good"), project.write("tickets.csv", rows))
    project.cli("run", project.plan(model, "fine"), "tickets")
    server = serve()
    page.goto(server.admin_link)

    first, second, third = (suspect["reference"] for suspect in project.json("suspects", "tickets"))
    page.goto(f"{server.origin}/sets/tickets/suspects")
    page.keyboard.type("ax")
    expect(page.locator("[data-item]")).to_have_count(1)
    assert [suspect["reference"] for suspect in project.json("suspects", "tickets")] == [third]
    labels = {
        case["reference"]: case["expected"]["team"] for case in project.json("set", "export", "tickets")
    }
    assert (labels[first], labels[second]) == (get_team(int(first[2:])), get_team(int(second[2:]) + 1))

    project.write("new.csv", [{"text": f"ticket {index} text"} for index in (90, 91, 92, 93)])
    follow(page, "Try")
    page.locator("[type=file]").set_input_files(project.directory / "new.csv")
    button(page, "Get answers").click()
    page.get_by_label("ticket 93").uncheck()
    page.get_by_label("Label for Routing team").first.select_option("sales")
    page.locator("#set").fill("fresh")
    button(page, "Add to the set").click()
    expect(link(page, "Unconfirmed")).to_have_text("Unconfirmed 2")
    page.keyboard.press("c")
    expect(link(page, "Unconfirmed")).to_have_text("Unconfirmed 1")
    added = [
        (case["expected"]["team"], case.get("unconfirmed")) for case in project.json("set", "export", "fresh")
    ]
    assert [(label, bool(marks)) for label, marks in added] == [
        ("sales", False),
        (get_team(91), False),
        (get_team(92), True),
    ]
