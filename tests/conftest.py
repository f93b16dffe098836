import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.direct_launcher import replace_dagster_jobs
from tests.mock_server import MockServer
from tests.project import ProjectFixture, get_team, get_wrong_team, parse_ticket_number

pytest_plugins = ["tests.fixtures"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    directory = os.environ.get("EVALPIPE_PUBLIC_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("set EVALPIPE_PUBLIC_DATA to the folder of public data sets")
    return Path(directory).absolute()


@pytest.fixture(scope="session")
def empty_instance(tmp_path_factory):
    """Create Dagster's tables once per session, because that takes longer than most tests."""
    from eval_pipeline.jobs.in_process import open_instance
    from eval_pipeline.operations.workspace import open_workspace

    home = tmp_path_factory.mktemp("instance")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("DAGSTER_HOME", raising=False)
        with open_workspace(print, home, home / "evalpipe.yaml") as workspace, open_instance(workspace):
            return home


@pytest.fixture(autouse=True)
def direct_steps(request, monkeypatch):
    """Bypass Dagster in this process, unless the test is marked `dagster` or inspects its instance."""
    if not (
        request.node.get_closest_marker("dagster")
        or {"view", "cluster_directory"} & set(request.fixturenames)
    ):
        replace_dagster_jobs(monkeypatch)


@pytest.fixture
def new_project(tmp_path, monkeypatch):
    """Yield a project directory with no store."""
    for name in ("EVALPIPE_HOME", "EVALPIPE_SETTINGS", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)
    # Tables must wrap alike in every terminal that the tests are run from.
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.chdir(tmp_path)
    project = ProjectFixture(tmp_path)
    yield project
    project.close()


@pytest.fixture
def project(new_project, empty_instance):
    shutil.copytree(empty_instance, new_project.home)
    return new_project


@pytest.fixture
def model():
    """Yield a mock that routes tickets correctly, except every fifth one for the model `bad`."""

    def reply(call):
        ticket_number = parse_ticket_number(call.text)
        return {
            "team": get_wrong_team(ticket_number)
            if call.model == "bad" and ticket_number % 5 == 0
            else get_team(ticket_number)
        }

    server = MockServer()
    server.reply = reply
    yield server
    server.close()
