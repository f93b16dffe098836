"""The store and settings, as a Dagster resource."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self

import dagster as dg
from dagster_duckdb import DuckDBResource
from pydantic import Field, PrivateAttr

from eval_pipeline.errors import EvalpipeError
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.settings import get_settings_path, read_settings
from eval_pipeline.store.database import build_connection_config
from eval_pipeline.store.home import Store, get_default_home, translate_storage_errors
from eval_pipeline.store.job_liveness import hold_job_lock

RESOURCE_KEY = "evalpipe"
# Batch numbers pass between steps through this, whatever IO manager a team's own assets use.
IO_MANAGER_KEY = "evalpipe_io"
# The tag of a job that is one step in one process, so that its death can be noticed.
SINGLE_PROCESS_TAGS = {"evalpipe/one_process": "true"}


class WorkspaceResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The store's frozen files, queried through an in-memory DuckDB."""

    duckdb: DuckDBResource
    home: str = Field(
        default="", description="The store's folder. Empty means EVALPIPE_HOME, or ./.evalpipe."
    )
    settings: str = Field(
        default="", description="The settings file. Empty means EVALPIPE_SETTINGS, or ./evalpipe.yaml."
    )
    # The steps in one process share a connection, which takes longer to open than a small step does.
    _store: Store | None = PrivateAttr(default=None)
    _exit_stack: ExitStack = PrivateAttr(default_factory=ExitStack)

    @property
    def _home(self) -> Path:
        return Path(self.home) if self.home else get_default_home()

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        self._store, self._exit_stack = None, ExitStack()
        with self._exit_stack:
            if context.run and SINGLE_PROCESS_TAGS.items() <= context.run.tags.items():
                self._exit_stack.enter_context(hold_job_lock(Store(self._home), context.run.run_id))
            yield self

    @contextmanager
    def open_workspace(self, notify: Callable[[str], None]) -> Iterator[Workspace]:
        """Open the workspace. An `EvalpipeError` fails the step without retries, which would not help."""
        settings_path = Path(self.settings) if self.settings else get_settings_path()
        try:
            with translate_storage_errors():
                if self._store is None:
                    connection = self._exit_stack.enter_context(self.duckdb.get_connection())
                    self._store = self._exit_stack.enter_context(closing(Store(self._home, connection)))
                yield Workspace(self._store, read_settings(settings_path), settings_path, notify)
        except EvalpipeError as error:
            raise dg.Failure(str(error), allow_retries=False) from None


def build_default_resources() -> dict[str, object]:
    duckdb = DuckDBResource(database=":memory:", connection_config=build_connection_config())
    return {RESOURCE_KEY: WorkspaceResource(duckdb=duckdb), IO_MANAGER_KEY: dg.FilesystemIOManager()}
