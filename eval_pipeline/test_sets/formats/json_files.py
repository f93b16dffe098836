"""JSON and JSON Lines: a list of objects, one object a line, or a list inside one object."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from eval_pipeline.test_sets.cases import MAX_CASES
from eval_pipeline.test_sets.formats.decoding import replace_lone_surrogates
from eval_pipeline.test_sets.formats.header import has_common_name
from eval_pipeline.test_sets.formats.json_stream import is_json_list, read_values
from eval_pipeline.test_sets.formats.json_values import DECODER
from eval_pipeline.test_sets.formats.table import (
    ABSENT,
    MAX_COLUMNS,
    NumberedRow,
    SourceFile,
    SourceTable,
    check_column_names,
    normalize_name,
)

_LIST_KEYS = {"cases", "test_cases", "tests", "goldens", "samples", "data", "rows", "records", "items"}
# The first pass needs only the keys, and is much faster without the hooks.
_KEYS_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)

NumberedObjects = Iterable[tuple[int, Any]]


def read_json(source: SourceFile) -> SourceTable:
    unit = "item" if is_json_list(source) else "line"
    first_pass: NumberedObjects = read_values(source, _KEYS_DECODER)
    second_pass: NumberedObjects = read_values(source, DECODER)
    if unit == "line" and (nested_cases := _find_nested_cases(source)) is not None:
        unit = "item"
        first_pass = second_pass = list(enumerate(nested_cases, 1))
    first_pass, second_pass = _unwrap_items(first_pass), _unwrap_items(second_pass)
    # What a column means can depend on the others, so all are known before the first row.
    names_by_key = _collect_keys(first_pass, source, unit)
    names = list(dict.fromkeys(names_by_key.values()))
    indexes = {key: names.index(name) for key, name in names_by_key.items()}
    return SourceTable(names, _iter_rows(second_pass, names, indexes), unit, typed=True, has_lists=True)


def _unwrap_items(objects: NumberedObjects) -> NumberedObjects:
    """Unwrap each case from the single key `item`, where OpenAI's hosted evals put it with its answers."""
    for number, value in objects:
        is_wrapper = type(value) is dict and len(value) == 1 and type(value.get("item")) is dict
        yield number, value["item"] if is_wrapper else value


def _find_nested_cases(source: SourceFile) -> list[Any] | None:
    """Return the cases if the file is one object that wraps them, else None."""
    with closing(read_values(source, DECODER)) as values:
        first_values = [value for _, value in islice(values, 2)]
    if len(first_values) != 1 or not isinstance(root := first_values[0], dict):
        return None
    # A file of one case may have lists of objects too. A wrapper can have an id, but no input or label.
    is_case = "vars" in root or has_common_name([key for key in root if normalize_name(key) != "id"], source)
    is_json = source.path.suffix.lower() == ".json"
    list_keys = [key for key, value in root.items() if not is_case and _is_case_list(value)]
    candidate_keys = [key for key in list_keys if normalize_name(key) in _LIST_KEYS]
    if not candidate_keys and is_json and "id" not in root:
        candidate_keys = list_keys
    if len(candidate_keys) == 1:
        source.report_notice(f"read the cases from the list under {candidate_keys[0]!r}.")
        return list(root[candidate_keys[0]])
    nested = [value for value in root.values() if isinstance(value, list | dict) and not _is_chat(value)]
    only_nested = root and len(nested) == len(root) and not root.keys() & {"vars", "item"}
    if candidate_keys or (only_nested and is_json):
        raise source.build_error(
            "the file is one object of lists or objects, so it is unclear what a case is. Write a list with "
            'one object for each case; in pandas, that is to_json(orient="records").'
        )
    return None


def _is_case_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value) and not _is_chat(value)


def _is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and "role" in first and "content" in first


def _collect_keys(objects: NumberedObjects, source: SourceFile, unit: str) -> dict[str, str]:
    """Map every key in `objects` to its normalized name."""
    names_by_key: dict[str, str] = {}
    previous_keys: list[str] = []
    for count, (number, value) in enumerate(objects, 1):
        if type(value) is not dict:
            raise source.build_error(
                'this is not an object. Write each case like {"text": "...", "expected": "..."}.',
                f"{unit} {number}",
            )
        if count > MAX_CASES:
            raise source.build_count_error()
        if (keys := list(value)) != previous_keys:
            previous_keys = keys
            names = check_column_names(source, map(replace_lone_surrogates, keys), f"{unit} {number}")
            names_by_key.update(zip(keys, names, strict=True))
            if len(names_by_key) > MAX_COLUMNS:
                raise source.build_error(f"there are more than {MAX_COLUMNS:,} different keys, the limit.")
    return names_by_key


def _iter_rows(objects: NumberedObjects, names: list[str], indexes: dict[str, int]) -> Iterator[NumberedRow]:
    for number, value in objects:
        if list(value) == names:
            yield number, list(value.values())
        elif value:
            cells = [ABSENT] * len(names)
            for key, cell in value.items():
                cells[indexes[key]] = cell
            yield number, cells
