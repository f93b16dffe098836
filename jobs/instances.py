"""Opens the Dagster instance that the settings call for: on Postgres if batches go to Celery."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dagster as dg

from eval_pipeline.errors import EvalpipeError, InputError, StoreError, find_cause
from eval_pipeline.jobs import in_process
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.resources.celery_config import get_postgres_url, require_celery_extra
from eval_pipeline.store.dagster_home import ensure_dagster_home, ensure_postgres_home, has_local_history
from eval_pipeline.store.locks import lock_file

_CONNECT_TIMEOUT_SECONDS = 10


def _get_postgres_variable(workspace: Workspace) -> str | None:
    celery = workspace.settings.celery
    return celery.postgres_env if celery and not os.environ.get("DAGSTER_HOME") else None


def get_instance_home(workspace: Workspace) -> Path:
    variable = _get_postgres_variable(workspace)
    return (
        ensure_postgres_home(workspace.store, variable) if variable else ensure_dagster_home(workspace.store)
    )


@contextmanager
def open_instance(workspace: Workspace) -> Iterator[dg.DagsterInstance]:
    if workspace.settings.celery is None:
        with in_process.open_instance(workspace) as instance:
            yield instance
        return
    with translate_postgres_errors():
        if variable := _get_postgres_variable(workspace):
            import psycopg2

            # Dagster would retry, and print each failure.
            url = get_postgres_url(variable).replace("+psycopg2", "", 1)
            psycopg2.connect(url, connect_timeout=_CONNECT_TIMEOUT_SECONDS).close()
        home = get_instance_home(workspace)
        # The first process to open the instance creates the tables.
        with lock_file(workspace.store.prepare_lock_path("dagster")):
            instance = dg.DagsterInstance.from_config(str(home))
        with instance:
            yield instance


@contextmanager
def translate_postgres_errors() -> Iterator[None]:
    require_celery_extra()
    import psycopg2

    try:
        yield
    except EvalpipeError:
        raise
    except Exception as error:
        if (cause := find_cause(error, psycopg2.Error)) is None:
            raise
        raise StoreError(
            f"Dagster cannot use its records in Postgres: {str(cause).strip().splitlines()[0]}. "
            "No answer is lost. Start Postgres, or correct its URL, and try again."
        ) from None


@contextmanager
def open_all_instances(workspace: Workspace) -> Iterator[list[dg.DagsterInstance]]:
    """Open the configured instance and the store's local one, which has runs from before Postgres."""
    with ExitStack() as stack:
        instances = [stack.enter_context(open_instance(workspace))]
        if _get_postgres_variable(workspace) and has_local_history(workspace.store):
            instances.append(stack.enter_context(in_process.open_instance(workspace)))
        yield instances


def require_postgres(instance: dg.DagsterInstance) -> None:
    require_celery_extra()
    from dagster_postgres import PostgresEventLogStorage

    if not isinstance(instance.event_log_storage, PostgresEventLogStorage):
        raise InputError(
            f"Workers need Postgres as Dagster's storage, and the instance in {instance.root_directory} has "
            "another. Set celery.postgres_env and start `evalpipe serve` again; or, with DAGSTER_HOME, give "
            "its dagster.yaml Postgres storage."
        )
