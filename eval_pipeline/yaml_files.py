"""Reads a YAML file into a typed model, with errors that give the line."""

import re
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from eval_pipeline.errors import InputError, format_suggestion

MAX_BYTES = 5_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 50

_NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?\Z")
_NO_BREAK_SPACE_PATTERN = re.compile(r" *(-|[\w-]+:)?\xa0")
_NULL_LITERALS = ("", "~", "null", "Null", "NULL")

KeyPath = tuple[str | int, ...]


class _UnquotedScalar(str):
    """A scalar kept as text until the model determines its type, so `no` and `007` can be strings."""


def _coerce_scalars(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _coerce_scalars(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_coerce_scalars(item) for item in value]
    if not isinstance(value, _UnquotedScalar):
        return value
    if value in _NULL_LITERALS:
        return None
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    if number := _NUMBER_PATTERN.match(value):
        return float(value) if number[2] or number[3] else int(value)
    return str(value)


# A free-form value, such as request parameters or a JSON schema, typed as JSON would type it.
JsonData = Annotated[Any, BeforeValidator(_coerce_scalars)]


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, _UnquotedScalar) and value in _NULL_LITERALS)


class StrictSpec(BaseModel):
    """Frozen configuration that rejects unknown keys. A key without a value takes its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        """Expand a shorthand `value` to the full form."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, value: Any) -> Any:
        value = cls.expand_shorthand({} if is_null(value) else value)
        if not isinstance(value, dict):
            return value
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in value:
            if key not in known_keys:
                context = {"key": key, "hint": format_suggestion(key, known_keys, "known keys")}
                raise PydanticCustomError("unknown_key", "unknown key '{key}'. {hint}", context)
        return {key: item for key, item in value.items() if not is_null(item)}


def read_yaml[SpecT: StrictSpec](path: Path, model: type[SpecT]) -> SpecT:
    document = _YamlDocument(path)
    try:
        return model.model_validate(document.data)
    except ValidationError as error:
        raise InputError(document.format_error(error.errors()[0])) from None


def _suggest_fix(text: str) -> str:
    """Return a hint for invalid `text`. PyYAML's message does not identify copy-and-paste artifacts."""
    if text.lstrip().startswith("```"):
        return "The file starts with a Markdown code fence. Delete the ``` lines."
    hint = "Indent with spaces, and put quotes around text that holds ': ' or starts with '{{'."
    for number, line in enumerate(text.split("\n"), 1):
        if _NO_BREAK_SPACE_PATTERN.match(line):
            return f"Line {number} has a no-break space, which YAML takes for a letter. Retype it. {hint}"
    return hint


class _YamlDocument:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines: dict[KeyPath, int] = {(): 1}
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, the limit for a YAML file.")
            text = path.read_text(encoding="utf-8-sig")
            root = self._compose_nodes(text)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            line = f", line {mark.line + 1}" if mark else ""
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            raise InputError(f"{path}{line}: not valid YAML: {problem}. {_suggest_fix(text)}") from None
        self.remaining_values, self.character_count = MAX_VALUES, 0
        self.data = {} if root is None else self._build_value(root, ())

    def _compose_nodes(self, text: str) -> yaml.Node | None:
        # Only libyaml accepts `{ask: Is it urgent?}`, but it composes by recursing without a limit.
        depth = 0
        for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
            # A value is about two events, with its key or its end.
            if count > 2 * MAX_VALUES:
                raise InputError(f"{self.path} has over {MAX_VALUES:,} values. Make it smaller.")
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(f"{self.path} is nested over {MAX_DEPTH} levels deep. Flatten it.")
        return yaml.compose(text, yaml.CSafeLoader)

    def _build_error(self, node: yaml.Node, problem: str) -> InputError:
        return InputError(f"{self.path}, line {node.start_mark.line + 1}: {problem}")

    def _count_text(self, node: yaml.ScalarNode) -> None:
        self.character_count += len(node.value)
        if self.character_count > MAX_BYTES:
            raise self._build_error(node, f"over {MAX_BYTES // 10**6} MB, counting aliases. Make it smaller.")

    def _build_value(self, node: yaml.Node, key_path: KeyPath) -> Any:
        self.remaining_values -= 1
        if self.remaining_values < 0 or len(key_path) > MAX_DEPTH:
            raise self._build_error(
                node, f"over {MAX_VALUES:,} values or {MAX_DEPTH} levels, counting aliases. Make it smaller."
            )
        self.lines.setdefault(key_path, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            self._count_text(node)
            return node.value if node.style else _UnquotedScalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._build_value(item, (*key_path, index)) for index, item in enumerate(node.value)]
        merged: dict[str, Any] = {}
        explicit_values: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._build_error(
                    key, "a key must be text. Put quotes around text that starts with '{{'."
                )
            self._count_text(key)
            if key.tag == "tag:yaml.org,2002:merge":
                for part in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if not isinstance(part, yaml.MappingNode):
                        raise self._build_error(key, "'<<' must point at keys and values.")
                    merged = self._build_value(part, (*key_path, "<<")) | merged
            elif key.value in explicit_values:
                first_line = self.lines[(*key_path, key.value)]
                raise self._build_error(
                    key, f"{key.value!r} is already on line {first_line}. Keep one of them."
                )
            else:
                self.lines[(*key_path, key.value)] = key.start_mark.line + 1
                explicit_values[key.value] = self._build_value(item, (*key_path, key.value))
        return merged | explicit_values

    def format_error(self, error: ErrorDetails) -> str:
        # Pydantic's path also holds union tags, which the file lacks.
        key_path: KeyPath = ()
        for step in error["loc"]:
            if (*key_path, step) in self.lines:
                key_path = (*key_path, step)
        context = error.get("ctx", {})
        key = str(context.get("key") or context.get("discriminator", "")).strip("'")
        line = self.lines.get((*key_path, key), self.lines[key_path])
        tags = str(context.get("expected_tags", "")).replace("'", "").split(", ")
        match error["type"]:
            case "unknown_key":
                problem = error["msg"]
            case "missing":
                problem = f"{error['loc'][-1]!r} is missing. Add it."
            case "union_tag_not_found":
                problem = f"{key!r} is missing. Add it."
            case "union_tag_invalid":
                problem = (
                    f"unknown {key} {context['tag']!r}. {format_suggestion(context['tag'], tags, f'{key}s')}"
                )
            case "value_error":
                problem = str(context["error"])
            case "model_type" | "dict_type" | "model_attributes_type":
                problem = f"expected keys and values, but found {error['input']!r:.60}."
            case _:
                problem = f"{error['input']!r:.60} is not allowed. {error['msg'].replace('Input', 'It')}."
        location = f", in {'.'.join(map(str, key_path))}" if key_path else ""
        return f"{self.path}, line {line}{location}: {problem}"
