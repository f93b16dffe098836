"""Reads the rows of a file in any format, before its columns are mapped to roles."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eval_pipeline.test_sets.formats.delimited import read_delimited, read_text
from eval_pipeline.test_sets.formats.json_files import read_json
from eval_pipeline.test_sets.formats.json_values import (
    InvalidValueError,
    NumberLiteral,
    to_cell_text,
    to_python_value,
)
from eval_pipeline.test_sets.formats.parquet_files import read_parquet
from eval_pipeline.test_sets.formats.table import ABSENT, SourceFile, SourceTable
from eval_pipeline.test_sets.formats.workbooks import read_workbook

_READERS: dict[str, Callable[[SourceFile], SourceTable]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
    ".txt": read_text,
}


@contextmanager
def open_table(source: SourceFile) -> Iterator[SourceTable]:
    path = source.path
    try:
        if not path.is_file():
            problem = "this is not a regular file" if path.exists() else "there is no such file"
            raise source.build_error(f"{problem}. Check the path.")
        if (reader := _READERS.get(path.suffix.lower())) is None:
            raise source.build_error(
                f"the format is not known. Use a file that ends in {', '.join(_READERS)}."
            )
        if not path.stat().st_size:
            raise source.build_error("the file is empty. Export or save it again.")
        if source.columns is not None and reader in (read_json, read_parquet):
            raise source.build_error("this format names its own columns. Drop --columns.")
        yield reader(source)
    except OSError as error:
        raise source.build_error(f"reading failed: {error}. Check permissions and free space.") from None


def read_rows(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each row's number and its cells by normalized column name.

    A numeric cell is its source text, in every format. JSON null, booleans, lists and objects become
    Python values, with native numbers inside them.
    """
    source = SourceFile(path, encoding, notify=lambda _: None, specified_columns=frozenset({"output"}))
    with open_table(source) as table:
        for row_number, cells in table.rows:
            try:
                row = {
                    name: (to_cell_text(cell) or None)
                    if isinstance(cell, NumberLiteral)
                    else to_python_value(cell)
                    for name, cell in zip(table.names, cells, strict=True)
                    if cell is not ABSENT
                }
            except InvalidValueError as error:
                raise source.build_error(str(error), f"{table.unit} {row_number}") from None
            yield row_number, row
