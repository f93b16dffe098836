"""A run's latency, token usage, cost and errors."""

import msgspec

from eval_pipeline.store.database import DatabaseSession, build_union_sql, quote_literal
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs import logs
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import build_cases_sql

_MAX_REPORTED_ERRORS = 10


class RunCost(msgspec.Struct):
    """What the run spent. None where nothing was paid for, or a price is unknown."""

    target: float | None
    judge: float | None
    total: float | None
    # The roles, of "target" and "judge", with calls whose price is unknown.
    unknown: list[str]
    # The target's mean over the answers, reused ones too.
    per_answer: float | None = None


class LatencyStatistics(msgspec.Struct):
    mean: float | None
    p50: float | None
    p95: float | None
    p99: float | None


class TokenTotals(msgspec.Struct):
    input: int | None
    cached: int | None
    output: int | None
    reasoning: int | None


class ErrorCount(msgspec.Struct):
    source: str
    error: str
    cases: int
    # The full message of one visible case.
    example: str | None
    # References of the first few visible cases.
    references: list[str]


class RunUsage(msgspec.Struct, kw_only=True):
    answered: int
    failed: int
    # The count of metric errors on successful answers.
    failed_scores: int
    reused: int
    # The model names that the server reported.
    served_models: list[str]
    cost_usd: RunCost
    latency_ms: LatencyStatistics
    tokens: TokenTotals
    judge_tokens: TokenTotals
    errors: list[ErrorCount]


def _query_spend_by_role(
    store: Store, db: DatabaseSession, run: Run
) -> tuple[float | None, float | None, bool | None, bool | None]:
    rows = build_union_sql([log.build_sql(db, every_attempt=True) for log in logs.list_logs(store, run)])
    return db.fetch_row(
        f"SELECT sum(spent_usd), sum(judge_spent_usd), bool_or(unpriced), bool_or(judge_unpriced) FROM {rows}"
    )


def compute_total_spend(store: Store, db: DatabaseSession, run: Run) -> float:
    target, judge, *_ = _query_spend_by_role(store, db, run)
    return (target or 0) + (judge or 0)


def _compute_cost(store: Store, db: DatabaseSession, run: Run) -> RunCost:
    target, judge, target_unpriced, judge_unpriced = _query_spend_by_role(store, db, run)
    unknown = ["target"] * bool(target_unpriced) + ["judge"] * bool(judge_unpriced)
    total = None if unknown or (target is None and judge is None) else (target or 0) + (judge or 0)
    parts = (None if target_unpriced else target, None if judge_unpriced else judge, total)
    # Sums of floats depend on their order, which a query does not fix.
    target, judge, total = (None if part is None else round(part, 10) for part in parts)
    return RunCost(target, judge, total, unknown)


def compute_run_usage(store: Store, db: DatabaseSession, run_context: RunContext) -> RunUsage:
    answers = logs.get_answer_log(store, run_context.run).build_sql(db)
    tokens = "sum(tokens_in), sum(tokens_cached), sum(tokens_out), sum(tokens_reasoning)"
    answered, failed, reused, models, mean, quantiles, per_answer, *token_sums = db.fetch_row(
        f"""SELECT count(*) FILTER (error IS NULL), count(error), count(reused_from),
            list(DISTINCT model) FILTER (model IS NOT NULL AND error IS NULL),
            round(avg(latency_ms) FILTER (error IS NULL), 3),
            quantile_cont(latency_ms, [0.5, 0.95, 0.99]) FILTER (error IS NULL),
            CASE WHEN bool_and(cost_usd IS NOT NULL) FILTER (error IS NULL)
                THEN round(avg(cost_usd) FILTER (error IS NULL), 12) END,
            {tokens}
        FROM {answers}"""
    )
    scores = {
        check: logs.get_score_log(store, run_context.run, metric.key).build_sql(db)
        for check, metric in run_context.version.metrics.items()
    }
    judged = [scores[check] for check in run_context.version.plan.judged]
    cost = _compute_cost(store, db, run_context.run)
    errors = _count_errors(store, db, run_context, [*[("target", answers)] * bool(failed), *scores.items()])
    cost.per_answer = per_answer
    p50, p95, p99 = [round(value, 3) for value in quantiles] if quantiles else [None] * 3
    return RunUsage(
        answered=answered,
        failed=failed,
        failed_scores=sum(error.cases for error in errors) - failed,
        reused=reused,
        served_models=sorted(models or [])[:10],
        cost_usd=cost,
        latency_ms=LatencyStatistics(mean, p50, p95, p99),
        tokens=TokenTotals(*token_sums),
        judge_tokens=TokenTotals(
            *(db.fetch_row(f"SELECT {tokens} FROM {build_union_sql(judged)}") if judged else [None] * 4)
        ),
        errors=errors[:_MAX_REPORTED_ERRORS],
    )


def _count_errors(
    store: Store, db: DatabaseSession, run_context: RunContext, sources: list[tuple[str, str]]
) -> list[ErrorCount]:
    if not sources:
        return []
    failures = build_union_sql(
        [
            (
                f"(SELECT {quote_literal(name)} AS source, id, error, "
                f"error_summary FROM {rows} WHERE error NOT NULL)"
            )
            for name, rows in sources
        ]
    )
    rows = db.fetch_rows(
        f"""SELECT source, error_summary, count(*), min(left(error, 500)) FILTER (NOT held_out),
            coalesce(list_sort(list_distinct(min(reference, 3) FILTER (NOT held_out))), [])
        FROM {failures} JOIN {build_cases_sql(store, run_context.revision)} USING (id)
        GROUP BY ALL ORDER BY 3 DESC, 1, 2"""
    )
    return [ErrorCount(*row) for row in rows]
