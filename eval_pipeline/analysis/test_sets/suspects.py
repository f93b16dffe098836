"""Ranks the visible labels that the stored evidence contradicts."""

from collections.abc import Sequence
from typing import NamedTuple

from eval_pipeline.analysis.runs.scoring import QuestionDefinition, build_parse_label_sql, get_checks
from eval_pipeline.analysis.test_sets.label_votes import (
    EMPTY_VOTES_SQL,
    build_duplicate_votes_sql,
    build_version_votes_sql,
)
from eval_pipeline.analysis.test_sets.near_duplicates import NearDuplicateIndex
from eval_pipeline.plans.questions import ChoiceQuestion, YesNoQuestion
from eval_pipeline.plans.versions import Version
from eval_pipeline.statistics.numeric import TOLERANCE
from eval_pipeline.store.database import (
    DatabaseSession,
    build_union_sql,
    quote_literal,
    scan_json_lines,
    scan_parquet,
)
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets import label_confirmations
from eval_pipeline.store.test_sets.revisions import (
    Revision,
    build_cases_sql,
    build_label_lookup_sql,
    build_labelled_sql,
)
from eval_pipeline.test_sets.cases import ANY_CHECK


class LabelCheck(NamedTuple):
    """A check whose labels can be suspected, as the newest version that has it reads them."""

    check: str
    label_keys: tuple[str, ...]
    question: ChoiceQuestion | YesNoQuestion | None = None
    # Free-text labels may validly differ between near-duplicates, and one version is too little evidence.
    free_text: bool = False


class SuspectEvidence(NamedTuple):
    """The evidence against one label."""

    id: int
    reference: str
    fields: str
    context: str | None
    check: str
    label: str
    suggested: str
    score: float
    # The count of versions that answered the case, and of those that gave the suggested answer.
    versions: int
    backers: int
    # The mean probabilities, over the versions that give any.
    with_probability: int
    label_probability: float | None
    suggested_probability: float | None
    # A duplicate case with the suggested label, and whether its text is identical.
    twin: str | None
    same: bool | None


class SuspectCounts(NamedTuple):
    check: str
    suspected: int
    labelled: int


def get_label_checks(revision: Revision, versions: Sequence[Version]) -> dict[str, LabelCheck]:
    """Return the checks by lower-case name. A label that no version uses is its own check."""
    label_checks = {}
    for version in sorted(versions, key=lambda version: version.created):
        for check, definition in get_checks(version).items():
            question = definition.question if isinstance(definition, QuestionDefinition) else None
            if definition.label_keys:
                label_checks[check.lower()] = LabelCheck(
                    check, definition.label_keys, question, question is None
                )
    used_keys = {key for label_check in label_checks.values() for key in label_check.label_keys}
    unused_keys = {
        "expected" if key == ANY_CHECK else key: key for key in revision.layout.checks if key not in used_keys
    }
    return {check: LabelCheck(check, (key,)) for check, key in unused_keys.items()} | label_checks


def _build_parse_sql(label_check: LabelCheck, text: str) -> str:
    return build_parse_label_sql(label_check.question, text) if label_check.question else text


def build_visible_labels_sql(store: Store, revision: Revision, label_checks: Sequence[LabelCheck]) -> str:
    """Return SQL for the visible confirmed labels: raw (`given`), parsed (`label`) and `folded`."""
    raw_labels = [build_label_lookup_sql(label_check.label_keys) for label_check in label_checks]
    columns = {
        '"check"': [quote_literal(label_check.check.lower()) for label_check in label_checks],
        "free_text": [str(label_check.free_text) for label_check in label_checks],
        "given": raw_labels,
        "reading": list(map(_build_parse_sql, label_checks, raw_labels, strict=False)),
    }
    select_list = ", ".join(f"unnest([{', '.join(values)}]) AS {name}" for name, values in columns.items())
    return (
        f"""(SELECT * EXCLUDE (reading), coalesce(reading, given) AS label, lower(label) AS folded
        FROM (SELECT id, content, reference, {select_list} FROM """
        f"""{build_labelled_sql(store, revision)} WHERE NOT held_out)
        WHERE given IS NOT NULL)"""
    )


