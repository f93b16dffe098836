"""Votes on a visible label, from each version and from each case's duplicates.

A vote has a `weight`, gives the fraction `on_label` to the label, and the rest to `others`.
"""

import dataclasses
from collections.abc import Collection

from eval_pipeline.analysis.gate.pairing import build_shared_cases_sql
from eval_pipeline.analysis.runs.scoring import (
    CheckDefinition,
    QuestionDefinition,
    build_scored_sql,
    get_checks,
)
from eval_pipeline.analysis.test_sets.near_duplicates import NearDuplicateIndex
from eval_pipeline.plans.versions import MetricDefinition
from eval_pipeline.store.database import (
    DatabaseSession,
    build_empty_sql,
    quote_literal,
    scan_json_lines,
    scan_parquet,
)
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext

_ALTERNATIVES_TYPE = "STRUCT(answer VARCHAR, share DOUBLE, twin VARCHAR, same BOOLEAN)[]"
EMPTY_VOTES_SQL = build_empty_sql(
    {"id": "UBIGINT", "check": "VARCHAR", "version": "INTEGER", "weight": "DOUBLE", "answer": "VARCHAR"}
    | {"agrees": "BOOLEAN", "has_probability": "BOOLEAN", "on_label": "DOUBLE", "others": _ALTERNATIVES_TYPE}
)

# Less than a version's weight, so that of two duplicates the one a version agrees with is not suspected.
_DUPLICATE_WEIGHT = 0.5
_MIN_PROBABILITY = 0.01
_MAX_SUGGESTION_LENGTH = 200


def can_suggest_label(check: CheckDefinition) -> bool:
    """Return whether a version's answer for `check` can be used as a label."""
    if isinstance(check, QuestionDefinition):
        return True
    return check.spec.type in ("exact_match", "number_match") and not check.spec.per_turn


def build_version_votes_sql(
    store: Store,
    db: DatabaseSession,
    run_context: RunContext,
    version_index: int,
    check_names: Collection[str],
) -> dict[str, str]:
    """Return a relation for each of the lower-case `check_names`, over cases unchanged since the run."""
    all_checks = get_checks(run_context.version).values()
    checks = [
        check for check in all_checks if check.check.lower() in check_names and can_suggest_label(check)
    ]
    shared = build_shared_cases_sql(
        store, run_context, dataclasses.replace(run_context, revision=run_context.labels)
    )
    extra_columns = {
        f"chances{index}": f"a.readings[{check.index + 1}].probabilities"
        for index, check in enumerate(checks)
        if isinstance(check, QuestionDefinition)
    }
    extra_columns |= {"output": "a.output"} if len(extra_columns) < len(checks) else {}
    scored = build_scored_sql(
        store, db, run_context, checks, cases=f"(FROM {shared} WHERE NOT held_out)", carry=extra_columns
    )
    # Scored once for all checks. Rows hold all their probabilities, so row groups are small.
    stored, votes = scan_parquet(db.write_parquet(f"FROM {scored}", 4096)), {}
    for index, check in enumerate(checks):
        if isinstance(check, QuestionDefinition):
            check_votes = _build_question_votes_sql(
                f"(SELECT id, chances{index} AS chances, k{index} AS k0 FROM {stored})"
            )
        else:
            check_votes = _build_metric_votes_sql(
                db, check, f"(SELECT id, output, k{index} AS k0 FROM {stored})"
            )
        name = check.check.lower()
        voter_columns = (
            f'{quote_literal(name)} AS "check", {version_index} '
            f"AS version, {1 / run_context.run.repeats} AS weight"
        )
        votes[name] = (
            f"(SELECT * REPLACE (others::{_ALTERNATIVES_TYPE} AS "
            f"others), {voter_columns} FROM ({check_votes}))"
        )
    return votes


def _build_alternative_sql(answer: str, fraction: str = "1.0", twin: str = "NULL", same: str = "NULL") -> str:
    return f"{{'answer': {answer}, 'share': {fraction}, 'twin': {twin}, 'same': {same}}}"


