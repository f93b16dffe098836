"""Rows and cases as CSV, JSON Lines or Parquet."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO, Literal

import msgspec

from eval_pipeline.test_sets import third_party_columns
from eval_pipeline.test_sets.cases import ANY_CHECK, Case
from eval_pipeline.test_sets.formats.cells import escape_formula, format_context_cell, format_tags_cell
from eval_pipeline.test_sets.formats.decoding import replace_lone_surrogates
from eval_pipeline.test_sets.formats.json_values import to_python_value
from eval_pipeline.test_sets.formats.parquet_files import write_parquet

ExportFormat = Literal["csv", "jsonl", "parquet"]

# Other separators too: a spreadsheet that splits at semicolons could otherwise find a formula mid-cell.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^ ')
_CSV_BATCH_ROWS = 256
_encode_value = msgspec.json.Encoder(decimal_format="number").encode


@dataclass(frozen=True)
class SetSchema:
    """The columns that a set uses."""

    fields: Sequence[str]
    checks: Sequence[str]
    context: bool = False
    group: bool = False
    cluster: bool = False
    tags: bool = False
    unconfirmed: bool = False


def write_rows(
    columns: Mapping[str, str], rows: Iterable[Sequence[Any]], format: ExportFormat, output: BinaryIO
) -> None:
    """Write `rows` to `output`, with NaN as missing.

    `columns` maps each name to VARCHAR, BIGINT, DOUBLE, BOOLEAN or JSON.
    """
    if format == "jsonl":
        output.writelines(_encode_json_line(dict(zip(columns, row, strict=True))) for row in rows)
        return
    flat_rows = _flatten_rows(
        rows, [index for index, column_type in enumerate(columns.values()) if column_type == "JSON"]
    )
    if format == "csv":
        output.write(_encode_csv_lines([list(columns)]))
        while batch := list(islice(flat_rows, _CSV_BATCH_ROWS)):
            output.write(_encode_csv_lines(batch))
    else:
        keys = [str(index) for index in range(len(columns))]
        write_parquet(
            columns, (_encode_json(dict(zip(keys, row, strict=True))) + b"\n" for row in flat_rows), output
        )


def write_cases(cases: Iterable[Case], schema: SetSchema, format: ExportFormat, output: BinaryIO) -> None:
    """Write `cases` to `output` so that they round-trip, except for empty cells."""
    metadata_names = [
        name for name in ("context", "group", "cluster", "tags", "unconfirmed") if getattr(schema, name)
    ]
    if format == "jsonl":
        output.writelines(
            _encode_json_line(_build_case_object(case, schema, metadata_names)) for case in cases
        )
        return
    fields, checks = list(schema.fields), list(schema.checks)
    # Without an `expected` column, a field such as `target` would be read back as a third-party label.
    if not checks and (
        third_party_columns.find_answer_columns(fields, labelled=False)
        or third_party_columns.find_output_columns(fields)
    ):
        checks = [ANY_CHECK]
    labels = ["expected" if check == ANY_CHECK else f"expected.{check}" for check in checks]
    columns = dict.fromkeys(["reference", *fields, *labels, *metadata_names], "VARCHAR")
    write_rows(
        columns, (_build_case_row(case, fields, checks, metadata_names) for case in cases), format, output
    )


def _build_case_object(case: Case, schema: SetSchema, metadata_names: list[str]) -> dict[str, Any]:
    # Empty values are written too, so that importing the line can empty them again.
    line: dict[str, Any] = {"reference": case.reference}
    for name in schema.fields:
        line[name] = case.fields.get(name, "")
    line["expected"] = case.labels[ANY_CHECK] if case.labels.keys() == {ANY_CHECK} else case.labels
    for name in metadata_names:
        line[name] = getattr(case, name)
    return line


def _build_case_row(
    case: Case, fields: Sequence[str], checks: list[str], metadata_names: list[str]
) -> list[str | None]:
    row = [case.reference, *map(case.fields.get, fields), *map(case.labels.get, checks)]
    for name in metadata_names:
        value = getattr(case, name)
        if value and name == "context":
            value = format_context_cell(value)
        elif isinstance(value, list):
            value = format_tags_cell(value)
        row.append(value or None)
    return row


def _flatten_rows(rows: Iterable[Sequence[Any]], json_indexes: list[int]) -> Iterator[Sequence[Any]]:
    for row in rows:
        for index in json_indexes:
            if row[index] is not None:
                row = list(row)
                row[index] = _encode_json_line(row[index])[:-1].decode()
        yield row


def _encode_json(value: Any) -> bytes:
    try:
        return _encode_value(value)
    except UnicodeEncodeError:
        return _encode_value(to_python_value(json.loads(json.dumps(value))))


def _encode_json_line(value: Any) -> bytes:
    line = msgspec.json.format(_encode_json(value), indent=0)
    if not line.isascii():
        # Python's splitlines and some editors break lines at these.
        for separator in "\x85\u2028\u2029":
            line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line + b"\n"


def _encode_csv_lines(rows: Sequence[Sequence[Any]]) -> bytes:
    # Most of a column's values repeat, so each distinct value is formatted once.
    cells = [
        map({value: _format_csv_cell(value) for value in set(column)}.__getitem__, column)
        for column in zip(*rows, strict=True)
    ]
    text = "\n".join([line or '""' for line in map(",".join, zip(*cells, strict=True))]) + "\n"
    try:
        return text.encode()
    except UnicodeEncodeError:
        return replace_lone_surrogates(text).encode()


def _format_csv_cell(value: Any) -> str:
    if isinstance(value, str):
        text = escape_formula(value)
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return ""
    return str(value).lower() if isinstance(value, bool) else str(value + 0)  # -0.0 is 0.0.
