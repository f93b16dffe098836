"""Converts what a function or a server returned to JSON data that can be stored."""

from __future__ import annotations

import dataclasses
import datetime
import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

MAX_DEPTH = 64
_SURROGATE = re.compile("[\ud800-\udfff]")


def replace_surrogates(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def to_json_value(value: Any, clean: Callable[[str], str] = replace_surrogates, depth: int = 0) -> Any:
    """Pass each string through `clean` and map NaN to None. Raise ValueError for what JSON cannot hold."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested over {MAX_DEPTH} levels deep")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Enum):
        return to_json_value(value.value, clean, depth + 1)
    if isinstance(value, str):
        return clean(str(value))
    if isinstance(value, int):
        # The store's numbers have 64 bits.
        return int(value) if value.bit_length() < 64 else str(value)
    if isinstance(value, (float, Decimal)):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {_to_key(key, clean): to_json_value(item, clean, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [to_json_value(item, clean, depth + 1) for item in value]
    return to_json_value(_convert_object(value), clean, depth + 1)


def _to_key(key: Any, clean: Callable[[str], str]) -> str:
    value = to_json_value(key, clean)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _convert_object(value: Any) -> Any:
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    # Pydantic models, pandas objects, and the arrays and scalars of numpy and torch.
    for method in ("model_dump", "to_dict", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    if hasattr(value, "__struct_fields__"):
        return sys.modules["msgspec"].to_builtins(value)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, datetime.timedelta) or type(value).__name__ == "UUID":
        return str(value)
    hint = "; collect its items first" if isinstance(value, Iterator) else ""
    raise ValueError(f"JSON cannot hold a {type(value).__name__}{hint}")
