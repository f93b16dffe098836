"""The table that every file format is read into, and the errors that the formats share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from eval_pipeline.errors import InputError
from eval_pipeline.test_sets.cases import MAX_CASE_BYTES, MAX_CASES

MAX_COLUMNS = 2_000
# JSON's escapes can make a case six times as long in the file.
MAX_ROW_CHARACTERS = 8 * MAX_CASE_BYTES

# The cell of a key that one JSON object lacks and others have.
ABSENT: Final = object()

NoticeCallback = Callable[[str], None]
NumberedRow = tuple[int, list[Any]]


@dataclass(frozen=True)
class SourceFile:
    """A file and the user's options for reading it."""

    path: Path
    encoding: str
    notify: NoticeCallback
    # The names for a file without a header.
    columns: Sequence[str] | None = None
    # Columns that the user named, which help to tell the header from a title.
    specified_columns: frozenset[str] = frozenset()

    def build_error(self, problem: str, location: str = "") -> InputError:
        return InputError(f"{self.path}, {location}: {problem}" if location else f"{self.path}: {problem}")

    def report_notice(self, text: str) -> None:
        self.notify(f"{self.path.name}: {text}")

    def build_count_error(self) -> InputError:
        return self.build_error(
            f"there are more than {MAX_CASES:,} cases, the limit for a set. Split the file."
        )

    def build_size_error(self, location: str) -> InputError:
        limit = f"{MAX_CASE_BYTES // 1_000_000} MB ({MAX_CASE_BYTES:,} bytes)"
        return self.build_error(
            f"the case is larger than the limit of {limit}. Shorten or remove it.", location
        )


@dataclass(frozen=True)
class SourceTable:
    """Normalized column names, and numbered rows with one cell per column."""

    names: list[str]
    rows: Iterator[NumberedRow]
    # The unit of the row numbers in messages.
    unit: str = "row"
    # Whether a cell may be other than text: None, ABSENT or any JSON value.
    typed: bool = False
    # Whether the format has native lists, so that text is never parsed as a list.
    has_lists: bool = False


def is_oversized(row: str, delimiters: str) -> bool:
    """Return whether `row` exceeds any valid case.

    Each of `delimiters` can start a value, which uses memory.
    """
    return len(row) >= MAX_ROW_CHARACTERS or (
        len(row) > MAX_CASE_BYTES and sum(map(row.count, delimiters)) > MAX_CASE_BYTES + MAX_COLUMNS
    )


def normalize_name(name: str) -> str:
    return name.strip().lower()


def quote_value(value: str) -> str:
    return repr(value if len(value) <= 60 else value[:57] + "...")


def check_column_names(source: SourceFile, names: Iterable[str], location: str = "") -> list[str]:
    """Return `names` normalized. Raise `InputError` for an invalid or duplicate name, or too many names."""
    normalized: dict[str, None] = {}
    for name in map(normalize_name, names):
        if not name or "\0" in name:
            raise source.build_error(f"{quote_value(name)} cannot name a column. Rename it.", location)
        if name in normalized:
            raise source.build_error(
                f"two columns are named {quote_value(name)}, ignoring case and outer spaces. "
                "Rename or remove one.",
                location,
            )
        normalized[name] = None
    if len(normalized) > MAX_COLUMNS:
        raise source.build_error(
            f"there are more than {MAX_COLUMNS:,} columns, the limit. Remove some.", location
        )
    return list(normalized)
