"""The views that `sql` offers. Each is a union of parts, and no part holds a held-out case."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from eval_pipeline.analysis.queries.run_rows import (
    CASE_ID_SQL,
    EVALUATION_COLUMNS,
    build_evaluation_rows,
    build_result_columns,
    build_visible_results_sql,
)
from eval_pipeline.analysis.runs.summary import summarise_run
from eval_pipeline.store.database import DatabaseSession, scan_json_lines
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import Revision, build_labelled_sql


class ViewPartition(NamedTuple):
    # The value of the view's first column.
    key: str
    # Builds a query for the requested columns.
    select: Callable[[DatabaseSession, Collection[str]], str]


class SqlView(NamedTuple):
    key: str
    # After the key: name to DuckDB type.
    columns: dict[str, str]
    parts: list[ViewPartition]


def _build_column_types(**names: str) -> dict[str, str]:
    return {name: sql_type for sql_type, column_names in names.items() for name in column_names.split()}


_TAG_COLUMNS = {"tags": "VARCHAR[]"}
_COMMON_CASE_COLUMNS = (
    _build_column_types(VARCHAR="case_id reference group_name cluster", JSON="fields context") | _TAG_COLUMNS
)
_RESULT_COLUMNS = _build_column_types(
    VARCHAR="case_id reference check_id label output outcome", BOOLEAN="is_right"
)
_RESULT_COLUMNS |= (
    _build_column_types(DOUBLE="score probability", VARCHAR="reasoning error", BIGINT="repeat")
    | _COMMON_CASE_COLUMNS
)
_RESULT_COLUMNS |= _build_column_types(
    JSON="probabilities", VARCHAR="judge_request judge_reply", DOUBLE="judge_cost_usd"
)
_ANSWER_COLUMNS = _build_column_types(
    VARCHAR="case_id reference reply error model", DOUBLE="latency_ms cost_usd"
)
_ANSWER_COLUMNS |= (
    _build_column_types(BIGINT="repeat status attempts tokens_in tokens_cached tokens_out tokens_reasoning")
    | _COMMON_CASE_COLUMNS
)
_ANSWER_COLUMNS |= _build_column_types(VARCHAR="request raw reused_from", TIMESTAMP="started")
_ANSWER_COLUMNS |= _build_column_types(JSON="retrieved_context tool_calls conversation extra")
_CASE_COLUMNS = {
    "revision": "BIGINT",
    **_COMMON_CASE_COLUMNS,
    "labels": "MAP(VARCHAR, VARCHAR)",
    "unconfirmed": "VARCHAR[]",
}
_RUN_COLUMNS = _build_column_types(
    VARCHAR="status plan test_set model", BIGINT="version revision labels_revision", BOOLEAN="live"
)
_RUN_COLUMNS |= _build_column_types(
    BIGINT="cases held_out repeats answered failed not_run", TIMESTAMP="created"
)
_RUN_COLUMNS |= _build_column_types(
    DOUBLE="pass_rate every_check_rate mean_ms p50_ms p95_ms p99_ms target_usd judge_usd"
)
# SQL reserves the words check, right, group and set.
_CHECK_COLUMNS = {
    {"check": "check_id", "right": "right_cases"}.get(name, name): sql_type
    for name, sql_type in EVALUATION_COLUMNS.items()
}
_EXPORT_COLUMN_NAMES = {"check_id": "check", "is_right": "right", "group_name": "group"}
_SUMMARY_ATTRIBUTE_PATHS = {
    "test_set": "set",
    "every_check_rate": "every_check.rate",
    **{f"{name}_ms": f"latency_ms.{name}" for name in ("mean", "p50", "p95", "p99")},
    **{f"{role}_usd": f"cost_usd.{role}" for role in ("target", "judge")},
}


def _build_select_sql(
    requested: Collection[str], types: dict[str, str], values: dict[str, str], source: str
) -> str:
    # JSON is copied as text, since checking it takes ten times its size.
    sql_types = {name: "VARCHAR" if types[name] == "JSON" else types[name] for name in requested}
    columns = [f'({values.get(name, name)})::{sql_type} AS "{name}"' for name, sql_type in sql_types.items()]
    return f"SELECT {', '.join(columns)} FROM {source}"


def _build_rows_sql(
    store: Store,
    run_context: RunContext,
    types: dict[str, str],
    db: DatabaseSession,
    requested: Collection[str],
) -> str:
    values = {name: column.sql for name, column in build_result_columns(run_context, full=True).items()}
    values |= {name: values[exported] for name, exported in _EXPORT_COLUMN_NAMES.items()}
    source = build_visible_results_sql(store, db, run_context)
    if types is _ANSWER_COLUMNS:
        values["error"], source = "call_error", f"{source} WHERE k = 0"
    return _build_select_sql(requested, types, values, source)


def _build_cases_view_sql(
    store: Store, revision: Revision, _db: DatabaseSession, requested: Collection[str]
) -> str:
    values = {"revision": str(revision.number), "case_id": CASE_ID_SQL, "group_name": '"group"'}
    return _build_select_sql(
        requested, _CASE_COLUMNS, values, f"{build_labelled_sql(store, revision)} c WHERE NOT held_out"
    )


def _build_statistics_sql(
    store: Store,
    run_context: RunContext,
    types: dict[str, str],
    db: DatabaseSession,
    requested: Collection[str],
) -> str:
    summary = summarise_run(store, run_context)
    rows: list[Sequence[Any]] = list(build_evaluation_rows(summary).rows)
    if types is _RUN_COLUMNS:
        rows = [[attrgetter(_SUMMARY_ATTRIBUTE_PATHS.get(name, name))(summary) for name in types]]
    spooled = db.spool_records(dict(zip(types, row, strict=True)) for row in rows)
    return _build_select_sql(requested, types, {}, scan_json_lines(spooled, types))


def build_views(store: Store, runs: Sequence[RunContext], sets: Sequence[Revision]) -> dict[str, SqlView]:
    def build_run_view(types: dict[str, str], select: Callable[..., str]) -> SqlView:
        return SqlView(
            "run",
            types,
            [
                ViewPartition(run_context.run.id, partial(select, store, run_context, types))
                for run_context in runs
            ],
        )

    return {
        "runs": build_run_view(_RUN_COLUMNS, _build_statistics_sql),
        "checks": build_run_view(_CHECK_COLUMNS, _build_statistics_sql),
        "results": build_run_view(_RESULT_COLUMNS, _build_rows_sql),
        "answers": build_run_view(_ANSWER_COLUMNS, _build_rows_sql),
        "cases": SqlView(
            "test_set",
            _CASE_COLUMNS,
            [ViewPartition(newest.set, partial(_build_cases_view_sql, store, newest)) for newest in sets],
        ),
    }
