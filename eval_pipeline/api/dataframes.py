"""DataFrame conversion and defaults shared by the API functions."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Any

import msgspec

from eval_pipeline.operations.runs.run_options import RunOptions
from eval_pipeline.operations.workspace import Workspace, open_workspace
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.test_sets.reading import ReadOptions

if TYPE_CHECKING:
    from pandas import DataFrame


# A saved set or plan by name, or a file.
NameOrPath = str | PathLike[str]

DEFAULT_READ_OPTIONS, DEFAULT_RUN_OPTIONS, DEFAULT_CALL_OPTIONS = ReadOptions(), RunOptions(), CallOptions()
_ROWS_PER_BATCH = 1024


def open_default_workspace() -> AbstractContextManager[Workspace]:
    return open_workspace(logging.getLogger("eval_pipeline").info)


def _iter_batches[T](values: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(values)
    while batch := list(islice(remaining, _ROWS_PER_BATCH)):
        yield batch


def rows_to_dataframe(rows: Iterable[Sequence[Any]], columns: Sequence[str]) -> DataFrame:
    import pandas

    values = [list[Any]() for _ in columns]
    for batch in _iter_batches(rows):
        for column_values, column in zip(values, zip(*batch, strict=True), strict=True):
            # A case's strings and floats repeat for each check, so intern them.
            interned: dict[object, object] = {}
            column_values += [
                interned.setdefault(value, value) if type(value) in (str, float) else value
                for value in column
            ]
    if not values[0]:
        return pandas.DataFrame([], columns=list(columns))
    return pandas.DataFrame({name: pandas.Series(values.pop(0)) for name in columns}, copy=False)


def structs_to_dataframe(structs: Iterable[object]) -> DataFrame:
    """Return `structs` as a DataFrame. Nested values become columns such as `checks.team.rate`."""
    import pandas

    # Convert in batches, since the records use several times the memory of their DataFrame.
    frames = [pandas.json_normalize(msgspec.to_builtins(batch)) for batch in _iter_batches(structs)]
    return pandas.concat(frames, ignore_index=True).infer_objects() if frames else pandas.DataFrame()
