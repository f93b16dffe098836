"""A revision's contents, and the diff of two revisions. Held-out cases appear only as counts."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import build_id_filter_sql
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.case_rows import (
    CASE_SELECT_COLUMNS,
    COMPARED_COLUMNS,
    decode_case_row,
    decode_fields,
)
from eval_pipeline.store.test_sets.revisions import Revision
from eval_pipeline.store.test_sets.sorting import (
    build_position_filters,
    compute_chunk_count,
    estimate_text_bytes,
)
from eval_pipeline.test_sets.cases import ANY_CHECK, Case

_MAX_TOP_LABELS = 8


def format_label_column(check: str) -> str:
    return "expected" if check == ANY_CHECK else f"expected.{check}"


def format_label_name(check: str) -> str:
    """Return the name of `check` as `evalpipe label` accepts it."""
    return "expected" if check == ANY_CHECK else check


def iter_visible_cases(
    store: Store,
    db: DatabaseSession,
    revision: Revision,
    *,
    with_holdout: bool = False,
    limit: int | None = None,
) -> Iterator[Case]:
    cases, row_filter = revisions.build_cases_sql(store, revision), f"({with_holdout} OR NOT held_out)"
    if limit is None:
        chunk_filters = build_position_filters(db, cases, compute_chunk_count(estimate_text_bytes(db, cases)))
    else:
        id_rows = db.fetch_rows(f"SELECT id FROM {cases} WHERE {row_filter} ORDER BY position LIMIT {limit}")
        chunk_filters = [build_id_filter_sql([case for (case,) in id_rows])]
    select = (
        f"SELECT {', '.join(CASE_SELECT_COLUMNS)} FROM "
        f"{revisions.build_labelled_sql(store, revision)} WHERE {row_filter}"
    )
    return (
        decode_case_row(row)
        for chunk_filter in chunk_filters
        for row in db.stream_rows(f"{select} AND {chunk_filter} ORDER BY position")
    )


def has_held_out_case(store: Store, db: DatabaseSession, revision: Revision, references: list[str]) -> bool:
    id_filter = build_id_filter_sql([revisions.compute_case_id(reference) for reference in references])
    return bool(
        db.fetch_rows(
            f"FROM {revisions.build_cases_sql(store, revision)} WHERE held_out AND {id_filter} LIMIT 1"
        )
    )


def count_rewritten_cases(
    store: Store, db: DatabaseSession, revision: Revision, cases: Sequence[Case]
) -> int:
    """Count the `cases` whose reference exists in `revision` with different field text."""
    fields_by_id = {revisions.compute_case_id(case.reference): case.fields for case in cases}
    rows = db.stream_rows(
        f"SELECT id, fields FROM {revisions.build_cases_sql(store, revision)} "
        f"WHERE {build_id_filter_sql(list(fields_by_id))}"
    )
    return sum(
        any(fields_by_id[identifier].get(name, text) != text for name, text in decode_fields(fields).items())
        for identifier, fields in rows
    )


class LabelCounts(msgspec.Struct):
    labelled: int
    unconfirmed: int
    distinct: int
    commonest: dict[str, int]


def count_labels(store: Store, db: DatabaseSession, revision: Revision) -> dict[str, LabelCounts]:
    rows = db.fetch_rows(
        f"""SELECT key, sum(cases), sum(unconfirmed), count(*), """
        f"""min((-cases, left(value, 200)), {_MAX_TOP_LABELS})
        FROM (SELECT entry.key, entry.value, count(*) AS cases,
                  count_if(list_contains(marks, entry.key)) AS unconfirmed
              FROM (SELECT unnest(map_entries(labels)) AS entry, unconfirmed AS marks
                    FROM {revisions.build_labelled_sql(store, revision)} WHERE NOT held_out) GROUP BY ALL)
        GROUP BY key"""
    )
    by_key = {
        key: LabelCounts(*counts, {value: -cases for cases, value in top})  # type: ignore[call-arg]
        for key, *counts, top in rows
    }
    return {check: by_key.get(check) or LabelCounts(0, 0, 0, {}) for check in revision.layout.checks}


class LabelHistoryEntry(msgspec.Struct):
    revision: int
    reference: str
    check: str
    old: str | None
    new: str | None
    source: str
    author: str
    time: str


def query_label_history(
    store: Store, db: DatabaseSession, revision: Revision, reference: str | None, limit: int | None = None
) -> list[LabelHistoryEntry]:
    """Return the label changes of the visible cases in `revision`, newest first."""
    id_filter = (
        "" if reference is None else f"AND id = {revisions.compute_case_id(reference.strip())}::UBIGINT"
    )
    rows = db.fetch_rows(
        f"""SELECT revision, reference, "check", old, new, source, author, time
        FROM {revisions.build_history_sql(store, revision)} JOIN """
        f"""{revisions.build_cases_sql(store, revision)} USING (id)
        WHERE NOT held_out {id_filter} ORDER BY revision DESC, position, "check"
        {"" if limit is None else f"LIMIT {limit}"}"""
    )
    return [LabelHistoryEntry(*row) for row in rows]


class CaseDiff(msgspec.Struct):
    reference: str
    change: Literal["added", "removed", "changed"]
    # Column to its value in each revision.
    columns: dict[str, tuple[Any, Any]]


class DiffCounts(msgspec.Struct):
    added: int = 0
    removed: int = 0
    changed: int = 0


class SetDiff(DiffCounts, kw_only=True):
    a: str
    b: str
    holdout: DiffCounts
    # The first visible cases that differ.
    cases: list[CaseDiff]


def diff_revisions(
    store: Store, db: DatabaseSession, old_revision: Revision, new_revision: Revision, limit: int
) -> SetDiff:
    def build_diff_sql(id_filter: str) -> str:
        old, new = (
            f"(FROM {revisions.build_labelled_sql(store, side)} WHERE {id_filter})"
            for side in (old_revision, new_revision)
        )
        differs = " OR ".join(f"a.{name} IS DISTINCT FROM b.{name}" for name in COMPARED_COLUMNS)
        return f"FROM {old} a FULL JOIN {new} b USING (id) WHERE ({differs})"

    change = (
        "CASE WHEN a.content IS NULL THEN 'added' WHEN b.content IS NULL THEN 'removed' ELSE 'changed' END"
    )
    hidden = "(a.held_out IS TRUE OR b.held_out IS TRUE)"
    same_files = (old_revision.set, old_revision.cases_file, old_revision.labels_file) == (
        new_revision.set,
        new_revision.cases_file,
        new_revision.labels_file,
    )
    patched_filter = (
        build_id_filter_sql([patch.id for patch in (*old_revision.patches, *new_revision.patches)])
        if same_files
        else "true"
    )
    # Without the text, which is read only for the cases shown.
    db.fetch_rows(
        f"""CREATE OR REPLACE TEMP TABLE changes AS SELECT id, {change} AS kind, {hidden} AS hidden,
        coalesce(b.position, a.position) AS sort_position {build_diff_sql(patched_filter)}"""
    )
    diff = SetDiff(a=str(old_revision), b=str(new_revision), holdout=DiffCounts(), cases=[])
    for kind, held_out, cases in db.fetch_rows("SELECT kind, hidden, count(*) FROM changes GROUP BY ALL"):
        setattr(diff.holdout if held_out else diff, kind, cases)
    row_filter = f"id IN (SELECT id FROM changes WHERE NOT hidden ORDER BY sort_position, id LIMIT {limit})"
    sides = ", ".join(f"({', '.join(f'{side}.{name}' for name in CASE_SELECT_COLUMNS)})" for side in "ab")
    for kind, *rows in db.fetch_rows(
        f"SELECT {change}, {sides} {build_diff_sql(row_filter)} ORDER BY coalesce(b.position, a.position), id"
    ):
        old, new = (get_case_columns(decode_case_row(row)) if row[0] is not None else {} for row in rows)
        reference = (new or old)["reference"]
        changed = {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
        changed.pop("reference", None)
        diff.cases.append(CaseDiff(reference, kind, changed))
    return diff


def get_case_columns(case: Case) -> dict[str, Any]:
    """Return the non-empty cells of `case`, keyed by their column names in a file."""
    labels = {format_label_column(check): label for check, label in case.labels.items()}
    metadata = {name: getattr(case, name) for name in ("context", "group", "cluster", "tags", "unconfirmed")}
    return {"reference": case.reference, **case.fields, **labels, **{k: v for k, v in metadata.items() if v}}
