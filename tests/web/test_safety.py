"""Authentication, authorization, request validation and holdout confidentiality."""

import http.client
import socket

from tests.project import TEAM_QUESTION, build_tickets, get_team, parse_ticket_number
from tests.web.support import format_case_id, get_page_text, list_links, read_store_files


def test_unauthorized_cross_origin_and_invalid_requests_are_rejected(project, model, serve):
    project.cli("set", "import", "tickets", project.write("tickets.csv", build_tickets(5)))
    project.cli("plan", "save", project.plan(model))
    project.write("other.csv", build_tickets(3))
    server, original_files = serve(), read_store_files(project)
    anonymous, reader, admin = server.client(), server.client(server.reader_link), server.admin()

    for url in (
        "/",
        "/sets/tickets/cases",
        "/sets/tickets/export",
        "/login?token=wrong",
        "/login?token=é",
    ):
        refused = anonymous.get(url)
        assert (refused.status_code, "ticket 1" in refused.text) == (401, False)
    assert "script-src 'self'" in refused.headers["content-security-policy"]
    assert "unsafe" not in refused.headers["content-security-policy"]
    assert admin.get("/", headers={"host": "rebound.example"}).status_code == 400
    for external_url in ("//elsewhere.example", "/\\elsewhere.example", "https://elsewhere.example"):
        redirect = server.client().get(f"{server.admin_link}&next={external_url}", follow_redirects=False)
        assert (redirect.headers["location"], "HttpOnly" in redirect.headers["set-cookie"]) == ("/", True)

    publish = {"url": "/plans/support/publish", "data": {"first": "1"}}
    assert (anonymous.post(**publish).status_code, reader.post(**publish).status_code) == (401, 403)
    for origin in ("null", "", "http://127.0.0.1:1"):
        assert admin.post(**publish, headers={"origin": origin}).status_code == 403
    assert reader.get("/sets/tickets/delete").status_code == 403
    assert "ticket 1 text" in reader.get("/sets/tickets/cases").text

    # A request cannot name a file on the server, and a plan cannot be uploaded.
    assert admin.get("/sets/other.csv/revisions").status_code == 404
    assert admin.get("/plans/good.yaml").status_code == 404
    for version, revision in (("good.yaml", "tickets"), ("support", "other.csv")):
        assert admin.post("/runs", data={"version": version, "revision": revision}).status_code == 400
    assert (
        admin.post("/try", data={"version": "good.yaml", "name": "text", "cell.text": "x"}).status_code == 400
    )
    preview = admin.post("/uploads", files={"file": ("../../plan.yaml", b"name: x")})
    assert "plan.yaml: the format is not known" in get_page_text(preview)
    assert admin.post(preview.url, data={"name": "x"}).status_code == 400

    # The limit is applied before the body is read.
    connection = http.client.HTTPConnection(server.origin.removeprefix("http://"))
    cookie = "; ".join(f"{name}={value}" for name, value in admin.cookies.items())
    headers = {"origin": server.origin, "cookie": cookie, "content-length": "200000001"}
    connection.request("POST", "/uploads", headers=headers)
    assert connection.getresponse().status == 413
    connection.close()
    assert (read_store_files(project), model.calls) == (original_files, [])


def test_pages_hide_held_out_cases_and_do_not_modify_the_store(project, model, serve):
    project.cli("set", "import", "tickets", project.write("tickets.csv", build_tickets(70)))
    visible = project.list_visible_references()
    rows = build_tickets(70)
    held_out = [row for row in rows if row["reference"] not in visible]
    for row in held_out:
        row["text"] += " SECRET"
    project.cli("set", "import", "tickets", project.write("tickets.csv", rows))

    def reply(call):
        if call.model == "judge":
            return {"reasoning": call.text, "score": parse_ticket_number(call.text) % 2}
        number = parse_ticket_number(call.text)
        return {
            "team": call.text if "SECRET" in call.text else get_team(number + (number % 4 == len(call.model)))
        }

    model.reply = reply
    plan_fields = {
        "judge": {"kind": "openai", "base_url": model.url, "model": "judge"},
        "metrics": {"kind": {"type": "judge", "rubric": "Is it kind?"}},
        "questions": {"team": TEAM_QUESTION},
    }
    baseline, candidate = (
        project.json("run", project.plan(model, name, **plan_fields), "tickets")["run"]
        for name in ("a", "bb")
    )
    admin = serve().admin()
    admin.post(f"/runs/{candidate}/reports", data={"against": baseline}).raise_for_status()
    preview = admin.post(
        "/uploads", files={"file": ("tickets.csv", (project.directory / "tickets.csv").read_bytes())}
    )
    original_files, call_count = read_store_files(project), len(model.calls)

    pending_urls, visited = [admin.base_url.join("/"), preview.url], set()
    while pending_urls:
        url = pending_urls.pop()
        query = url.params
        page_key = (
            url.path,
            *sorted(query.keys() - {"page", "show", "moved"}),
            query.get("view"),
            query.get("what"),
        )
        if page_key in visited or baseline in url.path or url.path.endswith("/diagnosis"):
            continue
        visited.add(page_key)
        page = admin.get(url)
        assert page.status_code == 200, (url, get_page_text(page))
        assert "SECRET" not in page.text, url
        pending_urls += list_links(page)
    assert len(visited) > 35

    for url in (
        f"/runs/{candidate}/rows?",
        "/sets/tickets/cases?",
        f"/compare?a={baseline}&b={candidate}&check=team&",
    ):
        hidden, absent = (
            admin.get(f"{url}case={format_case_id(name)}") for name in (held_out[0]["reference"], "none")
        )
        assert (hidden.status_code, get_page_text(hidden)) == (404, get_page_text(absent))
        assert admin.get(f"{url}case={format_case_id(visible[0])}").status_code == 200
    for url in (f"/runs/{candidate}/rows", "/sets/tickets/cases"):
        assert "All 0 " in get_page_text(admin.get(url, params={"q": "secret"}))
    assert admin.post(f"/sets/tickets/cases/{format_case_id(held_out[0]['reference'])}").status_code == 400
    duplicate = admin.post(
        "/sets/tickets/cases", data={"reference": held_out[0]["reference"], "cell.text": "new"}
    )
    assert duplicate.status_code == 400
    assert (read_store_files(project), len(model.calls)) == (original_files, call_count)


def test_port_in_use_error_names_the_option(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert "Choose another --port" in project.cli("serve", "--port", port, code=2).err
        assert "--dagster-port" in project.cli("serve", "--port", 0, "--dagster-port", port, code=2).err
