"""Format-independent report blocks. All their text is plain text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import msgspec

Tone = Literal["plain", "strong", "good", "warning", "bad", "quiet"]

# Matches a command or an option in a sentence, which is rendered as code.
COMMAND_PATTERN = re.compile(r"`((?:evalpipe |--)[\w .@=/'-]+)`")


class _ReportElement(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each subclass sets `tag`, which stored reports and the HTML templates depend on."""


class StyledText(_ReportElement, frozen=True, tag="Text"):
    text: str
    tone: Tone = "plain"


class LinkCell(StyledText, frozen=True, tag="Named", kw_only=True):
    """A case's reference, a check or a run's id, which a page can link to."""

    kind: Literal["case", "check", "run"]


class HeatmapCell(StyledText, frozen=True, tag="Shaded", kw_only=True):
    # From 0 to 1.
    weight: float


class BarCell(StyledText, frozen=True, tag="Bar", kw_only=True):
    """A bar for a proportion and its confidence interval. `text` is the character rendering."""

    value: float
    range: tuple[float, float] | None = None


class IntervalCell(StyledText, frozen=True, tag="Span", kw_only=True):
    """A cell that draws a change and its range, on a scale from -1 to 1."""

    value: float
    range: tuple[float, float]


Cell = str | StyledText | LinkCell | HeatmapCell | BarCell | IntervalCell


class HeadingBlock(_ReportElement, frozen=True, tag="Heading"):
    text: str
    depth: int = 0


class CodeBlock(_ReportElement, frozen=True, tag="Code"):
    """Preformatted text, displayed verbatim."""

    text: str


class TableBlock(_ReportElement, frozen=True, tag="Table"):
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    # The names of the numeric columns, which are right-aligned.
    figures: Sequence[str] = ()

    def keeping(self, column_indices: Sequence[int]) -> TableBlock:
        rows = [[row[index] for index in column_indices] for row in self.rows]
        return TableBlock([self.columns[index] for index in column_indices], rows, self.title, self.figures)

    def without_empty_columns(self, empty: Sequence[str] = ("", "0")) -> TableBlock:
        indices = range(len(self.columns))
        return self.keeping(
            [index for index in indices if any(get_cell_text(row[index]) not in empty for row in self.rows)]
        )

    def without(self, *cell_types: type[StyledText]) -> TableBlock:
        """Return a copy without the columns that contain a cell of one of `cell_types`."""
        indices = range(len(self.columns))
        return self.keeping(
            [index for index in indices if not any(isinstance(row[index], cell_types) for row in self.rows)]
        )


class ListItem(_ReportElement, frozen=True, tag="Item"):
    lead: str
    text: str = ""
    tone: Tone = "plain"


class ListBlock(_ReportElement, frozen=True, tag="Items"):
    """A list, most important first."""

    items: Sequence[ListItem]
    numbered: bool = False


class StatTile(_ReportElement, frozen=True, tag="Tile"):
    label: str
    value: str
    note: str = ""
    tone: Tone = "plain"


class TileGroup(_ReportElement, frozen=True, tag="Tiles"):
    tiles: Sequence[StatTile]


class PlotMark(_ReportElement, frozen=True, tag="Mark"):
    """A shape in a plot. A dot is at (`x`, `y`); other shapes extend to (`x2`, `y2`)."""

    shape: Literal["dot", "box", "line", "rule"]
    x: float
    y: float
    x2: float = 0
    y2: float = 0
    tone: Tone = "plain"
    # The tooltip, or the caption of a rule.
    name: str = ""
    radius: float = 3.5


class PlotAxis(_ReportElement, frozen=True, tag="Axis"):
    title: str
    ticks: Sequence[tuple[float, str]]


class PlotBlock(_ReportElement, frozen=True, tag="Plot"):
    """Marks in the unit square. Text-only renderers display `table` instead."""

    title: str
    x: PlotAxis
    y: PlotAxis
    marks: Sequence[PlotMark]
    table: TableBlock | None = None
    note: str = ""
    wide: bool = False


class SectionBlock(_ReportElement, frozen=True, tag="Section"):
    title: str
    blocks: Sequence[Block]
    # Whether the section is initially collapsed in HTML.
    folded: bool = False


TextBlock = StyledText | HeadingBlock | CodeBlock | TableBlock | ListBlock
Block = StyledText | HeadingBlock | CodeBlock | TableBlock | ListBlock | TileGroup | PlotBlock | SectionBlock


def get_cell_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.text


def flatten_blocks(blocks: Iterable[Block], depth: int = 0) -> Iterator[TextBlock]:
    """Yield `blocks` as text and table blocks, for text-only renderers."""
    for block in blocks:
        match block:
            case SectionBlock():
                yield HeadingBlock(block.title, depth)
                yield from flatten_blocks(block.blocks, depth + 1)
            case TileGroup():
                rows: list[list[Cell]] = [
                    [tile.label, StyledText(tile.value, tile.tone), tile.note] for tile in block.tiles
                ]
                yield TableBlock(["Figure", "Value", "Note"], rows)
            case PlotBlock():
                if block.table:
                    yield msgspec.structs.replace(block.table, title=block.title)
                    yield from [StyledText(block.note, "quiet")] if block.note else []
            case _:
                yield block
