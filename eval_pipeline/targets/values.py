"""JSON text of what a function or a server returned, and limits on it."""

from typing import Any

import msgspec

from eval_pipeline.function_worker.json_values import to_json_value

# The maximum length of the target's message in an error.
MAX_DETAIL_LENGTH = 500
MAX_REPLY_BYTES = 10_000_000


def to_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeError:
        return msgspec.json.encode(to_json_value(value)).decode()


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def get_nested(value: Any, *path: str | int) -> Any:
    """Return the item at `path` in `value`, or None if the data has another shape."""
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value
