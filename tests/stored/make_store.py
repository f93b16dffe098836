"""Writes the project that later releases must still read: python -m tests.stored.make_store

Run it once for each new store format. The directories of earlier formats stay as they are.

Python targets read no environment variable and write nothing in the project directory. Their call logs
and control files are in its sibling `control`, so they also work in a subprocess.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import chdir, closing
from html.parser import HTMLParser
from pathlib import Path

import msgspec

from eval_pipeline.operations.diagnostics.reports import read_report
from eval_pipeline.operations.workspace import open_workspace
from eval_pipeline.reports.formats.blocks import CodeBlock, HeadingBlock
from eval_pipeline.store.files import write_record
from eval_pipeline.store.home import STORE_FORMAT
from eval_pipeline.store.runs.reports import create_report
from tests.project import TEAM_QUESTION, ProjectFixture, build_tickets, get_team, get_wrong_team, wait_until

BOT = """import os
import time


def answer(case):
    n = int(case["text"].split()[1])
    with open("../control/till.log", "a") as log:
        print(n, file=log)
    while os.path.exists(f"../control/hold-{n}"):
        time.sleep(0.01)
    return f"Thank you, the total is {n}" if n % 4 else f"Total {n + 1}"


def judge(case):
    thanks = "Thank you" in case["messages"][-1]["content"].rpartition("<output")[2]
    return {"reasoning": "Courteous" if thanks else "Curt", "score": 0.9 if thanks else 0.2}


def chat(case):
    turns = [message["content"] for message in case["messages"] if message["role"] == "user"]
    return f"Booked {turns[-1]}" if len(turns) > 1 else "Which day?"
"""
# Each conversation takes 4 target calls (turn 2 calls a tool) and 3 judge calls. Each call costs $1.
CONCIERGE = """import os

USAGE = {"input": 3, "output": 1}


def log_call(role, guest, step):
    with open("../control/concierge.log", "a") as log:
        print(f"{guest}/{role}/{step}", file=log)


def answer(case):
    guest, messages = case["guest"], case["messages"]
    turn = sum(message["role"] == "user" for message in messages)
    has_tool_result = messages[-1]["role"] == "tool"
    if has_tool_result and os.path.exists(f"../control/fail-{guest}"):
        raise ConnectionError("injected failure")
    log_call("target", guest, f"{turn}-tool" if has_tool_result else turn)
    reply = {"usage": USAGE, "model": "concierge-1", "extra": {"message_count": len(messages)}}
    if turn == 2 and not has_tool_result:
        tool_calls = [{"name": "find_room", "arguments": {"guest": guest}}]
        return reply | {"output": "", "tool_calls": tool_calls, "context": [f"Profile of {guest}"]}
    return reply | {"output": f"{guest} {turn} re: {messages[-1]['content']}"}


def judge(case):
    guest, turn = case["messages"][-1]["content"].rpartition("<output")[2].splitlines()[1].split()[:2]
    log_call("judge", guest, turn)
    verdict = {"reasoning": f"Turn {turn} of {guest} is polite.", "score": 0.6 + int(turn) / 10}
    return {"output": verdict, "usage": USAGE}
"""
ROUTER = """from router_rules import select_team


def answer(case):
    return {"team": select_team(int(case["text"].split()[1]))}
"""
ROUTER_RULES = """TEAMS = ("billing", "technical", "sales")


def select_team(ticket_number):
    return TEAMS[ticket_number % 3]
