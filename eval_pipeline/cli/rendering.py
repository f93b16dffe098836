"""Terminal rendering of report blocks."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from eval_pipeline.reports.formats.blocks import (
    BarCell,
    Cell,
    CodeBlock,
    HeadingBlock,
    IntervalCell,
    ListBlock,
    StyledText,
    TableBlock,
    TextBlock,
    get_cell_text,
)

if TYPE_CHECKING:
    from rich.console import RenderableType

_TONE_STYLES = {
    "plain": "",
    "strong": "bold",
    "good": "green",
    "warning": "yellow",
    "bad": "red",
    "quiet": "dim",
}
# Control characters in a case or reply could move the cursor or change the window title.
_CONTROL_CHAR_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLUMN_GAP, _TEXT_WRAP_WIDTH = 2, 30


def replace_control_chars(text: str) -> str:
    return _CONTROL_CHAR_PATTERN.sub("\ufffd", text)


def _measure_columns(table: TableBlock) -> list[tuple[int, int, int]]:
    """Return each column's width with only the header wrapped, unwrapped, and of its longest word."""
    from rich.cells import cell_len

    measurements = []
    for name, *cells in zip(table.columns, *table.rows, strict=True):
        lines = [line for cell in cells for line in get_cell_text(cell).splitlines()]
        word = max((cell_len(word) for line in (name, *lines) for word in line.split()), default=1)
        content_width = min(max([word, *map(cell_len, lines)]), 500)
        measurements.append((content_width, max(content_width, cell_len(name)), word))
    return measurements


def _fits_width(widths: Iterable[int], max_width: int) -> bool:
    return sum(width + _COLUMN_GAP for width in widths) - _COLUMN_GAP <= max_width


def _wrap_numeric_cells(table: TableBlock) -> TableBlock:
    """Return `table` with the parenthesized part of each numeric cell on a second line."""

    def wrap_cell(column: str, cell: Cell) -> Cell:
        text = cell if isinstance(cell, StyledText) else StyledText(cell)
        return StyledText(text.text.replace(" (", "\n("), text.tone) if column in table.figures else cell

    return msgspec.structs.replace(
        table, rows=[list(map(wrap_cell, table.columns, row, strict=False)) for row in table.rows]
    )


def _fit_table(table: TableBlock, max_width: int) -> tuple[TableBlock, list[int]]:
    """Return `table` and column widths fitted to `max_width`.

    In order: wrap headers, drop bar and interval columns, wrap numeric cells, and wrap text.
    """
    original_table = table
    for table in (original_table, original_table.without(BarCell, IntervalCell)):
        # Long text wraps regardless, so its width is capped and does not shrink the other columns.
        if _fits_width(
            (min(content_width, _TEXT_WRAP_WIDTH) for content_width, _, _ in _measure_columns(table)),
            max_width,
        ):
            break
    else:
        table = _wrap_numeric_cells(table)
    measurements = _measure_columns(table)
    widths = [full_width for _, full_width, _ in measurements]
    content_widths = [content_width for content_width, _, _ in measurements]
    # Numbers are never split. Words are split only if that makes the table fit.
    word_widths, split_word_widths = (
        [
            measurement[0] if name in table.figures else min(measurement[2], max_word_width)
            for measurement, name in zip(measurements, table.columns, strict=True)
        ]
        for max_word_width in (_TEXT_WRAP_WIDTH, 12)
    )
    for min_widths in (
        content_widths,
        word_widths,
        split_word_widths if _fits_width(split_word_widths, max_width) else word_widths,
    ):
        while not _fits_width(widths, max_width) and (
            shrinkable := [index for index, min_width in enumerate(min_widths) if widths[index] > min_width]
        ):
            widths[max(shrinkable, key=widths.__getitem__)] -= 1
    return table, widths


def build_renderable(block: TextBlock, max_width: int) -> RenderableType:
    from rich import box, table, text

    def style_cell(cell: Cell) -> text.Text:
        return text.Text(
            replace_control_chars(get_cell_text(cell)),
            _TONE_STYLES[cell.tone] if isinstance(cell, StyledText) else "",
        )

    match block:
        case HeadingBlock():
            return text.Text(replace_control_chars(block.text), "bold")
        case CodeBlock():
            return text.Text(replace_control_chars(block.text), "cyan")
        case StyledText():
            return style_cell(block)
        case ListBlock():
            lines = (
                text.Text.assemble(
                    f"{number}. " if block.numbered else "- ",
                    (replace_control_chars(f"{item.lead} ".lstrip()), f"bold {_TONE_STYLES[item.tone]}"),
                    replace_control_chars(item.text),
                )
                for number, item in enumerate(block.items, 1)
            )
            return text.Text("\n").join(lines)
    block, widths = _fit_table(block, max_width)
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    grid.show_header, grid.width = any(block.columns), sum(widths) + _COLUMN_GAP * (len(widths) - 1)
    for column, width in zip(block.columns, widths, strict=True):
        grid.add_column(
            style_cell(column),
            justify="right" if column in block.figures else "left",
            overflow="fold",
            width=width,
        )
    for row in block.rows:
        grid.add_row(*map(style_cell, row))
    return grid
