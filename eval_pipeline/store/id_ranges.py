"""Subsets of a test set, by case id."""

from collections.abc import Sequence
from typing import NamedTuple

_ID_SPACE_SIZE = 2**64
_MAX_INLINE_IDS = 100


class IdRange(NamedTuple):
    """One of several equal ranges of ids. Ids are hashes, so each is a fair sample."""

    # From 0.
    number: int
    range_count: int

    @classmethod
    def from_case_id(cls, case_id: int, range_count: int) -> IdRange:
        return cls(case_id * range_count // _ID_SPACE_SIZE, range_count)

    def split(self, part_count: int) -> list[IdRange]:
        return [
            IdRange(self.number * part_count + index, self.range_count * part_count)
            for index in range(part_count)
        ]

    def filter_sql(self, relation: str) -> str:
        """Return SQL for the rows of `relation` whose `id` is in the range."""
        if self.range_count == 1:
            return relation
        low, high = (
            -(-boundary * _ID_SPACE_SIZE // self.range_count) for boundary in (self.number, self.number + 1)
        )
        return f"(FROM {relation} WHERE id BETWEEN {low}::UBIGINT AND {high - 1}::UBIGINT)"


class IdList(NamedTuple):
    """A few cases, such as those on a page."""

    ids: Sequence[int]

    def filter_sql(self, relation: str) -> str:
        return f"(FROM {relation} WHERE {build_id_filter_sql(self.ids)})"


def build_id_filter_sql(ids: Sequence[int]) -> str:
    if len(ids) > _MAX_INLINE_IDS:
        # Naming each lets DuckDB skip row groups, but takes kilobytes an id.
        return f"id IN (SELECT unnest(string_split('{' '.join(map(str, ids))}', ' '))::UBIGINT)"
    return f"id IN ({', '.join(f'{case_id}::UBIGINT' for case_id in ids)})" if ids else "false"


IdSelection = IdRange | IdList
ALL_IDS = IdRange(0, 1)