"""
QUESTIONS = {
    "team": TEAM_QUESTION,
    "urgent": {"type": "yes_no", "ask": "Is it urgent?", "lens": {"yes_at": 0.6, "no_at": 0.4}},
}
ANSWERS_BEFORE_CRASH = 7
BACKLOG_CASE_COUNT = 200


def create_project(parent_directory):
    """Create the directories `project` and `control` in `parent_directory`."""
    for name in ("project", "control"):
        (parent_directory / name).mkdir()
    return ProjectFixture(parent_directory / "project")


def get_control_path(project, name):
    return project.directory.parent / "control" / name


def read_call_log(project, plan_name):
    path = get_control_path(project, f"{plan_name}.log")
    return path.read_text().split() if path.exists() else []


def clear_call_log(project, plan_name):
    get_control_path(project, f"{plan_name}.log").unlink()


def find_run(project, plan_name, **expected_fields):
    """Return the summary of the only run of `plan_name` that has `expected_fields`."""
    runs = project.json("runs", "--plan", plan_name)
    [run] = [run for run in runs if expected_fields.items() <= run.items()]
    return run


def build_python_target(function):
    return {"kind": "python", "function": function}


def write_support_plan(project, version, miss_interval):
    """Write a plan whose recorded answers miss one ticket in `miss_interval` and omit the last."""
    outputs = [
        {
            "team": get_team(number) if number % miss_interval else get_wrong_team(number),
            "urgent": number % 10 / 10,
        }
        for number in range(59)
    ]
    rows = [{"reference": f"T-{number}", "output": output} for number, output in enumerate(outputs)]
    target = {"kind": "recorded", "file": project.write(f"answers-{version}.jsonl", rows)}
    return project.write("support.yaml", {"name": "support", "target": target, "questions": QUESTIONS})


def store_ticket_runs(project):
    rows = [
        row
        | {
            "expected.urgent": "yes" if number % 10 > 3 else "no",
            "group": f"g{number % 2}",
            "tags": "café, new",
        }
        for number, row in enumerate(build_tickets(60))
    ]
    rows[1]["unconfirmed"] = "team"
    project.cli("set", "import", "tickets", project.write("cases.csv", rows[:55]))
    project.cli("set", "import", "tickets", project.write("cases.csv", rows))
    project.cli("run", write_support_plan(project, 1, miss_interval=3), "tickets")
    project.cli("publish", "support", "--first")
    project.cli("gate", write_support_plan(project, 2, miss_interval=30), "--set", "tickets")
    project.cli("publish", "support")
    project.cli("report", "support@2", "--against", "support@1")
    project.cli("report", "support@1")
    fixed, cleared, kept = project.list_visible_references()[-3:]
    project.cli("label", "tickets", fixed, f"team={get_wrong_team(int(fixed[2:]))}")
    project.cli("label", "tickets", cleared, "urgent=")
    project.cli("keep", "tickets", kept, "team")


def store_judged_run(project):
    rows = [
        {"reference": f"O-{number}", "text": f"order {number}", "expected.total": number}
        for number in range(24)
    ]
    project.cli("set", "import", "orders", project.write("cases.csv", rows))
    metrics = {"total": {"type": "number_match"}, "polite": {"type": "judge", "rubric": "Is it polite?"}}
    plan = {
        "name": "till",
        "target": build_python_target("bot:answer"),
        "judge": build_python_target("bot:judge"),
        "metrics": metrics,
    }
    project.cli("run", project.write("till.yaml", plan), "orders", "--concurrency", 1)
    # The marks follow a rule: no person made them.
    marks = [
        {"reference": f"O-{number}", "mark": "pass" if number % 4 and number != 5 else "fail"}
        for number in range(24)
    ]
    project.cli("judge", "mark", "latest", project.write("cases.csv", marks))


def run_conversations(project):
    rows = [
        {"reference": "C-1", "turns": ["A table", "Friday"], "context": ["a", "b"], "expected": "Friday"},
        {"reference": "C-2", "turns": ["A table"], "cluster": "one", "expected": "Monday"},
    ]
    plan = {"name": "bookings", "mode": "multi_turn", "target": build_python_target("bot:chat")}
    project.write("bookings.yaml", plan | {"metrics": {"booked": {"type": "contains"}}})
    project.cli("run", "bookings.yaml", project.write("chats.jsonl", rows))


def store_synthetic_report(project):
    """Store the block types that `report` never produces, as report 2 of support@2."""
    with open_workspace(print) as workspace:
        blocks = [HeadingBlock("Reproduce this run", depth=1), CodeBlock("evalpipe run support@2 tickets")]
        report = msgspec.structs.replace(read_report(workspace, "support@2", 1), number=2, blocks=blocks)
        assert create_report(workspace.store, workspace.get_run("support@2"), 2, report)


def publish_router(project):
    """Publish a Python target that imports a module which the plan's `files` does not list."""
    project.write("router.py", ROUTER)
    project.write("router_rules.py", ROUTER_RULES)
    target = build_python_target("router:answer")
    project.write("router.yaml", {"name": "router", "target": target, "questions": {"team": TEAM_QUESTION}})
    project.cli("run", "router.yaml", "tickets")
    project.cli("publish", "router", "--first")


