"""A run as a table: one row for each visible case and check, or one for each check."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from eval_pipeline.analysis.queries.case_text import build_field_sql, build_visible_text_sql
from eval_pipeline.analysis.runs.scoring import (
    DETAIL_FIELDS,
    OUTCOMES,
    build_scored_sql,
    build_unpivot_sql,
    get_checks,
)
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.analysis.shards import build_ordered_relations
from eval_pipeline.plans.questions import UNSURE
from eval_pipeline.store.database import DatabaseSession, quote_list
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import ALL_IDS, IdRange
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import build_labelled_sql


class TypedRows(NamedTuple):
    # Name to DuckDB type. A JSON column's values are Python objects.
    columns: dict[str, str]
    rows: Iterable[Sequence[Any]]


class SqlColumn(NamedTuple):
    type: str
    sql: str


CASE_ID_SQL = "printf('%016x', c.id)"

_CASE_COLUMNS = {"group": "VARCHAR", "cluster": "VARCHAR", "tags": "JSON", "context": "JSON"}
_CALL_COLUMNS = {"latency_ms": "DOUBLE", "cost_usd": "DOUBLE"}
_FULL_CALL_COLUMNS = {
    **dict.fromkeys(("request", "raw", "model", "reused_from"), "VARCHAR"),
    **dict.fromkeys(("tool_calls", "conversation", "extra"), "JSON"),
    **dict.fromkeys(
        ("status", "attempts", "tokens_in", "tokens_cached", "tokens_out", "tokens_reasoning"), "BIGINT"
    ),
}


def _build_visible_scored_sql(
    store: Store,
    db: DatabaseSession,
    run_context: RunContext,
    cases: str,
    case_columns: Sequence[str],
    id_range: IdRange,
    *,
    full: bool,
) -> str:
    """Return a row per visible case and repeat: the inputs of `build_result_columns` and `case_columns`."""
    extra_columns = {name: f'c."{name}"' for name in ("reference", "position", *_CASE_COLUMNS, *case_columns)}
    extra_columns |= {name: f"a.{name}" for name in _CALL_COLUMNS}
    extra_columns |= {"case_id": CASE_ID_SQL, "reply": "a.output", "call_error": "a.error"}
    if full:
        extra_columns |= {name: f"a.{name}" for name in (*_FULL_CALL_COLUMNS, "started")} | {
            "retrieved": "a.context"
        }
    details = [name for name in DETAIL_FIELDS if full or not name.startswith("judge_")]
    checks = list(get_checks(run_context.version).values())
    scored = build_scored_sql(
        store, db, run_context, checks, cases=cases, selection=id_range, carry=extra_columns, details=details
    )
    return f"(FROM {scored} WHERE NOT held_out)"


def build_visible_results_sql(store: Store, db: DatabaseSession, run_context: RunContext) -> str:
    """Return a relation for `build_result_columns`: one row per visible case, repeat and check."""
    cases = build_labelled_sql(store, run_context.revision, run_context.labels)
    return build_unpivot_sql(
        _build_visible_scored_sql(store, db, run_context, cases, ["fields"], ALL_IDS, full=True),
        len(run_context.version.plan.checks),
    )


def build_result_columns(run_context: RunContext, *, full: bool) -> dict[str, SqlColumn]:
    is_question, scored = f"k < {len(run_context.version.plan.questions)}", "outcome = 'scored'"
    answer = f"coalesce(answer, CASE WHEN score IS NOT NULL THEN '{UNSURE}' END, reply)"
    no_option = f"{is_question} AND {scored} AND answer IS NULL"
    columns = {
        "case_id": ("VARCHAR", "case_id"),
        "reference": ("VARCHAR", "reference"),
        "repeat": ("BIGINT", "repeat"),
        "check": ("VARCHAR", f"({quote_list(get_checks(run_context.version))})[k + 1]"),
        **{name: (sql_type, f'"{name}"') for name, sql_type in _CASE_COLUMNS.items()},
        "label": ("VARCHAR", "coalesce(label, given_label)"),
        "output": ("VARCHAR", f"CASE WHEN {is_question} THEN {answer} ELSE reply END"),
        "outcome": ("VARCHAR", "outcome"),
        "right": ("BOOLEAN", f'CASE WHEN {scored} THEN "right" END'),
        "score": ("DOUBLE", f'CASE WHEN {scored} THEN if({is_question}, "right"::DOUBLE, score) END'),
        "reasoning": ("VARCHAR", f"if({no_option}, 'The reply names no option.', reasoning)"),
        "probability": ("DOUBLE", f"CASE WHEN {is_question} THEN score END"),
        "probabilities": ("JSON", "probabilities::JSON"),
        "error": ("VARCHAR", "coalesce(call_error, check_error)"),
        **{name: (sql_type, name) for name, sql_type in _CALL_COLUMNS.items()},
    }
    if full:
        columns |= {
            **{name: (sql_type, name) for name, sql_type in _FULL_CALL_COLUMNS.items()},
            "reply": ("VARCHAR", "reply"),
            "retrieved_context": ("JSON", "retrieved"),
            "started": (
                "VARCHAR",
                "strftime(make_timestamp((started * 1e6)::BIGINT), '%Y-%m-%dT%H:%M:%S.%fZ')",
            ),
            "judge_request": ("VARCHAR", "judge_request"),
            "judge_reply": ("VARCHAR", "judge_reply"),
            "judge_cost_usd": ("DOUBLE", "judge_cost"),
        }
    return {name: SqlColumn(*column) for name, column in columns.items()}


def query_run_rows(
    store: Store, db: DatabaseSession, run_context: RunContext, *, misses: bool, full: bool
) -> TypedRows:
    result_columns = [
        (name, column)
        for name, column in build_result_columns(run_context, full=full).items()
        if name not in _CASE_COLUMNS or getattr(run_context.labels.layout, name)
    ]
    fields = [
        (
            f"field.{name}" if name.lower() in dict(result_columns) else name,
            SqlColumn("VARCHAR", f"field{index}"),
        )
        for index, name in enumerate(run_context.revision.layout.fields)
    ]
    # The fields follow the columns that name the row.
    columns = dict([*result_columns[:4], *fields, *result_columns[4:]])
    texts = {
        f"field{index}": build_field_sql(name)
        for index, name in enumerate(run_context.revision.layout.fields)
    }
    field_columns = "".join(f", {value} AS {name}" for name, value in texts.items())
    visible = build_visible_text_sql(
        store, db, run_context.revision, build_labelled_sql(store, run_context.revision, run_context.labels)
    )
    scored = partial(
        _build_visible_scored_sql,
        store,
        db,
        run_context,
        f"(SELECT * {field_columns} FROM {visible} c)",
        list(texts),
        full=full,
    )
    select = ", ".join(column.sql for column in columns.values())
    wrong = """WHERE outcome = 'scored' AND NOT "right" """ if misses else ""
    # Sorted before each case is repeated for every check, which would multiply the text.
    queries = [
        f"SELECT {select} FROM {build_unpivot_sql(relation, len(run_context.version.plan.checks))} {wrong}"
        for relation in build_ordered_relations(store, db, run_context, scored)
    ]
    rows = chain.from_iterable(map(db.stream_rows, queries))
    return decode_json_columns({name: column.type for name, column in columns.items()}, rows)


def decode_json_columns(columns: dict[str, str], rows: Iterator[tuple[Any, ...]]) -> TypedRows:
    return TypedRows(
        columns,
        _iter_decoded_rows(
            rows, [index for index, sql_type in enumerate(columns.values()) if sql_type == "JSON"]
        ),
    )


def _iter_decoded_rows(rows: Iterator[tuple[Any, ...]], json_indices: list[int]) -> Iterator[list[Any]]:
    for values in rows:
        row = list(values)
        for index in json_indices:
            if isinstance(row[index], str):
                row[index] = msgspec.json.decode(row[index])
        yield row


_COUNT_COLUMNS = ("right", *reversed(OUTCOMES), "no_valid_answer", "abstained")
EVALUATION_COLUMNS = {
    **dict.fromkeys(("check", "title", "type"), "VARCHAR"),
    **dict.fromkeys(("rate", "range_low", "range_high", "mean_score", "threshold"), "DOUBLE"),
    **dict.fromkeys((*_COUNT_COLUMNS, "holdout_scored", "holdout_right"), "BIGINT"),
    "holdout_rate": "DOUBLE",
}


def build_evaluation_rows(summary: RunSummary) -> TypedRows:
    rows = []
    for check, result in summary.checks.items():
        holdout_counts = result.holdout
        rates = (result.rate, *(result.range or (None, None)), result.mean_score, result.threshold)
        holdout = (
            (holdout_counts.scored, holdout_counts.right, holdout_counts.rate)
            if holdout_counts
            else (None, None, None)
        )
        counts = (getattr(result, name) for name in _COUNT_COLUMNS)
        rows.append((check, result.title, result.type, *rates, *counts, *holdout))
    return TypedRows(EVALUATION_COLUMNS, rows)