def _build_question_votes_sql(scored: str) -> str:
    alternatives = (
        f"[{_build_alternative_sql('entry.key', 'entry.value')} FOR entry IN map_entries(chances) "
        f"IF entry.key != label AND (entry.value >= {_MIN_PROBABILITY} OR entry.key = answer)]"
    )
    return (
        f"""SELECT id, answer, "right" AS agrees, chances IS NOT NULL AS has_probability,
        CASE WHEN chances IS NULL THEN "right"::DOUBLE ELSE coalesce(chances[label], 0) END AS on_label,
        CASE WHEN chances IS NOT NULL THEN {alternatives} WHEN NOT "right" THEN """
        f"""[{_build_alternative_sql("answer")}] END AS others
        FROM (SELECT id, chances, k0.* FROM {scored})
        WHERE outcome = 'unsure' OR (outcome = 'scored' AND answer IS NOT NULL)"""
    )


def _build_metric_votes_sql(db: DatabaseSession, check: MetricDefinition, scored: str) -> str:
    # Slow to import, and most sets have only questions.
    from eval_pipeline.metrics.scorers.numbers import find_last_number
    from eval_pipeline.metrics.scorers.patterns import build_extractor

    extract = build_extractor(check.spec.extract) if check.spec.extract else str.strip

    def extract_answer(output: str) -> str:
        if check.spec.type == "exact_match":
            return extract(output)
        number = find_last_number(extract(output))
        return "" if number is None else f"{number.normalize():f}"

    rows = f"{scored} WHERE k0.outcome = 'scored'"
    misses = db.stream_rows(f"""SELECT id, coalesce(output, '') FROM {rows} AND NOT k0."right" """)
    answers = db.spool_records(
        {"id": case_id, "answer": answer}
        for case_id, output in misses
        if 0 < len(answer := extract_answer(output)) <= _MAX_SUGGESTION_LENGTH
    )
    return f"""SELECT *, answer IS NULL AS agrees, false AS has_probability, agrees::DOUBLE AS on_label,
        CASE WHEN NOT agrees THEN [{_build_alternative_sql("answer")}] END AS others
        FROM (SELECT id, NULL AS answer FROM {rows} AND k0."right"
            UNION ALL FROM {scan_json_lines(answers, {"id": "UBIGINT", "answer": "VARCHAR"})})"""


def build_duplicate_votes_sql(duplicate_index: NearDuplicateIndex, labels: str) -> str:
    """Return one combined vote from a case's duplicates, where their labels differ.

    `labels` must contain only visible cases.
    """
    others = _build_alternative_sql("top.label", "top.cases / (total - 1)", "top.reference", "top.same")
    return f"""(WITH labelled AS (SELECT l.*, text FROM {labels} l JOIN {duplicate_index.texts} USING (id)
            WHERE text IN (SELECT text FROM {duplicate_index.texts} GROUP BY text HAVING count(*) > 1
                UNION ALL SELECT text FROM {duplicate_index.near})),
        own AS (SELECT text, "check", folded, free_text, min(label) AS label, count(*) AS cases,
            min(reference) AS reference FROM labelled GROUP BY ALL),
        around AS (SELECT text, "check", folded, min(label) AS label, sum(cases) AS cases,
                arg_min(reference, (NOT same, reference)) AS reference, bool_or(same) AS same
            FROM (SELECT *, true AS same FROM own UNION ALL
                SELECT own.* REPLACE (other AS text), false FROM own JOIN {duplicate_index.near} USING (text)
                WHERE NOT free_text) GROUP BY ALL),
        disputed AS (SELECT text, "check", sum(cases) AS total, max_by(around, (cases, folded), 3) AS tops
            FROM around GROUP BY ALL HAVING count(*) > 1)
        SELECT id, "check", {_DUPLICATE_WEIGHT} AS weight, false AS agrees, false AS has_probability,
            (cases - 1) / (total - 1) AS on_label,
            [{others} FOR top IN tops IF top.folded != labelled.folded]::{_ALTERNATIVES_TYPE} AS others
        FROM labelled JOIN disputed USING (text, "check") JOIN around USING (text, "check", folded))"""
