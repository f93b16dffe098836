"""The visible cases behind a comparison's counts."""

from collections.abc import Collection, Mapping
from typing import Literal

import msgspec

from eval_pipeline.analysis.gate.pairing import SharedCheck, build_paired_sql, build_transition_sql
from eval_pipeline.analysis.queries.pagination import ResultPage, build_result_page, query_page_keys
from eval_pipeline.analysis.queries.run_rows import CASE_ID_SQL
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdList
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.case_rows import decode_fields
from eval_pipeline.store.test_sets.revisions import build_cases_sql

TransitionKind = Literal["newly_wrong", "fixed", "near_edge", "any_change"]


class RunCaseResult(msgspec.Struct):
    # A question's answer, or the output that a metric scored.
    output: str | None
    right: bool
    # A question's probability, or a metric's score.
    score: float | None
    reasoning: str | None


class CaseTransition(msgspec.Struct):
    case_id: str
    reference: str
    repeat: int
    fields: dict[str, str]
    label: str | None
    near_edge: bool
    a: RunCaseResult
    b: RunCaseResult


def _build_transition_filters() -> dict[str, str]:
    broke, fixed, near = (build_transition_sql(transition, 0) for transition in ("broke", "fixed", "near"))
    other_outcome = f"{build_transition_sql('labelled', 0)} AND a.k0.outcome != b.k0.outcome"
    return {
        "newly_wrong": broke,
        "fixed": fixed,
        "near_edge": f"{near} AND ({broke} OR {fixed})",
        "any_change": f"{build_transition_sql('changed', 0)} OR ({other_outcome})",
    }


def _read_transitions(
    store: Store,
    db: DatabaseSession,
    baseline: RunContext,
    candidate: RunContext,
    check: SharedCheck,
    keys: Collection[tuple[int, int]],
) -> list[CaseTransition]:
    """Return the cases for the (id, repeat) `keys`. Fields may be long, so they are not joined."""
    selection, details = (
        IdList(sorted({numeric_id for numeric_id, _ in keys})),
        ("given_label", "reasoning", "check_error"),
    )
    extra_columns = {name: f"c.{name}" for name in ("reference", "position")} | {"case_id": CASE_ID_SQL}
    extra_columns["reply"] = "coalesce(a.output, a.error)"
    sides = ", ".join(
        (
            f"""(CASE WHEN {alias}.k0.outcome = 'unsure' THEN 'Unsure' ELSE """
            f"""coalesce({alias}.k0.answer, {alias}.reply) END,
            {alias}.k0."right", {alias}.k0.score, coalesce({alias}.k0.reasoning, {alias}.k0.check_error))"""
        )
        for alias in "ab"
    )
    rows = db.fetch_rows(
        f"""SELECT id, b.case_id, b.reference, repeat, b.k0.given_label, """
        f"""{build_transition_sql("near", 0)}, {sides}
        FROM {
            build_paired_sql(
                store, db, baseline, candidate, [check], extra_columns, details=details, selection=selection
            )
        }
        WHERE NOT b.held_out ORDER BY b.position, repeat"""
    )
    fields = dict(
        db.fetch_rows(
            f"SELECT id, fields FROM {selection.filter_sql(build_cases_sql(store, candidate.revision))}"
        )
    )
    return [
        CaseTransition(
            case_id,
            reference,
            repeat,
            decode_fields(fields[numeric_id]),
            label,
            near,
            RunCaseResult(*baseline_result),
            RunCaseResult(*candidate_result),
        )
        for numeric_id, case_id, reference, repeat, label, near, baseline_result, candidate_result in rows
        if (numeric_id, repeat) in keys
    ]


def _build_all_pairs_sql(
    store: Store,
    db: DatabaseSession,
    baseline: RunContext,
    candidate: RunContext,
    check: SharedCheck,
    conditions: Mapping[str, str],
) -> str:
    """Return SQL for every pair, with one column for each of `conditions`."""
    columns = ", ".join(f"{condition} AS {name}" for name, condition in conditions.items())
    return f"""(SELECT id, repeat, b.position, b.held_out, {columns}
        FROM {build_paired_sql(store, db, baseline, candidate, [check], {"position": "c.position"})})"""


def list_case_transitions(
    store: Store,
    db: DatabaseSession,
    baseline: RunContext,
    candidate: RunContext,
    check: SharedCheck,
    transition_kind: TransitionKind,
    limit: int,
) -> list[CaseTransition]:
    pairs = _build_all_pairs_sql(
        store, db, baseline, candidate, check, {"wanted": _build_transition_filters()[transition_kind]}
    )
    limit_clause = f"ORDER BY position, repeat LIMIT {limit}"
    keys = db.fetch_rows(f"SELECT id, repeat FROM {pairs} WHERE NOT held_out AND wanted {limit_clause}")
    return _read_transitions(store, db, baseline, candidate, check, set(keys))


def query_transition_page(
    store: Store,
    db: DatabaseSession,
    baseline: RunContext,
    candidate: RunContext,
    check: SharedCheck,
    transition_kind: str,
    page_number: int,
) -> ResultPage[CaseTransition]:
    """Return a page of the cases of one transition kind, with the count for each kind."""
    pairs = _build_all_pairs_sql(store, db, baseline, candidate, check, _build_transition_filters())
    keys = query_page_keys(
        db, pairs, {name: name for name in _build_transition_filters()}, transition_kind, page_number
    )
    return build_result_page(
        keys,
        _read_transitions(
            store, db, baseline, candidate, check, {(key.id, key.repeat) for key in keys.items}
        ),
    )
