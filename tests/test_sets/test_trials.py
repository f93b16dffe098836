from tests.mock_server import RawResponse
from tests.project import TEAM_QUESTION, build_tickets


def test_try_applies_lens_and_stores_nothing(new_project, model):
    urgent = {"type": "yes_no", "lens": {"yes_at": 0.6, "no_at": 0.4}}
    plan = new_project.plan(
        model, prompt="Ticket: {{ body }}", questions={"team": TEAM_QUESTION, "urgent": urgent}
    )
    model.reply = lambda call: {"team": "Sales", "urgent": 0.5}
    text = "Order {{ 6*7 }} {# {label} ${x} %s"
    answers = new_project.json("try", plan, text)["cases"][0]["answers"]
    assert (answers["team"]["answer"], answers["urgent"]["answer"]) == ("sales", "Unsure")
    assert model.calls[0].text == f"Ticket: {text}"
    assert new_project.json("runs") == new_project.json("plan", "list") == []

    model.reply = lambda call: RawResponse(401)
    assert "401" in new_project.cli("try", plan, "x", "--add-to", "tickets", code=3).out
    assert new_project.json("set", "list") == []


def test_traffic_becomes_cases_that_are_scored_only_once_confirmed(project, model):
    plan = project.plan(model)
    rows = [
        {**row, "expected.team": "sales" if index == 0 else ""} for index, row in enumerate(build_tickets(60))
    ]
    added = project.json("try", plan, "--file", project.write("traffic.csv", rows), "--add-to", "tickets")[
        "added"
    ]
    exported = {
        case["reference"]: case for case in project.json("set", "export", "tickets", "--with-holdout")
    }
    assert (exported["T-0"]["expected"], exported["T-0"]["unconfirmed"]) == ({"team": "sales"}, None)
    assert (exported["T-1"]["expected"], exported["T-1"]["unconfirmed"]) == ({"team": "technical"}, ["team"])
    assert added["held_out"] <= 1

    project.cli("set", "export", "tickets", "--output", "out.csv")
    assert project.json("set", "import", "tickets", "out.csv", "--replace")["revision"] == 1
    project.cli("label", "tickets", "T-1", "team=technical")
    project.cli("label", "tickets", "T-2", "team=billing")
    project.cli("set", "import", "tickets", "out.csv")
    model.reply = lambda call: {"team": "technical"}
    assert project.json("try", plan, "--file", "traffic.csv", "--add-to", "tickets")["added"]["revision"] == 3

    project.cli("label", "tickets", "T-3", "team=technical")
    run = project.json("run", plan, "tickets")["run"]
    scored = {
        row["reference"]: row["right"] for row in project.json("export", run) if row["outcome"] == "scored"
    }
    scored.pop("T-0", None)
    assert scored == {"T-1": True, "T-2": False, "T-3": True}


def test_add_to_rejects_replacing_text_of_labelled_case(new_project, model):
    new_project.cli("set", "import", "tickets", new_project.write("tickets.csv", build_tickets(3)))
    log = new_project.write("log.csv", [{"id": "T-1", "text": "ticket 5 text"}])
    result = new_project.cli("try", new_project.plan(model), "--file", log, "--add-to", "tickets", code=2)
    assert "replace the text of 1 " in result.err
    assert model.calls == []
