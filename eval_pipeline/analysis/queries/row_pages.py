"""A run's visible rows, paginated."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from eval_pipeline.analysis.queries.pagination import (
    MAX_PREVIEW_CHARS,
    ResultPage,
    build_result_page,
    build_search_sql,
    query_page_keys,
)
from eval_pipeline.analysis.queries.run_rows import CASE_ID_SQL
from eval_pipeline.analysis.runs.scoring import CheckDefinition, build_scored_sql
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdList
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.case_rows import decode_fields

RowStatus = Literal["error", "failed", "not_run", "passed", "not_scored"]
ROW_FILTERS = {
    "all": "true",
    "passed": "status = 'passed'",
    "failed": "status = 'failed'",
    "errors": "status = 'error'",
}


class RowSummary(msgspec.Struct):
    number: int
    case_id: str
    repeat: int
    reference: str
    fields: dict[str, str]
    status: RowStatus
    # The reply, or the error in its place.
    output: str | None
    latency_ms: float | None
    # Each question, its answer through its lens, and whether that is wrong.
    answers: list[tuple[str, str, bool]]


def build_status_sql(check_count: int) -> str:
    """Return SQL for a row's status. Requires the columns `asked` and `error`.

    A row passes if it is right on every check that scores it.
    """

    def any_check_sql(condition: str) -> str:
        return " OR ".join(f"({condition.replace('#', f'k{index}')})" for index in range(check_count))

    wrong = any_check_sql("""#.outcome = 'scored' AND NOT #."right" """)
    return f"""CASE WHEN error IS NOT NULL OR {any_check_sql("#.outcome = 'failed'")} THEN 'error'
        WHEN {wrong} THEN 'failed' WHEN NOT asked OR {any_check_sql("#.outcome = 'not_run'")} THEN 'not_run'
        WHEN {any_check_sql("#.outcome = 'scored'")} THEN 'passed' ELSE 'not_scored' END"""


STATUS_COLUMNS = {"asked": "a.id IS NOT NULL", "error": "a.error"}


def query_row_page(
    store: Store,
    db: DatabaseSession,
    run_context: RunContext,
    checks: Sequence[CheckDefinition],
    filter_name: str,
    search: str,
    page_number: int,
) -> ResultPage[RowSummary]:
    status = build_status_sql(len(checks))
    search_sql = build_search_sql(store, db, run_context.revision, search, "a.output", "a.error")
    extra_columns = STATUS_COLUMNS | {"position": "c.position", "is_match": search_sql}
    source = (
        f"(SELECT *, {status} AS status FROM "
        f"{build_scored_sql(store, db, run_context, checks, carry=extra_columns)})"
    )
    keys = query_page_keys(db, source, ROW_FILTERS, filter_name, page_number, match_sql="is_match")

    extra_columns = STATUS_COLUMNS | {
        "case_id": CASE_ID_SQL,
        "reference": "c.reference",
        "fields": "c.fields",
    }
    extra_columns |= {
        "reply": f"left(coalesce(a.error, a.output), {MAX_PREVIEW_CHARS})",
        "latency_ms": "a.latency_ms",
    }
    selection = IdList([key.id for key in keys.items])
    answers = ", ".join(
        f"""(CASE WHEN k{index}.outcome = 'unsure' THEN 'Unsure' ELSE k{index}.answer END,
            k{index}.outcome = 'scored' AND NOT k{index}."right")"""
        for index in range(len(checks))
    )
    rows = db.fetch_rows(
        f"""SELECT id, repeat, case_id, reference, fields, {status}, reply, latency_ms, [{answers}]
        FROM {build_scored_sql(store, db, run_context, checks, selection=selection, carry=extra_columns)}"""
    )
    by_key = {(row[0], row[1]): row[2:] for row in rows}
    summaries = []
    for key in keys.items:
        case_id, reference, fields, state, reply, latency, results = by_key[key.id, key.repeat]
        row_answers = [
            (c.check, answer, wrong) for c, (answer, wrong) in zip(checks, results, strict=True) if answer
        ]
        summaries.append(
            RowSummary(
                key.number,
                case_id,
                key.repeat,
                reference,
                decode_fields(fields),
                state,
                reply,
                latency,
                row_answers,
            )
        )
    return build_result_page(keys, summaries)
