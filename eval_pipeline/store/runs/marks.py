"""People's marks of a run's judged rows."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from eval_pipeline.store import files
from eval_pipeline.store.home import Store
from eval_pipeline.store.locks import lock_file
from eval_pipeline.store.runs.records import Run, find_run, get_run_directory

MarkValue = Literal["pass", "fail", "skip"]

MARK_COLUMNS = {"id": "UBIGINT", "repeat": "INTEGER"} | dict.fromkeys(
    ("fingerprint", "mark", "author", "time"), "VARCHAR"
)


class HumanMark(msgspec.Struct):
    id: int
    repeat: int
    # Of what was judged, so that the mark holds wherever the same row is judged again.
    fingerprint: str
    mark: MarkValue
    author: str
    time: str


def _get_file_name(key: str) -> str:
    # A metric's key leaves out its threshold.
    return f"marks/{key}.json"


def read_marks(store: Store, run: Run, key: str) -> list[HumanMark]:
    """Return the marks for metric `key`, oldest first, including superseded ones."""
    return files.find_record(get_run_directory(store, run.id) / _get_file_name(key), list[HumanMark]) or []


def list_marked_runs(store: Store, test_set: str, key: str) -> list[Run]:
    """Return the runs of `test_set` that have marks for metric `key`, newest first."""
    runs = (
        find_run(store, path.parents[1].name) for path in store.home.glob(f"runs/[!.]*/{_get_file_name(key)}")
    )
    return sorted((run for run in runs if run and run.set == test_set), key=lambda run: run.created)[::-1]


def record_marks(store: Store, run: Run, key: str, marks: Sequence[HumanMark]) -> None:
    with lock_file(store.prepare_lock_path("marks")):
        if find_run(store, run.id):
            files.write_record(
                get_run_directory(store, run.id) / _get_file_name(key), [*read_marks(store, run, key), *marks]
            )