def stop_conversations(project):
    """Store a completed run, and one that stops inside a conversation and inside a per-turn judgement."""
    project.write("concierge.py", CONCIERGE)
    price = {"price": {"input": 250_000, "output": 250_000}}
    plan = {
        "name": "concierge",
        "mode": "multi_turn",
        "target": build_python_target("concierge:answer") | price,
        "judge": build_python_target("concierge:judge") | price,
        "system": "Be brief.",
        "tools": {"find_room": {"description": "Finds a free room.", "result": "Room 12 is free."}},
        "metrics": {"polite": {"type": "judge", "rubric": "Is it polite?", "per_turn": True}},
    }
    rows = [
        {"reference": guest, "guest": guest, "turns": ["A room.", "Friday.", "Thanks."]}
        for guest in ("G-1", "G-2")
    ]
    project.cli("set", "import", "guests", project.write("guests.jsonl", rows))
    project.cli("run", project.write("concierge.yaml", plan), "guests", "--concurrency", 1)
    clear_call_log(project, "concierge")

    # G-1 fails after its tool call, which leaves its checkpoint pending.
    # The cap covers its 2 paid calls, and the 4 target calls and first 2 judge calls of G-2.
    get_control_path(project, "fail-G-1").touch()
    project.cli("run", "concierge", "guests", "--concurrency", 1, "--max-cost", 8, code=3)
    judge_call_count = sum("/judge/" in call for call in read_call_log(project, "concierge"))
    assert judge_call_count == 2, f"--max-cost must interrupt a judgement, got {judge_call_count=}"


def stop_gate_early(project):
    """Store a passing candidate that `gate --early-stop` left unfinished. It is not published."""

    def write_plan(version, get_answer):
        rows = [
            {"reference": f"T-{number}", "output": get_answer(number)} for number in range(BACKLOG_CASE_COUNT)
        ]
        target = {"kind": "recorded", "file": project.write(f"triage-{version}.jsonl", rows)}
        plan = {"name": "triage", "target": target, "questions": {"team": TEAM_QUESTION}}
        return project.write("triage.yaml", plan)

    project.cli("set", "import", "backlog", project.write("cases.csv", build_tickets(BACKLOG_CASE_COUNT)))
    project.cli(
        "run",
        write_plan(1, lambda number: get_team(number) if number % 5 else get_wrong_team(number)),
        "backlog",
    )
    project.cli("publish", "triage", "--first")
    assert project.json("gate", write_plan(2, get_team), "--set", "backlog", "--early-stop")["early"]


def cancel_queued_run(project):
    queued = project.json("run", "bookings", "chats", "--queue")
    project.cli("cancel", queued["run"])


