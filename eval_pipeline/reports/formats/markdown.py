"""Markdown rendering of blocks, with user text escaped."""

import re
from collections.abc import Callable, Iterable

from eval_pipeline.reports.formats.blocks import (
    COMMAND_PATTERN,
    Block,
    Cell,
    CodeBlock,
    HeadingBlock,
    IntervalCell,
    ListBlock,
    StyledText,
    TableBlock,
    flatten_blocks,
    get_cell_text,
)

_MARKUP_PATTERN = re.compile(r"[\\`*\[\]|~$]|(?<!\w)_|_(?!\w)|^[#>+=-](?!\d)|(?<=^\d)[.)](?= )")


def escape_markdown(text: str) -> str:
    text = _MARKUP_PATTERN.sub(r"\\\g<0>", " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;"))
    # A word joiner keeps a mention or an address from turning into a notification or a link.
    return re.sub(r"((?<!\w)[@#](?=\w)|:(?=//)|(?<=www)(?=\.))", "\\1&#8288;", text)


def _render_sentence(text: str) -> str:
    def escape_with_spaces(part: str) -> str:
        return " " * part.startswith(" ") + escape_markdown(part) + " " * part.endswith(" ")

    return "".join(
        f"`{part}`" if index % 2 else escape_with_spaces(part)
        for index, part in enumerate(COMMAND_PATTERN.split(text))
    ).strip()


def _render_cell(cell: Cell, render_text: Callable[[str], str] = escape_markdown) -> str:
    text = render_text(get_cell_text(cell))
    return (
        f"**{text}**"
        if text and isinstance(cell, StyledText) and cell.tone in ("strong", "good", "bad")
        else text
    )


def render_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in flatten_blocks(blocks):
        match block:
            case HeadingBlock():
                parts.append(f"###{'#' * block.depth} {escape_markdown(block.text)}")
            case StyledText():
                parts.append(_render_cell(block, _render_sentence))
            case CodeBlock():
                parts.append("\n".join(f"    {line}" for line in block.text.splitlines()))
            case ListBlock():
                bullet = "1." if block.numbered else "-"
                items = (
                    [bullet, _render_cell(StyledText(item.lead, "strong")), _render_sentence(item.text)]
                    for item in block.items
                )
                parts.append("\n".join(" ".join(filter(None, item)) for item in items))
            case TableBlock():
                block = block.without(IntervalCell)
                alignments = ["--:" if column in block.figures else "---" for column in block.columns]
                lines = [
                    map(escape_markdown, block.columns),
                    alignments,
                    *(map(_render_cell, row) for row in block.rows),
                ]
                parts += [f"**{escape_markdown(block.title)}**"] if block.title else []
                parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(parts) + "\n"
