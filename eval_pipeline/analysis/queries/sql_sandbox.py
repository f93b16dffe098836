"""Runs a user's query in a separate database that can read only copies of the visible rows."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb

from eval_pipeline.analysis.parallel import map_in_threads
from eval_pipeline.analysis.queries.run_rows import TypedRows, decode_json_columns
from eval_pipeline.analysis.queries.views import SqlView, ViewPartition
from eval_pipeline.errors import InputError
from eval_pipeline.store.database import (
    DatabaseSession,
    build_connection_config,
    build_empty_sql,
    quote_list,
    quote_literal,
    scan_parquet,
)
from eval_pipeline.store.home import Store

# Copying everything would be slow, so at first only what the query's text names is copied. What was left out
# raises this if it is read, and the query is tried again with more.
_NOT_COPIED_MESSAGE = "evalpipe left this out of the copy"
_RAISE_SQL = f"error({quote_literal(_NOT_COPIED_MESSAGE)})"
# A row group is held in memory whole, and so is much more if the rows' order has to be kept.
_PARQUET_OPTIONS = "FORMAT parquet, ROW_GROUP_SIZE_BYTES '16MB', PRESERVE_ORDER false"
_EXPORT_TYPE_PATTERNS = {
    "BIGINT": r"U?(TINY|SMALL)INT|U?INTEGER|BIGINT|HUGEINT",
    "DOUBLE": r"FLOAT|DOUBLE|DECIMAL\(.*\)",
    "BOOLEAN": "BOOLEAN",
    "JSON": r"JSON|(STRUCT|MAP|TUPLE).*|.*\]",
    "VARCHAR": ".*",
}


class _ViewSubset(NamedTuple):
    """What is copied of one view."""

    parts: Collection[str]
    columns: Collection[str]


def _iter_copy_attempts(query: str, views: Mapping[str, SqlView]) -> Iterator[dict[str, _ViewSubset]]:
    """Yield the view subsets to copy, from the smallest that may suffice to everything."""
    words, selects_all = set(re.findall(r"\w+", query.lower())), "*" in query.replace("(*)", "")
    for level in range(4):
        copies = {}
        for name, view in views.items():
            keys = [part.key for part in view.parts]
            parts = [key for key in keys if level > 1 or quote_literal(key) in query] or keys
            columns = [column for column in view.columns if level or selects_all or column in words]
            copies[name] = _ViewSubset(
                parts if level > 2 or name in words else [], columns or [*view.columns][:1]
            )
        yield copies


def _copy_parts(store: Store, db: DatabaseSession, view: SqlView, copy: _ViewSubset) -> dict[str, Path]:
    parts = [part for part in view.parts if part.key in copy.parts]
    paths = {part.key: db.make_temp_path(".parquet") for part in parts}

    def write_partition(part: ViewPartition) -> None:
        with store.open_database() as thread_db:
            try:
                thread_db.fetch_rows(
                    f"COPY ({part.select(thread_db, copy.columns)}) TO "
                    f"{quote_literal(paths[part.key])} ({_PARQUET_OPTIONS})"
                )
            except duckdb.OutOfMemoryException:
                raise InputError(
                    "The query reads too much text at once. Name the columns that it needs."
                ) from None

    map_in_threads(write_partition, parts)
    return paths


def _create_sandbox(
    store: Store, db: DatabaseSession, views: Mapping[str, SqlView], copies: Mapping[str, _ViewSubset]
) -> DatabaseSession:
    paths: list[Path] = []
    statements = []
    for name, view in views.items():
        written = _copy_parts(store, db, view, copies[name])
        paths += written.values()
        selects = [f"FROM {build_empty_sql({view.key: 'VARCHAR'} | view.columns)}"]
        for part in view.parts:
            copied: Collection[str] = ()
            source = f"range(1) WHERE {_RAISE_SQL}::BOOLEAN"
            if part.key in written:
                copied, source = copies[name].columns, scan_parquet(written[part.key])
            columns = (
                (f'"{c}"' if c in copied else _RAISE_SQL) + f"::{sql_type}"
                for c, sql_type in view.columns.items()
            )
            selects.append(
                f"(SELECT {quote_literal(part.key)}, * FROM (SELECT {', '.join(columns)} FROM {source}))"
            )
        statements.append(f"CREATE VIEW {name} AS {_build_balanced_union_sql(selects)}")
    # Allow single files: the temporary directory may also hold a running run's held-out rows.
    statements += [f"SET allowed_paths = {quote_list(paths)}", "SET python_enable_replacements = false"]
    statements += ["SET enable_external_access = false", "SET lock_configuration = true"]
    config = build_connection_config()
    config.update(preserve_insertion_order=True, temp_directory=str(db.make_temp_path()))
    sandbox = DatabaseSession(duckdb.connect(config=config))
    sandbox.connection.execute(";".join(statements))
    return sandbox


def _build_balanced_union_sql(selects: list[str]) -> str:
    """Return a balanced UNION ALL, since a chain of a thousand runs exceeds DuckDB's parser depth."""
    half = len(selects) // 2
    return (
        f"({_build_balanced_union_sql(selects[:half])} UNION ALL {_build_balanced_union_sql(selects[half:])})"
        if half
        else f"({selects[0]})"
    )


def _build_query_error(error: duckdb.Error, views: Mapping[str, SqlView]) -> InputError:
    message = "A query cannot read files." if isinstance(error, duckdb.PermissionException) else str(error)
    return InputError(
        f"{message}\nThe views are {', '.join(views)}; `DESCRIBE results` lists a view's columns."
    )


@contextmanager
def run_query(
    store: Store, db: DatabaseSession, views: Mapping[str, SqlView], query: str
) -> Iterator[DatabaseSession]:
    """Yield a database in which the table `answer` holds the rows of `query`."""
    try:
        statement_types = [statement.type for statement in db.connection.extract_statements(query)]
    except duckdb.Error as error:
        raise _build_query_error(error, views) from None
    # DuckDB counts one PIVOT as several statements.
    pivots = statement_types == [duckdb.StatementType.MULTI] and re.match(
        r"\s*(pivot|select|from)\b", query, re.I
    )
    if statement_types != [duckdb.StatementType.SELECT] and not pivots:
        raise InputError("Give one query that only reads, such as `SELECT * FROM runs`.")
    attempts = list(_iter_copy_attempts(query, views))
    for index, copies in enumerate(attempts):
        if copies in attempts[:index]:
            continue
        with closing(_create_sandbox(store, db, views, copies)) as sandbox:
            try:
                sandbox.connection.sql(query).create("answer")
            except duckdb.Error as error:
                if _NOT_COPIED_MESSAGE in str(error) and copies != attempts[-1]:
                    continue
                raise _build_query_error(error, views) from None
            yield sandbox
            return


def read_query_result(sandbox: DatabaseSession) -> TypedRows:
    """Return the query's rows, cast to the export types."""
    columns, values = {}, []
    for index, (name, sql_type, *_) in enumerate(sandbox.fetch_rows("DESCRIBE answer"), 1):
        columns[name] = next(
            export_type
            for export_type, pattern in _EXPORT_TYPE_PATTERNS.items()
            if re.fullmatch(pattern, sql_type, re.S)
        )
        values.append(
            {"JSON": f"to_json(#{index})", "BIGINT": f"#{index}"}.get(
                columns[name], f"#{index}::{columns[name]}"
            )
        )
    return decode_json_columns(columns, sandbox.stream_rows(f"SELECT {', '.join(values)} FROM answer"))
