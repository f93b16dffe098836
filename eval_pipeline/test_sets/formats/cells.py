"""Encodes and decodes lists and formula-like text in a flat cell. Each encoder precedes its decoder."""

import json
import re
from ast import literal_eval

from eval_pipeline.test_sets.cases import Context
from eval_pipeline.test_sets.formats.decoding import replace_lone_surrogates

# Leading apostrophes match too, so that escaping is always reversible.
_FORMULA = re.compile(r"'*(?![-+]\d+(\.\d+)?([eE][-+]?\d+)?\Z)([\t\r]|\s*[-+=@＋－＝＠])")
_LIST_START = re.compile(r'\s*\[\s*["\]]')
# pandas writes a list as Python prints it, and an array without the commas.
_ESCAPE = r"""\\(?:[\\'"nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})"""
_PYTHON_TEXT = re.compile("|".join(rf"{q}(?:[^{q}\\\r\n\0\ud800-\udfff]++|{_ESCAPE})*+{q}" for q in "'\""))
_PYTHON_LIST = re.compile(rf"\[(?:(?:{_PYTHON_TEXT.pattern})(?:,\s*|\s+|(?=\])))++\]")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it. Plain numbers are safe."""
    return "'" + text if _FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def format_context_cell(context: Context) -> str:
    if isinstance(context, list):
        return json.dumps(context, ensure_ascii=False)
    return context if _parse_list(context.lstrip("'")) is None else "'" + context


def parse_context_cell(cell: str) -> Context:
    chunks = _parse_list(cell.lstrip("'"))
    if chunks is None:
        return cell
    return cell[1:] if cell.startswith("'") else chunks


def format_tags_cell(tags: list[str]) -> str:
    plain = ", ".join(tags)
    return plain if parse_tags_cell(plain) == tags else json.dumps(tags, ensure_ascii=False)


def parse_tags_cell(cell: str) -> list[str]:
    tags = _parse_list(cell)
    return [tag for tag in (map(str.strip, cell.split(",")) if tags is None else tags) if tag]


def _parse_list(cell: str) -> list[str] | None:
    if (items := _parse_json_list(cell)) is None and _PYTHON_LIST.fullmatch(cell):
        return [replace_lone_surrogates(literal_eval(text)) for text in _PYTHON_TEXT.findall(cell)]
    return items


def _parse_json_list(cell: str) -> list[str] | None:
    if not _LIST_START.match(cell):
        return None
    try:
        items = json.loads(cell, strict=False)
    except ValueError, RecursionError:
        return None
    return list(map(replace_lone_surrogates, items)) if all(isinstance(item, str) for item in items) else None
