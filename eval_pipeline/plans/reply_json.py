"""Parses JSON from model or server output. Results contain no lone surrogate and no NaN."""

import json
import math
import re
from typing import Any

import msgspec

from eval_pipeline.function_worker.json_values import replace_surrogates

# Braces such as `{a}` or `{{ x }}` are prose.
_OBJECT_START = re.compile(r"""\{\s*(?:["'“}]|\w+\s*:)""")


def _parse_finite_float(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _reject_conflicting_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs) and any(members[key] != value for key, value in pairs):
        raise ValueError("a key has two values")
    return members


_LENIENT_DECODER = json.JSONDecoder(
    strict=False, parse_constant=_parse_finite_float, parse_float=_parse_finite_float
)
_UNIQUE_KEY_DECODER = json.JSONDecoder(
    strict=False,
    parse_constant=_parse_finite_float,
    parse_float=_parse_finite_float,
    object_pairs_hook=_reject_conflicting_keys,
)


def _sanitize_json(value: Any) -> Any:
    return json.loads(replace_surrogates(json.dumps(value, ensure_ascii=False)))


def parse_json(text: str) -> Any:
    """Parse all of `text` as JSON, with None for NaN. Raise ValueError if it is invalid."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.MsgspecError, UnicodeError:
            return _sanitize_json(_LENIENT_DECODER.decode(text))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def find_json_object(text: str) -> dict[str, Any] | None:
    """Return the only JSON object in `text`, whether bare, in a code fence or embedded in prose.

    Return None if there is none or the result is ambiguous: two different objects, a key with two values,
    or a malformed object, which may be the real answer and may quote a valid one.
    """
    json_object, position = None, 0
    try:
        while match := _OBJECT_START.search(text, position):
            value, position = _UNIQUE_KEY_DECODER.raw_decode(text, match.start())
            if json_object is not None and value != json_object:
                return None
            json_object = value
        return json_object if text.isascii() and "\\u" not in text else _sanitize_json(json_object)
    except ValueError, RecursionError:
        return None
