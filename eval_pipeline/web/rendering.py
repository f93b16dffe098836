"""Template rendering, and filters that convert stored text to safe HTML."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from eval_pipeline.analysis.test_sets.set_contents import format_label_column
from eval_pipeline.reports.formats import formatting
from eval_pipeline.reports.formats.blocks import COMMAND_PATTERN, Block, LinkCell
from eval_pipeline.reports.formats.html import render_html
from eval_pipeline.store.test_sets.revisions import compute_case_id
from eval_pipeline.test_sets.cases import ANY_CHECK, list_chunks
from eval_pipeline.web.app_state import MAX_UPLOAD_BYTES

# No HTML, and no images: loading one would tell its host that the row was viewed.
_MARKDOWN_PARSER = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(
    ["table", "strikethrough"]
)
_MARKDOWN_PARSER.disable("image")
# Longer text is too slow to parse, so it is displayed preformatted.
_MAX_MARKDOWN_LENGTH = 50_000
_EXPORT_FORMATS = (("csv", "CSV"), ("jsonl", "JSON Lines"), ("parquet", "Parquet"))


def _try_decode_json(text: str | None) -> Any:
    try:
        return msgspec.json.decode(text or "")
    except ValueError, RecursionError:
        return None


def _format_json(value: Any) -> str:
    """Return `value` as indented JSON. A string that is not a JSON object or array is unchanged."""
    if isinstance(value, str):
        return msgspec.json.format(value) if isinstance(_try_decode_json(value), dict | list) else value
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def _render_markdown(text: str) -> Markup:
    if len(text) > _MAX_MARKDOWN_LENGTH or isinstance(_try_decode_json(text), dict | list):
        return Markup("<pre>{}</pre>").format(_format_json(text))
    return Markup(_MARKDOWN_PARSER.render(text))


def _extract_messages(request: str | None) -> list[dict[str, Any]]:
    """Return the chat messages in the stored `request`, or an empty list for other target kinds."""
    body = _try_decode_json(request)
    if not (isinstance(body, dict) and isinstance(body.get("messages"), list)):
        return []
    system_messages = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    return system_messages + [message for message in body["messages"] if isinstance(message, dict)]


def _format_labels(labels: Mapping[str, str]) -> str:
    return formatting.format_fields(
        {"expected" if key == ANY_CHECK else key: value for key, value in labels.items() if value}
    )


def _render_sentence(text: str) -> Markup:
    parts = COMMAND_PATTERN.split(text)
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def _render_blocks(
    blocks: Iterable[Block | None], run: str = "", checks: Mapping[str, str] = {}, level: int = 2
) -> Markup:
    """Render `blocks` as HTML.

    If `run` is set, case references link to their rows in that run. `checks` maps check titles to URLs.
    """

    def resolve_link(cell: LinkCell) -> str | None:
        if cell.kind == "check":
            return checks.get(cell.text)
        if cell.kind == "run":
            return f"/runs/{cell.text}"
        return f"/runs/{run}/rows?case={compute_case_id(cell.text):016x}" if run else None

    return render_html(filter(None, blocks), resolve_link, level=level)


@cache
def _get_jinja_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("eval_pipeline.web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": formatting.format_percent,
        "dollars": formatting.format_dollars,
        "duration": formatting.format_duration,
        "moment": formatting.format_timestamp,
        "clipped": formatting.truncate_text,
        "fields_line": formatting.format_fields,
        "capital": formatting.capitalize_first,
        "listed": formatting.join_with_and,
        "blocks": _render_blocks,
        # Option names are often long, so allow line breaks at underscores.
        "breakable": lambda text: Markup("_<wbr>").join(text.split("_")),
        "check_choices": lambda plan: [(check, plan.title(check)) for check in plan.checks],
        "chunks": list_chunks,
        "commas": "{:,}".format,
        "decoded": _try_decode_json,
        "label_column": format_label_column,
        "labels_line": _format_labels,
        "markdown": _render_markdown,
        "messages": _extract_messages,
        "of": formatting.format_count,
        "pretty": _format_json,
        "sentence": _render_sentence,
        # A select option whose value equals its text.
        "twice": lambda text: (text, text),
    }
    environment.globals |= {
        "words": formatting,
        "formats": _EXPORT_FORMATS,
        "max_upload_bytes": MAX_UPLOAD_BYTES,
    }
    return environment


def render_template(template: str, /, **values: Any) -> bytes:
    return _get_jinja_environment().get_template(f"{template}.html").render(values).encode(errors="replace")