def kill_run(project):
    """Send SIGKILL to `run` while its target is blocked in the call after ANSWERS_BEFORE_CRASH answers."""
    blocked_order = read_call_log(project, "till")[ANSWERS_BEFORE_CRASH]
    clear_call_log(project, "till")
    hold_file = get_control_path(project, f"hold-{blocked_order}")
    hold_file.touch()
    process = project.spawn("run", "till", "orders", "--concurrency", 1)
    try:
        wait_until(lambda: blocked_order in read_call_log(project, "till"))
        wait_until(lambda: find_run(project, "till", status="running")["answered"] == ANSWERS_BEFORE_CRASH)
        os.kill(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
    finally:
        hold_file.unlink()


def collect_results(project):
    """Map each command whose result must not change to that result."""
    baseline, candidate = (find_run(project, "support", version=version)["run"] for version in (1, 2))
    early_baseline, early = (find_run(project, "triage", version=version)["run"] for version in (1, 2))
    judged, killed = (find_run(project, "till", status=status)["run"] for status in ("completed", "failed"))
    chat, queued = (
        find_run(project, "bookings", status=status)["run"] for status in ("completed", "cancelled")
    )
    capped = find_run(project, "concierge", status="cancelled")["run"]
    router = find_run(project, "router")["run"]
    runs = (killed, chat, judged, candidate, baseline, capped, early, queued, router)
    commands = [f"show {run}" for run in runs]
    commands += [f"export {run}" for run in (killed, chat, capped)]
    commands += [f"export {candidate} --misses", f"show {baseline} --original-labels"]
    commands += [f"compare {baseline} {candidate}", f"judge show {judged}", f"report {candidate} --list"]
    commands += [f"compare {early_baseline} {early}"]
    commands += ["set list", "set export tickets", "set export chats", "set history tickets"]
    commands += ["set diff tickets@2 tickets", "plan list", "plan history support", "plan history router"]
    return {command: project.json(*command.split()) for command in commands}


class HtmlContentParser(HTMLParser):
    """Collects text nodes, and counts elements by tag name and class."""

    def __init__(self):
        super().__init__()
        self.element_counts, self.text_nodes = Counter(), []

    def handle_starttag(self, tag, attrs):
        self.element_counts[".".join([tag, *(dict(attrs).get("class") or "").split()])] += 1

    def handle_data(self, data):
        if text := " ".join(data.split()):
            self.text_nodes.append(text)


def render_report(project, command):
    """Return the content of a stored report, without the byline, which is generated at render time."""
    _title, _byline, *paragraphs = project.cli(*command.split(), "--markdown").out.strip().split("\n\n")
    parser = HtmlContentParser()
    parser.feed(project.cli(*command.split()).out.split("</header>", 1)[1])
    return {"markdown": paragraphs, "html_text": parser.text_nodes, "html_elements": parser.element_counts}


def collect_reports(project):
    paths = sorted(project.home.glob("runs/*/reports/*.json"))
    commands = [f"report {path.parent.parent.name} --number {path.stem}" for path in paths]
    return {command: render_report(project, command) for command in commands}


def write_mapping(path, mapping):
    """Write a JSON object with one line for each key."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_fixture(project, destination):
    results, reports = collect_results(project), collect_reports(project)
    for path in [*project.home.glob("plans/*/places/*.json"), *project.home.glob("plans/*/roots/*.json")]:
        write_record(path, [".."])
    excluded = ("dagster", "notes", "outputs", "locks", "*.lock", ".gitignore", "__pycache__", "cases.csv")
    shutil.copytree(project.directory, destination, ignore=shutil.ignore_patterns(*excluded))
    # Git ignores a directory with the default name.
    (destination / project.home.name).rename(destination / "store")
    write_mapping(destination / "figures.json", results)
    write_mapping(destination / "reports.json", reports)
    write_mapping(destination / "paid_calls.json", {"concierge": read_call_log(project, "concierge")})


def main(destination):
    for name in ("EVALPIPE_HOME", "EVALPIPE_SETTINGS", "DAGSTER_HOME"):
        os.environ.pop(name, None)
    os.environ["EVALPIPE_USER"] = "script"
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(create_project(Path(directory))) as project,
        chdir(project.directory),
    ):
        project.write("bot.py", BOT)
        store_ticket_runs(project)
        store_synthetic_report(project)
        publish_router(project)
        store_judged_run(project)
        run_conversations(project)
        cancel_queued_run(project)
        stop_conversations(project)
        stop_gate_early(project)
        kill_run(project)
        write_fixture(project, destination)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name(f"format_{STORE_FORMAT}")).absolute())
