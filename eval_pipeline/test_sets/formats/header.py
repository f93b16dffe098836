"""Finds the header in rows of text, and validates the other rows against it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from eval_pipeline.test_sets.formats.table import (
    NumberedRow,
    SourceFile,
    SourceTable,
    check_column_names,
    normalize_name,
    quote_value,
)

# The last row that is searched for a header.
MAX_HEADER_ROW = 25
# Names that often head a column, but that could be values too.
COMMON_NAMES = frozenset(
    {"id", "text", "input", "question", "prompt", "query", "message", "context", "label", "answer", "target"}
)
_RESERVED_NAME = re.compile(r"reference|expected([-._ ][\w-]+)?|__expected\d*")
_UNIT_PATTERN = re.compile(r"(\(.{1,12}\)|\[[^\"]{1,12}\]|[$€£%])?")
_TOTAL_PATTERN = re.compile(r"((grand )?totals?|sum):?")
_DATA_PATTERN = re.compile(r"[-+]?[\d.,]+|(\S+\s+){4}.*|\S+\s.*[.?!]", re.DOTALL)


def has_reserved_name(cells: Iterable[str], source: SourceFile) -> bool:
    """Return whether `cells` has a value that is almost certainly a column name."""
    names = [normalize_name(cell) for cell in cells]
    return names[:1] == ["id"] or any(
        _RESERVED_NAME.fullmatch(name) or name in source.specified_columns for name in names
    )


def has_common_name(cells: Sequence[str], source: SourceFile) -> bool:
    return has_reserved_name(cells, source) or any(normalize_name(cell) in COMMON_NAMES for cell in cells)


def find_header(head: Sequence[NumberedRow], source: SourceFile) -> NumberedRow | None:
    """Return the first non-blank row of `head`, unless a later row is clearly a header below a title."""
    rows = [(row_number, cells) for row_number, cells in head if _count_nonblank(cells)]
    # pandas leaves the first name empty, so a lone name further right is no title.
    may_have_title = bool(rows) and _count_nonblank(rows[0][1]) == _count_nonblank(rows[0][1][:1])
    max_width, previous_number = 0, 0
    for row_number, cells in rows:
        nonblank_count, after_gap = _count_nonblank(cells), row_number > previous_number + 1
        if max_width and nonblank_count > 1:
            if has_reserved_name(cells, source) and (after_gap or nonblank_count > max_width):
                return row_number, cells
            looks_like_header = after_gap or (nonblank_count > max_width and has_common_name(cells, source))
            if may_have_title and nonblank_count >= max_width and looks_like_header:
                return row_number, cells
        if has_reserved_name(cells, source) or (
            not max_width and has_common_name(cells, source) and nonblank_count == len(cells)
        ):
            break
        max_width, previous_number = max(max_width, nonblank_count), row_number
    return rows[0] if rows else None


def parse_grid(grid: Iterator[NumberedRow], source: SourceFile) -> SourceTable:
    head = list(islice(grid, MAX_HEADER_ROW))
    while head and not any(_count_nonblank(cells) for _, cells in head):
        head = list(islice(grid, MAX_HEADER_ROW))
    if not (numbered_header := find_header(head, source)):
        return SourceTable([], iter(()))
    header_row, header = numbered_header
    if source.columns is not None:
        if [normalize_name(cell) for cell in header] != [normalize_name(name) for name in source.columns]:
            if has_common_name(header, source):
                source.report_notice(
                    f"read row {header_row} as a case, because of --columns, but it looks like a header."
                )
            header_row = 0
        header = list(source.columns)
        names = check_column_names(source, header, "--columns")
    else:
        if any(_count_nonblank(cells) for row_number, cells in head if row_number < header_row):
            source.report_notice(f"skipped a title above the header in row {header_row}.")
        _reject_data_as_header(numbered_header, head, source)
        names = check_column_names(source, (cell for cell in header if cell.strip()), f"row {header_row}")
    later_rows = chain((row for row in head if row[0] > header_row), grid)
    return SourceTable(names, _iter_data_rows(later_rows, header, header_row, source))


def _count_nonblank(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def _reject_data_as_header(header: NumberedRow, head: Sequence[NumberedRow], source: SourceFile) -> None:
    header_row, names = header
    if has_common_name(names, source):
        return
    later_rows = [cells for row_number, cells in head if row_number > header_row and len(cells) == len(names)]
    for index, name in enumerate(names):
        recurs = name.strip() and any(cells[index] == name and cells != names for cells in later_rows)
        if recurs or _DATA_PATTERN.fullmatch(name.strip()):
            raise source.build_error(
                f"{quote_value(name)} looks like a value, not a column's name. "
                "If the file has no header, name its "
                "columns in order, as in --columns text,expected. If this is a title, delete it; "
                "if it is the header, call one column text, reference or expected.",
                f"row {header_row}",
            )


def _iter_data_rows(
    rows: Iterable[NumberedRow], header: list[str], header_row: int, source: SourceFile
) -> Iterator[NumberedRow]:
    width = len(header)
    named_indexes = [index for index, name in enumerate(header) if name.strip()]
    unnamed_indexes = [index for index, name in enumerate(header) if not name.strip()]
    has_row_numbers = False
    last_row: NumberedRow | None = None
    for row_number, cells in rows:
        if not (cells and (cells[0].strip() or "".join(cells).strip())):
            continue
        if len(cells) != width:
            raise source.build_error(
                _describe_ragged_row(cells, width, header_row, source), f"row {row_number}"
            )
        if width > 1 and cells == header:
            raise source.build_error("the header is repeated. Delete this row.", f"row {row_number}")
        for index in unnamed_indexes:
            if index == 0 and cells[0].isdigit():
                if not has_row_numbers:
                    source.report_notice(
                        "left out the first column, which has no name and holds row numbers."
                    )
                has_row_numbers = True
            elif cells[index].strip():
                raise source.build_error(
                    f"column {index + 1} holds {quote_value(cells[index])} but has no name in the header "
                    f"(row {header_row}). Name or delete the column, "
                    "or delete any title above the real header.",
                    f"row {row_number}",
                )
        if last_row is None and all(_UNIT_PATTERN.fullmatch(cell.strip()) for cell in cells):
            source.report_notice(
                f"read row {row_number} as a case. If it holds the columns' units, delete it."
            )
        last_row = row_number, [cells[index] for index in named_indexes] if unnamed_indexes else cells
        yield last_row
    if (
        last_row
        and width > 1
        and any(_TOTAL_PATTERN.fullmatch(normalize_name(cell)) for cell in last_row[1][:1])
    ):
        source.report_notice(f"read row {last_row[0]} as a case. If it holds the columns' totals, delete it.")


def _describe_ragged_row(cells: list[str], width: int, header_row: int, source: SourceFile) -> str:
    description = f"{len(cells)} cell{'' if len(cells) == 1 else 's'}, starting {quote_value(cells[0])}"
    if source.columns is not None:
        return f"found {description}, but --columns names {width}. Name every column, in order."
    return (
        f"found {description}, but the header (row {header_row}) has {width}. "
        "Give every row as many cells as the "
        "header, put double quotes around text that holds a separator or a line break, and delete any "
        "titles and notes."
    )
