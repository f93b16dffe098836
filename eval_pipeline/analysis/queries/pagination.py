"""Pagination, with counts and search over the full list."""

from typing import NamedTuple

import msgspec

from eval_pipeline.analysis.queries.case_text import build_visible_text_sql
from eval_pipeline.store.database import DatabaseSession, quote_literal, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.test_sets.revisions import Revision

PAGE_SIZE = 50
# A list shows only the start of a text, which may be megabytes long.
MAX_PREVIEW_CHARS = 400
# A case's JSON columns, and the list of texts in each.
_SEARCH_COLUMNS = {
    "fields": "fields ->> '$.*'",
    "context": "if(starts_with(context, '['), context ->> '$[*]', [context ->> '$'])",
}


class ResultPage[T](msgspec.Struct):
    items: list[T]
    # From 1. A number past the end gives the last page.
    number: int
    # For each filter, how many entries pass both it and the search.
    counts: dict[str, int]
    total: int

    @property
    def last(self) -> int:
        return max(1, -(-self.total // PAGE_SIZE))

    @property
    def offset(self) -> int:
        return (self.number - 1) * PAGE_SIZE


class PageKey(NamedTuple):
    id: int
    repeat: int
    # Its position in the unfiltered list.
    number: int


def query_page_keys(
    db: DatabaseSession,
    source: str,
    filters: dict[str, str],
    filter_name: str,
    page_number: int,
    *,
    match_sql: str = "true",
) -> ResultPage[PageKey]:
    """Return the keys of the visible rows on the page, so that text is read only for those.

    `source` has the columns id, repeat, position and held_out, and those that the conditions name.
    """
    conditions = ", ".join(
        f"coalesce(({condition}) AND ({match_sql}), false) AS f{index}"
        for index, condition in enumerate(filters.values())
    )
    db.fetch_rows(
        f"""CREATE OR REPLACE TEMP TABLE page_keys AS
        SELECT id, repeat, position, {conditions} FROM {source} WHERE NOT held_out"""
    )
    totals = db.fetch_row(
        f"SELECT {', '.join(f'count(*) FILTER (f{index})' for index in range(len(filters)))} FROM page_keys"
    )
    counts = dict(zip(filters, totals, strict=True))
    page: ResultPage[PageKey] = ResultPage([], 1, counts, counts[filter_name])
    page.number = min(max(page_number, 1), page.last)
    rows = db.fetch_rows(
        f"""SELECT id, repeat, row_number() OVER (ORDER BY position, repeat) AS number FROM page_keys
        QUALIFY f{list(filters).index(filter_name)} ORDER BY number LIMIT {PAGE_SIZE} OFFSET {page.offset}"""
    )
    page.items = [PageKey(*row) for row in rows]
    return page


def build_result_page[T](keys: ResultPage[PageKey], items: list[T]) -> ResultPage[T]:
    return ResultPage(items, keys.number, keys.counts, keys.total)


def build_search_sql(store: Store, db: DatabaseSession, revision: Revision, text: str, *others: str) -> str:
    """Return SQL for whether the visible case `c` or one of `others` contains `text`, ignoring case."""
    if not text:
        return "true"
    search_text, as_json = (
        f"lower({quote_literal(variant)})" for variant in (text, msgspec.json.encode(text).decode()[1:-1])
    )
    # The fast test also matches keys and JSON syntax, so the slow test confirms each match.
    match_sql = " OR ".join(
        f"CASE WHEN contains(lower({column}), {as_json}) "
        f"THEN contains(lower(array_to_string({texts}, chr(10))), {search_text}) END"
        for column, texts in _SEARCH_COLUMNS.items()
    )
    # Through a file, since a join that carries long text runs out of memory.
    matches_path = db.write_parquet(
        f"SELECT id, {match_sql} AS is_match FROM {build_visible_text_sql(store, db, revision)}"
    )
    conditions = [f"c.id IN (SELECT id FROM {scan_parquet(matches_path)} WHERE is_match)"]
    labels = "array_to_string(map_values(c.labels), chr(10))"
    conditions += [f"contains(lower({other}), {search_text})" for other in ("c.reference", labels, *others)]
    return f"({' OR '.join(conditions)})"
