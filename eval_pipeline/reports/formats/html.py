"""HTML rendering of blocks, without scripts or inline styles. Colours come from templates/blocks.css."""

import itertools
import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from eval_pipeline.reports.formats.blocks import COMMAND_PATTERN, Block, LinkCell, PlotBlock, get_cell_text

if TYPE_CHECKING:
    from jinja2 import Environment
    from markupsafe import Markup

_UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")


@cache
def read_stylesheet() -> str:
    return (files("eval_pipeline.reports") / "templates" / "blocks.css").read_text(encoding="utf-8")


@cache
def _get_jinja_environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("eval_pipeline.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda element: "str" if isinstance(element, str) else element.__struct_config__.tag,
        "plain": get_cell_text,
        "around_commands": COMMAND_PATTERN.split,
        # Neighbouring plots share a row.
        "rows": lambda blocks: itertools.groupby(blocks, lambda block: isinstance(block, PlotBlock)),
    }
    return environment


def render_html(
    blocks: Iterable[Block], link: Callable[[LinkCell], str | None] = lambda cell: None, *, level: int = 2
) -> Markup:
    """Render `blocks`. `link` returns a cell's URL, and `level` is the outermost heading level."""
    from markupsafe import Markup

    html = _get_jinja_environment().get_template("blocks.html").render(blocks=blocks, link=link, level=level)
    return Markup(_UNPRINTABLE_PATTERN.sub("\ufffd", html))


def render_html_page(title: str, kicker: str, byline: str, blocks: Iterable[Block]) -> str:
    """Render a self-contained HTML page."""
    page = _get_jinja_environment().get_template("page.html")
    html = page.render(
        title=title, kicker=kicker, byline=byline, body=render_html(blocks), style=read_stylesheet()
    )
    return _UNPRINTABLE_PATTERN.sub("\ufffd", html)
