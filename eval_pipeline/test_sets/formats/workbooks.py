"""xlsx workbooks, read as the text that their cells show."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from eval_pipeline.test_sets.formats.header import (
    MAX_HEADER_ROW,
    find_header,
    has_common_name,
    has_reserved_name,
    parse_grid,
)
from eval_pipeline.test_sets.formats.table import NumberedRow, SourceFile, SourceTable

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


def read_workbook(source: SourceFile) -> SourceTable:
    from zipfile import BadZipFile

    from python_calamine import CalamineError

    from eval_pipeline.test_sets.formats.workbook_limits import check_workbook

    try:
        check_workbook(source)
        sheet = _choose_sheet(source)
    except (BadZipFile, CalamineError, EOFError, RuntimeError, ValueError, zlib.error) as error:
        raise source.build_error(
            f"this cannot be read as an xlsx workbook ({error}). Save it again as xlsx without a password, "
            "or as CSV."
        ) from None
    return parse_grid(_iter_sheet_rows(sheet) if sheet else iter(()), source)


def _choose_sheet(source: SourceFile) -> CalamineSheet | None:
    """Return the first visible sheet whose header best matches a test set's."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    best_sheet, best_rank, nonempty_sheets = None, -1, []
    with CalamineWorkbook.from_path(source.path) as workbook:
        for entry in workbook.sheets_metadata:
            if entry.typ != SheetTypeEnum.WorkSheet or entry.visible != SheetVisibleEnum.Visible:
                continue
            sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=True)
            if sheet.start is None:
                continue
            nonempty_sheets.append(entry.name)
            _, header = find_header(list(islice(_iter_sheet_rows(sheet), MAX_HEADER_ROW)), source) or (0, [])
            if (rank := has_reserved_name(header, source) + has_common_name(header, source)) > best_rank:
                best_sheet, best_rank = sheet, rank
    if best_sheet and len(nonempty_sheets) > 1:
        if not best_rank:
            raise source.build_error(
                f"the cases could be in any of the sheets {', '.join(map(repr, nonempty_sheets))}. "
                "Hide or delete the others."
            )
        others = ", ".join(repr(name) for name in nonempty_sheets if name != best_sheet.name)
        source.report_notice(f"read the sheet {best_sheet.name!r}, and not {others}.")
    return best_sheet


def _iter_sheet_rows(sheet: CalamineSheet) -> Iterator[NumberedRow]:
    top, left = sheet.start or (0, 0)
    # A cell merged down a column shows its value beside each of those rows, but only the first holds it.
    merges: dict[int, list[tuple[int, int]]] = {}
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges:
        if last_row > first_row and 0 <= column - left < sheet.width:
            merges.setdefault(first_row, []).append((column - left, last_row))
    active_merges: dict[int, tuple[int, str]] = {}
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for index, values in enumerate(rows):
        if index < top:
            continue
        cells = [value if type(value) is str else _format_cell(value) for value in values]
        for column, (last_row, text) in active_merges.items():
            if index <= last_row and "".join(cells).strip():
                cells[column] = text
        for column, last_row in merges.get(index, ()):
            active_merges[column] = last_row, cells[column]
        yield index + 1, cells


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        # A spreadsheet shows 15 digits, which hides the noise in 0.1 + 0.2.
        return str(int(value)) if value.is_integer() and abs(value) < 1e17 else f"{value:.15g}"
    # An error cell's value is its text, such as #N/A.
    return str(getattr(value, "value", value))
