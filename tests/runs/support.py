"""Mock model responses, fault injection and store inspection helpers."""

import asyncio
import threading
from collections import Counter

import duckdb

from tests.mock_server import RawResponse
from tests.project import CliResult, get_team, parse_ticket_number

RETRY_IMMEDIATELY = {"Retry-After": "0"}
# A target that kills its batch's process on its sixth call.
CRASHING_TARGET = """
import os, pathlib
def answer(case):
    calls = pathlib.Path(__file__).with_name("calls")
    with calls.open("a") as file:
        print(case["text"], file=file)
    if len(calls.read_text().splitlines()) == 6:
        os.kill(os.getppid(), 9)
    return "Hello"
"""


def correct_reply(call):
    is_judge_call = "score" in str(call.body["response_format"])
    return (
        {"score": 1, "reasoning": "Fine."}
        if is_judge_call
        else {"team": get_team(parse_ticket_number(call.text))}
    )


def build_error_response(status, message="Something went wrong.", headers=RETRY_IMMEDIATELY, **error):
    return RawResponse(status, {"error": {"message": message, **error}}, headers)


def count_ticket_calls(server, model="good"):
    """Return the number of calls to `model` per ticket number."""
    return Counter(parse_ticket_number(call.text) for call in server.calls if call.model == model)


def write_judged_plan(project, server, /, judge=None, rubric="Is it polite?", **keys):
    judge = {"kind": "openai", "base_url": server.url, "model": "judge"} | (judge or {})
    return project.plan(server, judge=judge, metrics={"polite": {"type": "judge", "rubric": rubric}}, **keys)


def write_greeting_plan(project, source):
    """Write a plan with the Python target `source` and a check that answers contain "Hello"."""
    project.write("bot.py", source)
    target, metric = {"kind": "python", "function": "bot:answer"}, {"type": "contains", "value": "Hello"}
    return project.write("bot.yaml", {"name": "bot", "target": target, "metrics": {"hi": metric}})


class ResponseGate:
    """Answer the first `free` calls, and block the rest until `opened` is set."""

    def __init__(self, server, free=0):
        self.server, self.free, self.opened = server, free, threading.Event()
        server.reply = self.reply

    async def reply(self, call):
        self.free -= 1
        is_blocked = self.free < 0
        while is_blocked and not self.opened.is_set():
            await asyncio.sleep(0.01)
        return correct_reply(call)


def wait_for_exit(process):
    out, err = process.communicate(timeout=120)
    assert "Traceback" not in err, err
    return CliResult(process.returncode, out.encode(), err)


def wait_for_stderr(process, expected_text):
    """Read the stderr of `process` until a line contains `expected_text`."""
    assert any(expected_text in line for line in process.stderr)


def read_stored_rows(project, run, log="answers"):
    """Return the rows of all attempts of `run`, read directly from Parquet."""
    files = project.home / "runs" / run / "rows" / log
    assert not list(project.home.glob(f"runs/{run}/rows/*/*.journal"))
    with duckdb.connect() as db:
        relation = db.sql(f"FROM read_parquet('{files}/*.parquet', union_by_name = true)")
        return [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]


def find_files_containing(directory, text):
    """Return the files in `directory` that contain `text`. Parquet is compressed, so search its rows."""
    with duckdb.connect() as db:
        return [
            str(path.relative_to(directory))
            for path in directory.rglob("*")
            if path.is_file()
            and text.encode()
            in (
                repr(db.sql(f"FROM '{path}'").fetchall()).encode()
                if path.suffix == ".parquet"
                else path.read_bytes()
            )
        ]
