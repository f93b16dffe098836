"""Reads the tool calls that a label expects."""

import re
from typing import Any, NamedTuple

from eval_pipeline.metrics.json_values import ANY, OPTIONAL, check_choices, format_json_value
from eval_pipeline.metrics.labels import InvalidLabelError, parse_label_json

_TOOL_NAME = re.compile(r"[\w./:-]+")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")


class ExpectedCall(NamedTuple):
    name: str
    # None accepts any arguments.
    arguments: dict[str, Any] | None = None


def parse_expected_calls(label: str, label_format: str) -> list[ExpectedCall]:
    if not label.startswith(("[", "{")):
        names = [name.strip() for name in label.split(",")]
        if not all(map(_TOOL_NAME.fullmatch, names)):
            raise InvalidLabelError("is neither tool names nor a JSON list of calls")
        return [ExpectedCall(name) for name in names]
    value = parse_label_json(label)
    calls = [_parse_call(entry) for entry in (value if isinstance(value, list) else [value])]
    if label_format == "bfcl":
        calls = [ExpectedCall(call.name, _convert_bfcl(call.arguments)) for call in calls]
    check_choices([call.arguments for call in calls])
    return calls


def _parse_call(entry: Any) -> ExpectedCall:
    match entry:
        case str() if entry.strip():
            return ExpectedCall(entry.strip())
        case {"function": {"name": str()} as function}:
            return _parse_call(function)
        case {"name": str(name), **rest}:
            argument_values = [rest.pop(key) for key in _ARGUMENT_KEYS if key in rest]
            # A misspelt "arguments" must not read as "any arguments".
            if len(argument_values) <= 1 and rest.keys() <= {"id", "type"}:
                return ExpectedCall(name, _parse_arguments(argument_values[0]) if argument_values else None)
        case dict() if len(entry) == 1:
            [(name, arguments)] = entry.items()
            if isinstance(arguments, dict):
                return ExpectedCall(name, arguments)
    raise InvalidLabelError(
        f'holds {format_json_value(entry)}, which is neither a name nor {{"name": …, "arguments": …}}'
    )


def _parse_arguments(value: Any) -> dict[str, Any] | None:
    # OpenAI's API writes arguments as JSON text.
    arguments = parse_label_json(value) if isinstance(value, str) else value
    if arguments is None or isinstance(arguments, dict):
        return arguments
    raise InvalidLabelError(f"gives {format_json_value(value)} as arguments, which is not an object")


def _convert_bfcl(value: Any) -> Any:
    """Convert BFCL arguments: each key lists its accepted values, and "" among them makes it optional."""
    if isinstance(value, list):
        return [_convert_bfcl(item) for item in value]
    if not isinstance(value, dict):
        return value
    if not all(isinstance(values, list) for values in value.values()):
        raise InvalidLabelError("does not list each argument's accepted values, as BFCL's do")
    return {key: {ANY: _convert_bfcl(values), OPTIONAL: "" in values} for key, values in value.items()}
