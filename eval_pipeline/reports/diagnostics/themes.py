"""Failure themes as blocks."""

from eval_pipeline.analysis.diagnostics.themes import FailureTheme, ThemeAnalysis, ThemeGroup
from eval_pipeline.reports.formats.blocks import Block, Cell, LinkCell, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import format_count, format_percent, truncate_text


def format_theme_name(theme: FailureTheme) -> str:
    return ", ".join(theme.words) or "no shared words"


def _build_themes_table(group: ThemeGroup, max_themes: int, max_examples: int) -> TableBlock:
    rows: list[list[Cell]] = []
    for theme in group.themes[:max_themes]:
        leading_cells: list[Cell] = [
            StyledText(format_theme_name(theme), "strong"),
            f"{theme.misses:,} ({format_percent(theme.misses / group.read)})",
            theme.check,
        ]
        for index, example in enumerate(theme.examples[:max_examples]):
            cells: list[Cell] = [
                LinkCell(example.reference, "quiet", kind="case"),
                truncate_text(example.text, 110),
            ]
            rows.append([*(["", "", ""] if index else leading_cells), *cells])
    population = format_count(group.misses, "missed case" if group.source == "cases" else "miss")
    population = (
        f"a sample of {group.read:,} of the {population}"
        if group.read < group.misses
        else f"the {population}"
    )
    title = (
        f"Subjects that recur in {population}"
        if group.source == "cases"
        else f"What the judge said of {population}"
    )
    table = TableBlock(
        ["Telling words", "Misses", "Mostly on", "Case", "For example"], rows, title, ["Misses"]
    )
    return table if len({theme.check for theme in group.themes}) > 1 else table.keeping([0, 1, 3, 4])


def build_themes_blocks(themes: ThemeAnalysis, *, max_themes: int = 5, max_examples: int = 2) -> list[Block]:
    if themes.unavailable:
        return [StyledText(themes.unavailable, "quiet")]
    tables: list[Block] = [
        _build_themes_table(group, max_themes, max_examples) for group in themes.groups if group.themes
    ]
    return tables or [StyledText("No three misses are alike enough to make a theme.", "quiet")]
