"""In-memory DuckDB over the store's immutable files, and SQL builders."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from eval_pipeline.store.files import verify_checksum

# The longest row that a query can read from JSON Lines.
MAX_ROW_BYTES = 64_000_000
_ROW_GROUP_BYTES = 16_000_000


def build_connection_config() -> dict[str, Any]:
    return {
        "memory_limit": "800MB",
        # Every file is local, and each I/O thread reserves a stack in each instance.
        "async_threads": 1,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "preserve_insertion_order": False,
    }


def quote_literal(text: object) -> str:
    """Return `text` as an SQL literal. All user text enters a query through this function."""
    quoted = "'" + str(text).replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in quoted else quoted


def quote_list(texts: Iterable[object]) -> str:
    return "[" + ", ".join(map(quote_literal, texts)) + "]::VARCHAR[]"


def _quote_paths(paths: Iterable[Path]) -> str:
    # DuckDB reads a path as a pattern.
    escaped = (
        "".join(f"[{character}]" if character in "[*?" else character for character in str(path))
        for path in paths
    )
    return "[" + ", ".join(map(quote_literal, escaped)) + "]"


def scan_parquet(*paths: Path) -> str:
    for path in paths:
        verify_checksum(path)
    return scan_unverified_parquet(*paths)


def scan_unverified_parquet(*paths: Path) -> str:
    return f"(FROM read_parquet({_quote_paths(paths)}, hive_partitioning = false))"


def scan_json_lines(path: Path, columns: Mapping[str, str]) -> str:
    if not path.stat().st_size:
        return build_empty_sql(columns)
    types = ", ".join(
        f"{quote_literal(name)}: {quote_literal(sql_type)}" for name, sql_type in columns.items()
    )
    return (
        f"(FROM read_json({_quote_paths([path])}, format = 'newline_delimited', columns = {{{types}}}, "
        f"hive_partitioning = false, maximum_object_size = {min(path.stat().st_size, MAX_ROW_BYTES) + 1024}))"
    )


def build_empty_sql(columns: Mapping[str, str]) -> str:
    return (
        "(SELECT "
        + ", ".join(f'NULL::{sql_type} AS "{name}"' for name, sql_type in columns.items())
        + " LIMIT 0)"
    )


def compute_row_group_size(total_bytes: int, row_count: int) -> int:
    """Return the rows per group. A group must fit in memory, so long rows need small groups."""
    return max(2048, min(32_768, _ROW_GROUP_BYTES * row_count // max(total_bytes, 1)))


class DatabaseSession:
    """One thread's queries, with a temporary directory that is deleted on close."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self._temp_directory: tempfile.TemporaryDirectory[str] | None = None
        self._numbers = itertools.count()

    def close(self) -> None:
        self.connection.close()
        if self._temp_directory:
            self._temp_directory.cleanup()

    def make_temp_path(self, suffix: str = "") -> Path:
        self._temp_directory = self._temp_directory or tempfile.TemporaryDirectory(prefix="evalpipe-")
        return Path(self._temp_directory.name) / f"{next(self._numbers)}{suffix}"

    def fetch_rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def fetch_row(self, query: str) -> tuple[Any, ...]:
        return self.fetch_rows(query)[0]

    def stream_rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        # A cursor of its own, so that other queries can run between rows.
        with self.connection.cursor() as cursor:
            cursor.execute(query)
            while rows := cursor.fetchmany(256):
                yield from rows

    def spool_records(self, records: Iterable[object]) -> Path:
        """Write `records` to a temporary JSON Lines file, and return its path."""
        path, encoder = self.make_temp_path(".jsonl"), msgspec.json.Encoder()
        with path.open("wb") as file:
            file.writelines(encoder.encode(record) + b"\n" for record in records)
        return path

    def write_parquet(self, query: str, row_group_size: int = 32_768) -> Path:
        path = self.make_temp_path(".parquet")
        self.connection.execute(
            f"COPY ({query}) TO {quote_literal(path)} (FORMAT parquet, COMPRESSION zstd, "
            f"COMPRESSION_LEVEL 1, ROW_GROUP_SIZE {row_group_size}, PRESERVE_ORDER true)"
        )
        return path


def build_union_sql(relations: Sequence[str]) -> str:
    return "(" + " UNION ALL BY NAME ".join(f"SELECT * FROM {relation}" for relation in relations) + ")"
