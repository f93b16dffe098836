"""How the arguments and the result of a call are converted, for each role of a function."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any

from .fields import Fields
from .json_values import replace_surrogates, to_json_value


def call_function(function: Callable[..., Any], role: str, arguments: dict[str, Any]) -> Any:
    if role == "target":
        return function(Fields(arguments))
    if role == "metric" and "fields" in arguments:
        arguments["fields"] = Fields(arguments["fields"])
    return function(**arguments)


def convert_result(role: str, result: Any) -> Any:
    if role == "target":
        return {"value": to_json_value(result), "is_none": result is None}
    return _convert_score(result) if role == "metric" else _convert_tool_result(result)


def _convert_tool_result(result: Any) -> Any:
    if result is None:
        return None
    try:
        value = to_json_value(result)
    except ValueError:
        return replace_surrogates(str(result))
    return "null" if value is None else value


def _convert_score(result: Any) -> dict[str, Any]:
    value, reason = result, ""
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], str):
        value, reason = result[0], replace_surrogates(result[1])
    # NumPy's booleans are not numbers to Python.
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, Decimal):
        value = float(value)
    if value is None:
        return {"reason": reason}
    if not isinstance(value, Real):
        return {"invalid_type": type(value).__name__, "text": replace_surrogates(repr(result))[:10_000]}
    number: Any = value
    return {"score": float(number) if 0 <= number <= 1 else None, "text": str(number), "reason": reason}
