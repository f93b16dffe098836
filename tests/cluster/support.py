"""Settings, a target that logs its process ids, and queries on Dagster's database."""

import contextlib
import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

import psycopg2

from tests.cluster import local
from tests.project import TEAM_QUESTION, TEAMS

# Logs each call, with the batch's process, that one's parent, and its process group. A process waits at its
# fourth call for as long as the file `hold` exists.
_BOT_SOURCE = """import asyncio, itertools, os, pathlib, signal, time
CONTROL, COUNT = pathlib.Path({control!r}), itertools.count(1)
BATCH = os.getppid()
POOL = pathlib.Path(f"/proc/{{BATCH}}/stat").read_text().rpartition(")")[2].split()[1]

async def answer(case):
    n = int(case["text"].split()[1])
    with (CONTROL / "calls").open("a") as calls:
        calls.write(f"{{n}} {{BATCH}} {{POOL}} {{os.getpgid(BATCH)}}\\n")
    if next(COUNT) > 3:
        while (CONTROL / "hold").exists():
            await asyncio.sleep(0.02)
    {fault}
    return {{"team": {teams}[n % 3]}}
"""


class LoggedCall(NamedTuple):
    ticket: int
    process: int
    pool_process: int
    # A worker leads a process group.
    worker: int


def write_settings(project, celery=(), **extra_settings):
    project.write("evalpipe.yaml", {"celery": local.CELERY_SETTINGS | dict(celery), **extra_settings})


def write_bot_plan(project, fault="pass", name="bot"):
    project.write(
        "bot.py", _BOT_SOURCE.format(fault=fault, teams=TEAMS, control=str(project.get_control_path("")))
    )
    target = {"kind": "python", "function": "bot:answer"}
    return project.write("bot.yaml", {"name": name, "target": target, "questions": {"team": TEAM_QUESTION}})


def read_logged_calls(project):
    path = project.get_control_path("calls")
    return (
        [LoggedCall(*map(int, line.split())) for line in path.read_text().splitlines()]
        if path.exists()
        else []
    )


def get_passwords():
    return [urlsplit(os.environ[name]).password for name in (local.BROKER_ENV, local.POSTGRES_ENV)]


def query_postgres(sql, url=None):
    address = (url or os.environ[local.POSTGRES_ENV]).replace("+psycopg2", "")
    with contextlib.closing(psycopg2.connect(address)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute(sql)
        return cursor.description and cursor.fetchall()


def dump_database():
    """Return every row in Dagster's database, as text."""
    tables = query_postgres("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return repr([query_postgres(f"SELECT t::text FROM {table} t") for (table,) in tables])


def list_dagster_events(dagster_run, kind):
    rows = query_postgres(
        f"SELECT event FROM event_logs WHERE run_id = '{dagster_run}' AND dagster_event_type = '{kind}'"
    )
    return [event for (event,) in rows]


def get_dagster_status(dagster_run):
    return query_postgres(f"SELECT status FROM runs WHERE run_id = '{dagster_run}'")[0][0]


def list_run_workers(dagster_run):
    """Return the workers that executed steps of `dagster_run`."""
    return set(re.findall(r'"(\d+@[^"]+)"', "".join(list_dagster_events(dagster_run, "ENGINE_EVENT"))))
