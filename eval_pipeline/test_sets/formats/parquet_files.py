"""Parquet in and out, through DuckDB."""

import glob
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from eval_pipeline.test_sets.cases import MAX_CASE_BYTES, MAX_CASES
from eval_pipeline.test_sets.formats.json_values import DECODER, MAX_DEPTH_MESSAGE, InvalidValueError
from eval_pipeline.test_sets.formats.table import NumberedRow, SourceFile, SourceTable, check_column_names

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_ROW_GROUP_BYTES = 16_000_000


def read_parquet(source: SourceFile) -> SourceTable:
    import duckdb

    file = _quote_literal(glob.escape(str(source.path.resolve())))
    scan = f"read_parquet({file}, hive_partitioning = false)"
    try:
        with _connect_duckdb() as connection:
            if connection.execute(f"SELECT count(*) FROM {scan}").fetchall()[0][0] > MAX_CASES:
                raise source.build_count_error()
            types = [row[1] for row in connection.execute(f"DESCRIBE FROM {scan}").fetchall()]
            schema = connection.execute(f"SELECT name, num_children FROM parquet_schema({file})").fetchall()
    except duckdb.Error as error:
        raise source.build_error(_describe_read_error(error)) from None
    columns = [
        (position, name, column_type)
        for position, (name, column_type) in enumerate(
            zip(_iter_top_level_names(schema), types, strict=True), 1
        )
        if not name.startswith("__index_level_")  # pandas' row numbers
    ]
    names = check_column_names(source, (name for _, name, _ in columns))
    selected = ", ".join(
        _build_text_cast_sql(f"#{position}", column_type) for position, _, column_type in columns
    )
    nested_indexes = [index for index, (_, _, column_type) in enumerate(columns) if _is_nested(column_type)]
    return SourceTable(
        names, _iter_rows(source, f"SELECT {selected} FROM {scan}", nested_indexes), typed=True
    )


def write_parquet(columns: Mapping[str, str], lines: Iterable[bytes], output: BinaryIO) -> None:
    """Write `lines`, JSON objects keyed by column index, to `output`. DuckDB reads and writes only files."""
    with tempfile.TemporaryDirectory(prefix="evalpipe-") as directory:
        jsonl_path, parquet_path = Path(directory, "rows.jsonl"), Path(directory, "rows.parquet")
        row_count = max_line_bytes = 0
        with jsonl_path.open("wb") as file:
            for line in lines:
                file.write(line)
                row_count, max_line_bytes = row_count + 1, max(max_line_bytes, len(line))
        group_rows = min(max(_ROW_GROUP_BYTES * row_count // (jsonl_path.stat().st_size + 1), 2048), 122_880)
        column_types = (
            "VARCHAR" if column_type == "JSON" else column_type for column_type in columns.values()
        )
        types = ", ".join(
            f"'{index}': {_quote_literal(column_type)}" for index, column_type in enumerate(column_types)
        )
        names = ", ".join(f'"{index}" AS {_quote_identifier(name)}' for index, name in enumerate(columns))
        with _connect_duckdb() as connection:
            connection.execute(
                f"COPY (SELECT {names} FROM read_json({_quote_literal(glob.escape(str(jsonl_path)))}, "
                f"format = 'newline_delimited', columns = {{{types}}}, hive_partitioning = false, "
                f"maximum_object_size = {max(max_line_bytes + 1, 1 << 24)})) "
                f"TO {_quote_literal(str(parquet_path))} "
                f"(FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {group_rows})"
            )
        with parquet_path.open("rb") as result:
            shutil.copyfileobj(result, output)


def _connect_duckdb() -> DuckDBPyConnection:
    import duckdb

    connection = duckdb.connect(
        config={
            "threads": 1,
            "memory_limit": "2GB",
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,
        }
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def _iter_rows(source: SourceFile, query: str, nested_indexes: list[int]) -> Iterator[NumberedRow]:
    import duckdb

    row_number = 0
    try:
        with _connect_duckdb() as connection:
            # Timestamps would otherwise be formatted in the local time zone.
            connection.execute("SET TimeZone = 'UTC'").execute(query)
            while batch := connection.fetchmany(64):
                for values in batch:
                    row_number += 1
                    cells = list(values)
                    for index in nested_indexes:
                        cells[index] = cells[index] and DECODER.decode(cells[index])
                    if any(cells):
                        yield row_number, cells
    except duckdb.Error as error:
        raise source.build_error(_describe_read_error(error)) from None
    except RecursionError:
        raise source.build_error(MAX_DEPTH_MESSAGE, f"row {row_number}") from None
    except (InvalidValueError, ValueError) as error:
        raise source.build_error(f"a JSON cell is not valid: {error}", f"row {row_number}") from None


def _iter_top_level_names(schema: list[tuple[Any, ...]]) -> Iterator[str]:
    """Yield the stored column names, since DuckDB silently renames those that differ only in case."""
    pending_children = 0
    for name, children in schema[1:]:
        if pending_children:
            pending_children -= 1
        else:
            yield name
        pending_children += children or 0


def _is_nested(column_type: str) -> bool:
    return column_type.endswith("]") or column_type.startswith(("STRUCT", "MAP", "JSON", "VARIANT"))


def _build_text_cast_sql(column: str, column_type: str) -> str:
    if _is_nested(column_type):
        return f"to_json({column})::VARCHAR"
    if column_type in ("FLOAT", "DOUBLE"):
        # pandas converts an integer column to floats if any value is missing.
        return rf"nullif(regexp_replace({column}::VARCHAR, '\.0$|^-?nan$', ''), '')"
    return f"decode({column})" if column_type == "BLOB" else f"{column}::VARCHAR"


def _describe_read_error(error: Exception) -> str:
    import duckdb

    if isinstance(error, duckdb.OutOfMemoryException):
        return (
            f"reading ran out of memory. Remove any case over the limit of {MAX_CASE_BYTES // 10**6} MB, "
            "or export it again with smaller row groups."
        )
    reason = str(error).partition("\n")[0][:200]
    return f"this cannot be read as Parquet ({reason}). Export it again, with text and numbers only."


def _quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
