"""JSON values that preserve the source text of numbers."""

import json
from collections import Counter
from typing import Any

from eval_pipeline.test_sets.formats.decoding import replace_lone_surrogates
from eval_pipeline.test_sets.formats.table import quote_value

MAX_DEPTH = 100
MAX_DEPTH_MESSAGE = f"the JSON is nested more than {MAX_DEPTH} levels deep, the limit. Flatten it."


class InvalidValueError(Exception):
    """An invalid value and its fix. The caller adds the location."""


class NumberLiteral(str):
    """A number's source text, since `1.50` would round-trip through a float as `1.5`."""

    __slots__ = ()


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InvalidValueError(f"the key {quote_value(key)} is repeated in one object. Keep one of them.")
    return value


DECODER = json.JSONDecoder(
    parse_int=NumberLiteral,
    parse_float=NumberLiteral,
    parse_constant=NumberLiteral,
    object_pairs_hook=_build_object,
)


def to_cell_text(value: Any) -> str:
    """Return a string unchanged, null as an empty string, and any other `value` as JSON."""
    if type(value) is str:
        return value
    # Python and pandas write a bare NaN for a missing value.
    return "" if value is None or value == "NaN" else _dump_json(value, 0)


def to_python_value(value: Any, depth: int = 0) -> Any:
    """Return `value` with native numbers and without lone surrogates."""
    if depth > MAX_DEPTH:
        raise InvalidValueError(MAX_DEPTH_MESSAGE)
    if isinstance(value, NumberLiteral):
        return int(value) if len(value) < 100 and value.lstrip("-").isdigit() else float(value)
    if isinstance(value, list):
        return [to_python_value(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {replace_lone_surrogates(key): to_python_value(item, depth + 1) for key, item in value.items()}
    return replace_lone_surrogates(value) if isinstance(value, str) else value


def _dump_json(value: Any, depth: int) -> str:
    if depth > MAX_DEPTH:
        raise InvalidValueError(MAX_DEPTH_MESSAGE)
    if isinstance(value, NumberLiteral):
        return str(value)
    if isinstance(value, list):
        return "[" + ", ".join([_dump_json(item, depth + 1) for item in value]) + "]"
    if isinstance(value, dict):
        pairs = [f"{_dump_json(key, depth)}: {_dump_json(item, depth + 1)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    return _encode_json(value)


_encode_json = json.JSONEncoder(ensure_ascii=False).encode
