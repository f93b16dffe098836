"""The cases in a user's file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.names import compute_digest
from eval_pipeline.test_sets.cases import MAX_CASE_BYTES, MAX_CASES, Case, count_case_bytes
from eval_pipeline.test_sets.columns import map_columns, normalize_deepeval_names
from eval_pipeline.test_sets.formats.json_values import InvalidValueError, to_python_value
from eval_pipeline.test_sets.formats.rows import open_table
from eval_pipeline.test_sets.formats.table import (
    NoticeCallback,
    SourceFile,
    SourceTable,
    normalize_name,
    quote_value,
)
from eval_pipeline.test_sets.references import assign_references, derive_reference
from eval_pipeline.test_sets.row_cases import REFERENCE_HINT, CaseBuilder

__all__ = ["ReadOptions", "derive_reference", "read_cases"]

_encode_msgpack = msgspec.msgpack.Encoder().encode


@dataclass(frozen=True)
class ReadOptions:
    # The column of references, where it is not `reference` or `id`.
    reference: str | None = None
    # Check to column; the check `*` is the bare label.
    expected: Mapping[str, str] = field(default_factory=dict)
    # The names for a file without a header.
    columns: Sequence[str] | None = None
    encoding: str = "utf-8"


_DEFAULT_OPTIONS = ReadOptions()


def read_cases(
    path: Path, options: ReadOptions = _DEFAULT_OPTIONS, notice: NoticeCallback = lambda _: None
) -> Iterator[Case]:
    """Yield the cases in file order. `InputError` can follow any of them, so commit only at the end."""
    mentioned = frozenset(
        normalize_name(name) for name in (options.reference, *options.expected.values()) if name
    )
    source = SourceFile(path, options.encoding, notice, options.columns, mentioned)
    with open_table(source) as raw_table:
        if not raw_table.names:
            raise source.build_error("the file has no cases. Add at least one.")
        table = replace(raw_table, names=normalize_deepeval_names(raw_table.names, source))
        mapping = map_columns(table, options.reference, options.expected, source)
        cases = _iter_valid_cases(table, CaseBuilder(table, mapping), mapping.reference, source)
        yield from cases if mapping.reference else assign_references(cases)


def _iter_valid_cases(
    table: SourceTable, builder: CaseBuilder, reference_column: str | None, source: SourceFile
) -> Iterator[Case]:
    first_rows: dict[str, int] = {}
    case_count, has_sanitized, unit = 0, False, table.unit
    for case_count, (row_number, cells) in enumerate(table.rows, 1):
        if case_count > MAX_CASES:
            raise source.build_count_error()
        try:
            case = builder.build_case(cells)
            # Encoding is the fastest way both to bound the size and to detect lone surrogates.
            packed_size = len(_encode_msgpack(case))
        except InvalidValueError as error:
            raise source.build_error(str(error), f"{unit} {row_number}") from None
        except UnicodeEncodeError:
            if not has_sanitized:
                source.report_notice(
                    f"replaced half a character (a lone surrogate), first in {unit} {row_number}."
                )
            case, has_sanitized = _sanitize_case(case), True
            packed_size = len(_encode_msgpack(case))
        if packed_size > MAX_CASE_BYTES and count_case_bytes(case) > MAX_CASE_BYTES:
            raise source.build_size_error(f"{unit} {row_number}")
        if reference_column:
            if not (reference := case.reference):
                raise source.build_error(
                    f"the reference (column {reference_column!r}) is empty. Fill it in or delete the {unit}. "
                    + REFERENCE_HINT,
                    f"{unit} {row_number}",
                )
            key = reference if len(reference) < 100 else compute_digest(reference)
            if key in first_rows:
                raise source.build_error(
                    f"the reference {quote_value(reference)} is in both {unit} {first_rows[key]} and {unit} "
                    f"{row_number}. Make each one unique. {REFERENCE_HINT}"
                )
            first_rows[key] = row_number
        yield case
    if builder.extracted_reply_count:
        source.report_notice(
            "read the assistant's reply that ends a chat in messages as the label. "
            "If it is an input, add a column named expected."
        )
    if not case_count:
        raise source.build_error("the file has column names but no cases. Add at least one.")


def _sanitize_case(case: Case) -> Case:
    parts: dict[str, Any] = to_python_value(msgspec.structs.asdict(case))
    return Case(**parts)
