"""Compares JSON with what a label expects, field by field.

Anywhere in a label, {"$any": [a, b]} accepts either value, and "$optional": true lets a field be absent.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from eval_pipeline.metrics.labels import InvalidLabelError
from eval_pipeline.metrics.text_utils import normalize_text, truncate_text

ANY, OPTIONAL = "$any", "$optional"
_ABSENT = object()


def check_choices(expected: Any) -> None:
    """Raise InvalidLabelError for a malformed choice, even one that no output would reach."""
    if isinstance(expected, dict):
        if _is_choice(expected):
            values, optional = expected.get(ANY, [None]), expected.get(OPTIONAL, False)
            well_typed = isinstance(values, list) and isinstance(optional, bool)
            if not (well_typed and values and expected.keys() <= {ANY, OPTIONAL}):
                raise InvalidLabelError(f'has a choice unlike {{"{ANY}": [1, 2], "{OPTIONAL}": true}}')
        expected = list(expected.values())
    if isinstance(expected, list):
        for item in expected:
            check_choices(item)


def _is_choice(expected: Any) -> bool:
    return isinstance(expected, dict) and (ANY in expected or OPTIONAL in expected)


def format_json_value(value: Any) -> str:
    return "missing" if value is _ABSENT else truncate_text(msgspec.json.encode(value).decode())


@dataclass(frozen=True, slots=True)
class JsonComparator:
    ignore_case: bool = False
    allow_extra: bool = False

    def is_match(self, expected: Any, actual: Any) -> bool:
        return not any(self.compare_fields(expected, actual))

    def compare_fields(self, expected: Any, actual: Any, path: str = "") -> Iterator[str]:
        """Yield a mismatch description for each leaf field of either side, or "" if the field matches."""
        if _is_choice(expected):
            if actual is _ABSENT and expected.get(OPTIONAL):
                return
            values = expected.get(ANY, [])
            matches = actual is not _ABSENT and (
                not values or any(self.is_match(value, actual) for value in values)
            )
            yield (
                ""
                if matches
                else _format_mismatch(
                    path, actual, " or ".join(map(format_json_value, values[:5])) or "any value"
                )
            )
        elif isinstance(expected, dict) and expected and (isinstance(actual, dict) or actual is _ABSENT):
            yield from self._compare_members(expected, actual, path)
        elif isinstance(expected, list) and expected and isinstance(actual, list):
            for index, item in enumerate(expected):
                yield from self.compare_fields(
                    item, actual[index] if index < len(actual) else _ABSENT, f"{path}[{index}]"
                )
            yield from (f"{path}[{index}] is not expected" for index in range(len(expected), len(actual)))
        else:
            yield (
                ""
                if self._is_equal(expected, actual)
                else _format_mismatch(path, actual, format_json_value(expected))
            )

    def _compare_members(self, expected: dict[str, Any], actual: Any, path: str) -> Iterator[str]:
        prefix = f"{path}." if path else ""
        if actual is _ABSENT:
            # Every field inside is missing too, so leaving out a large object costs more than one field.
            problems = [
                problem
                for key, item in expected.items()
                for problem in self.compare_fields(item, actual, prefix + key)
            ]
            yield from problems or [_format_mismatch(path, actual, "an object")]
            return
        for key, item in expected.items():
            yield from self.compare_fields(item, actual.get(key, _ABSENT), prefix + key)
        if not self.allow_extra:
            yield from (
                f"{prefix}{truncate_text(key)} is not expected" for key in actual if key not in expected
            )

    def _is_equal(self, expected: Any, actual: Any) -> bool:
        if isinstance(expected, str) and isinstance(actual, str):
            return normalize_text(expected, self.ignore_case) == normalize_text(actual, self.ignore_case)
        # In Python, True == 1.
        return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def _format_mismatch(path: str, actual: Any, expected: str) -> str:
    return f"{path or 'the value'} is {format_json_value(actual)}, expected {expected}"
