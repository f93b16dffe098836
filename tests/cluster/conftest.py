import contextlib
import os
import secrets
from pathlib import Path

import pytest

from tests.cluster import local
from tests.cluster.support import query_postgres, write_settings
from tests.project import ProjectFixture


@pytest.fixture
def cluster_directory():
    if not (directory := os.environ.get("EVALPIPE_LOCAL_CLUSTER")):
        pytest.skip("needs Postgres, Redis and workers: uv run .ci/cluster pytest -n0 tests/cluster")
    return Path(directory)


@pytest.fixture
def shared_project(cluster_directory, tmp_path, monkeypatch):
    """Yield a new project that uses the store and the two long-lived workers of .ci/cluster."""
    monkeypatch.setenv("EVALPIPE_SETTINGS", str(tmp_path / "evalpipe.yaml"))
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.chdir(tmp_path)
    project = ProjectFixture(tmp_path)
    project.home = cluster_directory / ".evalpipe"
    write_settings(project)
    yield project
    project.close()


@pytest.fixture
def exit_stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def database_factory(cluster_directory):
    server = os.environ[local.POSTGRES_ENV]

    def create_database():
        name = f"test_{secrets.token_hex(4)}"
        query_postgres(f"CREATE DATABASE {name}", server)
        return f"{server.rpartition('/')[0]}/{name}"

    return create_database


@pytest.fixture
def isolated_project(database_factory, new_project, exit_stack, monkeypatch):
    """Return a project with a dedicated store, database and broker. `start` starts its workers."""
    new_project.redis = exit_stack.enter_context(contextlib.ExitStack())
    monkeypatch.setenv(local.POSTGRES_ENV, database_factory())
    monkeypatch.setenv(local.BROKER_ENV, local.start_on_free_port(new_project.redis, local.run_redis))
    new_project.start = lambda count, **environment: exit_stack.enter_context(
        local.run_workers(count, new_project.directory, os.environ | environment)
    )
    write_settings(new_project)
    return new_project
