"""Stages a file's cases for import, and merges them with the set's existing cases."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import msgspec

from eval_pipeline.store.database import (
    DatabaseSession,
    compute_row_group_size,
    quote_list,
    scan_json_lines,
    scan_parquet,
)
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.case_rows import (
    CASE_SELECT_COLUMNS,
    COMPARED_COLUMNS,
    ROW_COLUMNS,
    CaseRow,
    decode_case_row,
    encode_case_row,
)
from eval_pipeline.store.test_sets.revisions import ChangeSource, LabelChange
from eval_pipeline.test_sets.cases import Case
from eval_pipeline.test_sets.merging import MergeRule, PastLabelChange, merge_case

MAX_IMPORT_EXAMPLES = 10
IS_MANUAL_SQL = f"source IN {quote_list(revisions.MANUAL_SOURCES)}"

_encode_json = msgspec.json.Encoder().encode
_decode_case = msgspec.json.Decoder(Case).decode


class KeptLabel(msgspec.Struct):
    reference: str
    check: str
    kept: str | None
    in_file: str | None


class ImportCounts(msgspec.Struct, kw_only=True):
    added: int = 0
    updated: int = 0
    dropped: int = 0
    labels_changed: int = 0
    labels_kept: int = 0
    held_out_kept: int = 0
    dropped_with_fixes: int = 0
    # Examples are of visible cases only.
    kept_examples: list[KeptLabel] = []
    dropped_with_fixes_examples: list[str] = []


class StagedImport:
    """Reads every case at once, so that the set's lock is not held while a file is parsed."""

    def __init__(self, db: DatabaseSession, cases: Iterable[Case]) -> None:
        # The keys are the columns met, in order.
        self.fields: dict[str, str] = {}
        self.checks: dict[str, str] = {}
        self.cases = self.text_bytes = 0
        spooled = db.spool_records(self._iter_rows(cases))
        self.rows_per_group = compute_row_group_size(spooled.stat().st_size, self.cases)
        lines = scan_json_lines(spooled, ROW_COLUMNS | {"given": "VARCHAR"})
        self.sql = scan_parquet(db.write_parquet(f"FROM {lines}", self.rows_per_group))
        spooled.unlink()

    def _iter_rows(self, cases: Iterable[Case]) -> Iterator[CaseRow]:
        for case in cases:
            self.fields.update(case.fields)
            self.checks.update(case.labels)
            row = encode_case_row(case, self.cases)
            # The row has the fields' values already; a merge needs only the names of the empty ones.
            empty_fields = {name: "" for name, text in case.fields.items() if not text}
            row.given = _encode_json(msgspec.structs.replace(case, fields=empty_fields)).decode()
            self.cases += 1
            self.text_bytes += len(row.fields.encode()) + len((row.context or "").encode())
            yield row


class ChangeMetadata(NamedTuple):
    revision: int
    source: ChangeSource
    author: str
    time: str


class CaseMerger:
    """Merges the cases that both the file and the set have. Only those that differ leave the database."""

    def __init__(self, rule: MergeRule, metadata: ChangeMetadata, counts: ImportCounts) -> None:
        self._rule, self._metadata, self._counts = rule, metadata, counts
        self.changes: list[LabelChange] = []
        self.only_labels = True
        self._first_kept: list[tuple[int, KeptLabel]] = []

    def iter_updated_rows(
        self, db: DatabaseSession, old: str, staged_sql: str, history: str
    ) -> Iterator[CaseRow]:
        query = f"""
            SELECT old.position, old.held_out, given.given, given.fields, past,
                {", ".join(f"old.{name}" for name in CASE_SELECT_COLUMNS)}
            FROM {old} old JOIN {staged_sql} given USING (id)
            LEFT JOIN (
                SELECT id, list(("check", old, new, {IS_MANUAL_SQL}) ORDER BY revision) AS past
                FROM {history} GROUP BY id
            ) USING (id)
            WHERE {" OR ".join(f"old.{name} IS DISTINCT FROM given.{name}" for name in COMPARED_COLUMNS)}"""
        counts = self._counts
        for position, held_out, case_json, fields, past_changes, *columns in db.stream_rows(query):
            stored, case = decode_case_row(tuple(columns)), _decode_case(case_json)
            case.fields |= msgspec.json.decode(fields)
            merged = merge_case(
                stored, case, [PastLabelChange(*change) for change in past_changes or ()], self._rule
            )
            counts.labels_kept += len(merged.kept)
            if merged.kept and not held_out:
                examples = [(position, KeptLabel(stored.reference, *kept)) for kept in merged.kept]
                self._first_kept = sorted(self._first_kept + examples, key=itemgetter(0))[
                    :MAX_IMPORT_EXAMPLES
                ]
                counts.kept_examples = [example for _, example in self._first_kept]
            old_row, row = encode_case_row(stored, position), encode_case_row(merged.case, position)
            old_row.held_out = row.held_out = held_out
            if row != old_row:
                counts.updated += 1
                counts.labels_changed += len(merged.changes)
                self.changes += [
                    LabelChange(row.id, check, old_label, new_label, *self._metadata)
                    for check, old_label, new_label in merged.changes
                ]
                old_row.labels, old_row.unconfirmed = row.labels, row.unconfirmed
                self.only_labels &= row == old_row
                yield row
