"""What the `celery` setting does with no server up."""

import ast
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster import local
from tests.cluster.support import write_settings
from tests.project import build_tickets

pytestmark = pytest.mark.dagster

PASSWORD = "open-sesame"


@pytest.fixture
def closed_address():
    """Yield a bound loopback address that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def startup_error_reader(project, model):
    """Return a function that asserts `worker` and `run` fail with the same error, and returns it."""
    arguments = (project.plan(model), project.write("tickets.csv", build_tickets(3)))

    def fail():
        worker, run = project.cli("worker", code=None), project.cli("run", *arguments, "--json", code=3)
        assert worker.code in (2, 3)
        assert (run.json["status"], f"Error: {run.json['reason']}\n") == ("failed", worker.err)
        assert (model.calls, PASSWORD in run.out + run.err) == ([], False)
        return worker.err

    return fail


def test_run_without_celery_setting_imports_no_celery_module(project, model):
    script = (
        "import sys, eval_pipeline; eval_pipeline.run(*sys.argv[1:]);"
        "print({name.rpartition('.')[2] for name in sys.modules if name.startswith('eval_pipeline.')}"
        " & {'celery_internals', 'celery_dispatcher', 'broker', 'worker'}"
        " | {name.partition('.')[0] for name in sys.modules} & {'celery', 'kombu', 'redis', 'psycopg2'})"
    )
    command = [
        sys.executable,
        "-c",
        script,
        project.plan(model),
        project.write("tickets.csv", build_tickets(3)),
    ]
    assert (subprocess.check_output(command, text=True), len(model.calls)) == ("set()\n", 3)
    assert "has no 'celery' setting" in project.cli("worker", code=2).err


def _list_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_the_internals_modules_import_private_dagster_modules():
    root = Path(__file__).parents[2]
    importers = {
        path.relative_to(root).as_posix()
        for directory in ("eval_pipeline", "assets", "jobs", "resources", "sensors")
        for path in (root / directory).rglob("*.py")
        if any(name.startswith("dagster._") for name in _list_imports(path))
    }
    assert importers == {"resources/dagster_internals.py", "resources/celery_internals.py"}


def test_a_missing_extra_gives_the_install_command(project, startup_error_reader, monkeypatch):
    write_settings(project)
    monkeypatch.setitem(sys.modules, "dagster_celery", None)
    assert "pip install '.[celery]'" in startup_error_reader()


def test_sqlite_storage_is_refused(project, startup_error_reader):
    write_settings(project, {"postgres_env": None})
    assert "Workers need Postgres as Dagster's storage" in startup_error_reader()


def test_postgres_errors_omit_the_password(project, startup_error_reader, closed_address, monkeypatch):
    write_settings(project)
    monkeypatch.delenv(local.POSTGRES_ENV, raising=False)
    assert f"{local.POSTGRES_ENV} is not set" in startup_error_reader()
    for url in (
        f"postgres://me:{PASSWORD}@{closed_address}/db",
        f"postgresql+psycopg2://me:{PASSWORD}/@{closed_address}/db",
        f"postgresql+psycopg2://me:{PASSWORD}%zz@{closed_address}/db",
    ):
        monkeypatch.setenv(local.POSTGRES_ENV, url)
        assert "must have the form postgresql+psycopg2://" in startup_error_reader()
    monkeypatch.setenv(local.POSTGRES_ENV, f"postgresql+psycopg2://me:{PASSWORD}@{closed_address}/db")
    assert "Connection refused. No answer is lost. Start Postgres" in startup_error_reader()


def test_broker_errors_omit_the_password(isolated_project, startup_error_reader, closed_address, monkeypatch):
    for url in (f"amqp://:{PASSWORD}@{closed_address}/0", f"redis://:{PASSWORD}#@{closed_address}/0"):
        monkeypatch.setenv(local.BROKER_ENV, url)
        assert "must have the form redis://" in startup_error_reader()
    monkeypatch.setenv(local.BROKER_ENV, f"redis://:{PASSWORD}@{closed_address}/0")
    assert "Connection refused. Start Redis, or correct the URL." in startup_error_reader()
    monkeypatch.setenv("CELERY_BROKER_URL", f"redis://:{PASSWORD}@{closed_address}/1")
    assert "Unset CELERY_BROKER_URL" in startup_error_reader()


def test_url_in_broker_env_setting_is_rejected(project):
    write_settings(project, {"broker_env": f"redis://:{PASSWORD}@host/0"})
    error = project.cli("status", code=2).err
    assert ("celery.broker_env" in error, PASSWORD in error) == (True, False)
