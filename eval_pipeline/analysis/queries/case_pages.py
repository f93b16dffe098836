"""A revision's visible cases, by page or by id."""

from collections.abc import Sequence

import msgspec

from eval_pipeline.analysis.queries.pagination import (
    ResultPage,
    build_result_page,
    build_search_sql,
    query_page_keys,
)
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import build_id_filter_sql
from eval_pipeline.store.test_sets.case_rows import CASE_SELECT_COLUMNS, decode_case_row
from eval_pipeline.store.test_sets.revisions import Revision, build_labelled_sql
from eval_pipeline.test_sets.cases import Case

CASE_FILTERS = {"all": "true", "unconfirmed": "len(unconfirmed) > 0", "unlabelled": "cardinality(labels) = 0"}


class VisibleCase(msgspec.Struct):
    id: int
    # The hash of the case's text.
    content: int
    case: Case

    @property
    def case_id(self) -> str:
        return f"{self.id:016x}"


def find_visible_cases(
    store: Store, db: DatabaseSession, revision: Revision, ids: Sequence[int]
) -> list[VisibleCase]:
    """Return the cases in `ids` that exist and are not held out."""
    rows = db.fetch_rows(
        f"""SELECT id, content, {", ".join(CASE_SELECT_COLUMNS)} FROM {build_labelled_sql(store, revision)}
        WHERE {build_id_filter_sql(ids)} AND NOT held_out ORDER BY position"""
    )
    return [VisibleCase(row[0], row[1], decode_case_row(row[2:])) for row in rows]


def query_case_page(
    store: Store, db: DatabaseSession, revision: Revision, filter_name: str, search: str, page_number: int
) -> ResultPage[VisibleCase]:
    search_sql = build_search_sql(store, db, revision, search)
    source = f"(SELECT *, 1 AS repeat, {search_sql} AS is_match FROM {build_labelled_sql(store, revision)} c)"
    keys = query_page_keys(db, source, CASE_FILTERS, filter_name, page_number, match_sql="is_match")
    return build_result_page(keys, find_visible_cases(store, db, revision, [key.id for key in keys.items]))
