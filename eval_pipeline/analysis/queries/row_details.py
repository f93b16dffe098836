"""One visible row of a run, with everything that was stored for it."""

from collections.abc import Sequence
from typing import Any

import msgspec

from eval_pipeline.analysis.queries.row_pages import STATUS_COLUMNS, RowStatus, build_status_sql
from eval_pipeline.analysis.runs.scoring import DETAIL_FIELDS, CheckDefinition, build_scored_sql
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdList
from eval_pipeline.store.runs.rows import AnswerRow
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.case_rows import CASE_SELECT_COLUMNS, decode_case_row
from eval_pipeline.test_sets.cases import Case

_ANSWER_COLUMNS = (
    *("output", "error", "request", "raw", "model", "context", "tool_calls", "conversation", "extra"),
    *("latency_ms", "status", "attempts", "tokens_in", "tokens_cached", "tokens_out", "tokens_reasoning"),
    *("cost_usd", "reused_from"),
)


class CheckResult(msgspec.Struct):
    """One check's result, as the scorer gives it."""

    outcome: str
    # The option that a question's label names, and the answer through its lens.
    label: str | None
    answer: str | None
    right: bool
    near: bool
    # A question's probability, or a metric's score.
    score: float | None
    given_label: str | None
    probabilities: dict[str, float] | None
    reasoning: str | None
    check_error: str | None
    judge_request: str | None
    judge_reply: str | None
    judge_cost: float | None


class RowDetail(msgspec.Struct):
    case: Case
    # The hash of the case's text, which tells whether a later revision has changed it.
    content: int
    status: RowStatus
    # None if the case was not asked.
    answer: AnswerRow | None
    checks: dict[str, CheckResult]


def find_row_detail(
    store: Store,
    db: DatabaseSession,
    run_context: RunContext,
    checks: Sequence[CheckDefinition],
    case_id: int,
    repeat: int,
) -> RowDetail | None:
    """Return the row, or None both for a held-out case and for one that does not exist."""
    extra_columns = STATUS_COLUMNS | {
        "content": "c.content",
        "case": f"row({', '.join(f'c.{name}' for name in CASE_SELECT_COLUMNS)})",
        "stored": f"struct_pack({', '.join(f'{name} := a.{name}' for name in _ANSWER_COLUMNS)})",
    }
    rows: list[tuple[Any, ...]] = db.fetch_rows(
        f"""SELECT "case", content, {build_status_sql(len(checks))}, asked, "stored",
            {", ".join(f"k{index}" for index in range(len(checks)))}
        FROM {
            build_scored_sql(
                store,
                db,
                run_context,
                checks,
                selection=IdList([case_id]),
                carry=extra_columns,
                details=DETAIL_FIELDS,
            )
        }
        WHERE repeat = {repeat} AND NOT held_out"""
    )
    if not rows:
        return None
    cells, content, status, asked, stored, *results = rows[0]
    return RowDetail(
        decode_case_row(cells),
        content,
        status,
        AnswerRow(id=case_id, repeat=repeat, launch=0, **stored) if asked else None,
        {c.check: msgspec.convert(result, CheckResult) for c, result in zip(checks, results, strict=True)},
    )