def rank_suspects(
    store: Store,
    db: DatabaseSession,
    revision: Revision,
    label_checks: Sequence[LabelCheck],
    runs: Sequence[RunContext],
    duplicate_index: NearDuplicateIndex,
    limit: int | None,
) -> tuple[list[SuspectEvidence], list[SuspectCounts]]:
    """Return the top `limit` suspects, and the counts per check. `runs` holds one run per version."""
    if not label_checks:
        return [], []
    labels = scan_parquet(db.write_parquet(f"FROM {build_visible_labels_sql(store, revision, label_checks)}"))
    by_check = {label_check.check.lower(): label_check for label_check in label_checks}
    version_votes = [
        build_version_votes_sql(store, db, run_context, index, by_check)
        for index, run_context in enumerate(runs)
    ]
    duplicate_votes = scan_parquet(
        db.write_parquet(f"FROM {build_duplicate_votes_sql(duplicate_index, labels)}")
    )
    confirmations = scan_json_lines(
        db.spool_records(label_confirmations.read_confirmations(store, revision.set)),
        label_confirmations.CONFIRMATION_COLUMNS,
    )
    outvoted = []
    # A check at a time, since many at once run out of memory.
    for check, label_check in by_check.items():
        check_labels, check_duplicates = (
            f'(FROM {rows} WHERE "check" = {quote_literal(check)})' for rows in (labels, duplicate_votes)
        )
        votes = build_union_sql(
            [
                EMPTY_VOTES_SQL,
                check_duplicates,
                *(by_name[check] for by_name in version_votes if check in by_name),
            ]
        )
        outvoted.append(
            db.write_parquet(_build_outvoted_sql(label_check, check_labels, votes, confirmations))
        )
    suspects = scan_parquet(*outvoted)
    totals = f"""(FROM (SELECT "check", count(*) AS suspected FROM {suspects} GROUP BY ALL)
        JOIN (SELECT "check", count(*) AS labelled FROM {labels} GROUP BY ALL) USING ("check"))"""
    # Where many of a check's labels are disputed, the versions are the likelier to be wrong.
    score = "round(doubt * (1 - suspected / (labelled + 1)), 12) AS score"
    order = 'ORDER BY score DESC, versions DESC, same DESC, reference, "check"'
    top_suspects = f"""(SELECT *, {score} FROM {suspects} JOIN {totals} USING ("check") {order}
        {"" if limit is None else f"LIMIT {limit}"})"""
    rows = db.fetch_rows(
        f"""SELECT id, reference, fields, context, "check", given, suggested, score, versions, backers,
        with_probability, label_probability, coalesce(rival_probability, 0) / probable, twin, same
        FROM {top_suspects} JOIN {build_cases_sql(store, revision)} USING (id, reference) {order}"""
    )
    counts = db.fetch_rows(f'SELECT "check", suspected, labelled FROM {totals} ORDER BY ALL')
    return [SuspectEvidence(*row) for row in rows], [SuspectCounts(*row) for row in counts]


def _build_outvoted_sql(label_check: LabelCheck, labels: str, votes: str, confirmations: str) -> str:
    """Return SQL for the labels with less support than an alternative, each with the strongest one."""
    return f"""WITH totals AS MATERIALIZED (
            SELECT id, "check", sum(weight) AS total, sum(weight * on_label) AS support,
                count(DISTINCT version) AS versions,
                count(DISTINCT version) FILTER (has_probability) AS with_probability,
                sum(weight) FILTER (has_probability) AS probable,
                sum(weight * on_label) FILTER (has_probability) / probable AS label_probability
            FROM {votes} GROUP BY id, "check" HAVING support < total / 2 AND NOT bool_and(agrees)),
        named AS (SELECT *, {_build_parse_sql(label_check, "other.answer")} AS name
            FROM (SELECT *, unnest(others) AS other FROM {votes} SEMI JOIN totals USING (id, "check"))),
        rivals AS (SELECT id, "check", min(name) AS suggested, sum(weight * other.share) AS rival,
                count(DISTINCT version) FILTER (answer = other.answer) AS backers,
                sum(weight * other.share) FILTER (has_probability) AS rival_probability,
                min(other.twin) AS twin, bool_or(other.same) AS same
            FROM named WHERE name IS NOT NULL GROUP BY id, "check", lower(name))
        SELECT *, CASE WHEN with_probability > 0 THEN 1 - support / total
            ELSE (rival - support) / (total + 1) END AS doubt
        FROM totals JOIN rivals USING (id, "check") JOIN {labels} l USING (id, "check")
        ANTI JOIN {confirmations} k ON k.id = l.id AND k.content = l.content
            AND k."check" = l."check" AND lower(k.label) = lower(l.given)
        WHERE rival > support + {TOLERANCE} AND lower(suggested) != folded
            AND (NOT free_text OR backers > 1 OR twin IS NOT NULL)
        QUALIFY row_number() OVER (PARTITION BY l.id, l."check" ORDER BY rival DESC, suggested) = 1"""
