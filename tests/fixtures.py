import pytest

from tests.jobs.daemon import DagsterDevServer
from tests.jobs.dagster_view import DagsterView
from tests.mock_server import MockServer
from tests.project import build_tickets


@pytest.fixture
def live(project, model):
    """Return a project with 45 tickets (too few for a holdout) and `good` live as version 1."""
    project.cli("set", "import", "tickets", project.write("tickets.csv", build_tickets(45)))
    project.cli("publish", project.plan(model, "good"), "--first")
    return project


@pytest.fixture
def view(project):
    dagster_view = DagsterView(project)
    yield dagster_view
    dagster_view.instance.dispose()


@pytest.fixture
def webhook(monkeypatch):
    """Yield a mock webhook. `settings` configures it; `sent(kind)` returns that kind's event texts."""
    server = MockServer()
    monkeypatch.setenv("ALERTS_URL", f"{server.url}/secret-path")
    server.settings = {"webhook": {"url_env": "ALERTS_URL"}}
    server.sent = lambda kind: [
        call.body["text"] for call in server.calls if call.body["event"]["kind"] == kind
    ]
    yield server
    server.close()


@pytest.fixture
def start_daemon(project):
    daemons = []

    def start_server():
        daemons.append(DagsterDevServer(project))
        return daemons[-1]

    yield start_server
    for daemon in daemons:
        daemon.close()
