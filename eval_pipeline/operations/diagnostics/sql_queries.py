"""SQL over the documented views."""

from collections.abc import Iterator
from contextlib import contextmanager

from eval_pipeline.analysis.queries.sql_sandbox import run_query
from eval_pipeline.analysis.queries.views import build_views
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.runs import records
from eval_pipeline.store.test_sets import revisions


@contextmanager
def execute_query(workspace: Workspace, sql: str) -> Iterator[DatabaseSession]:
    """Yield a database session whose table `answer` holds the result of `sql`."""
    store = workspace.store
    contexts = [workspace.get_run_context(run) for run in records.read_all_runs(store)]
    sets = [workspace.get_revision(name) for name in revisions.list_set_names(store)]
    with (
        store.open_database() as db,
        run_query(store, db, build_views(store, contexts, sets), sql) as result_db,
    ):
        yield result_db
