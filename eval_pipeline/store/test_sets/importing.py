"""Drafts a set's next revision from the previous one and a file's cases."""

from collections.abc import Sequence

from eval_pipeline.errors import InputError
from eval_pipeline.store import files
from eval_pipeline.store.database import (
    DatabaseSession,
    build_empty_sql,
    build_union_sql,
    scan_json_lines,
    scan_parquet,
)
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import ALL_IDS, IdRange
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.case_rows import ROW_COLUMNS
from eval_pipeline.store.test_sets.revisions import (
    CASE_COLUMNS,
    CHANGE_COLUMNS,
    LABEL_COLUMNS,
    ChangeSource,
    Revision,
)
from eval_pipeline.store.test_sets.sorting import compute_chunk_count, estimate_text_bytes
from eval_pipeline.store.test_sets.staging import (
    IS_MANUAL_SQL,
    MAX_IMPORT_EXAMPLES,
    CaseMerger,
    ChangeMetadata,
    ImportCounts,
    StagedImport,
)
from eval_pipeline.test_sets.cases import MAX_CASES
from eval_pipeline.test_sets.merging import MergeRule
from eval_pipeline.test_sets.writing import SetSchema

MIN_CASES_FOR_HOLDOUT = 50
_DROPPED_COLUMNS = {"id": "UBIGINT", "held_out": "BOOLEAN"}


class CaseImporter:
    """The caller holds the set's lock."""

    def __init__(
        self, store: Store, db: DatabaseSession, name: str, staged: StagedImport, rule: MergeRule
    ) -> None:
        self._store, self._db, self._name, self._staged, self._rule = store, db, name, staged, rule
        self.counts = ImportCounts()
        previous = self.previous = revisions.find_latest_revision(store, name)
        self._old = (
            revisions.build_labelled_sql(store, previous) if previous else build_empty_sql(ROW_COLUMNS)
        )
        self._history = (
            revisions.build_history_sql(store, previous) if previous else build_empty_sql(CHANGE_COLUMNS)
        )
        self._dropped_sql = (
            self._scan_file(previous.dropped_file)
            if previous and previous.dropped_file
            else build_empty_sql(_DROPPED_COLUMNS)
        )

    def draft_revision(self, source: ChangeSource, summary: str) -> Revision:
        """Return the next revision, uncommitted, or the previous one if nothing changes."""
        db, counts, previous = self._db, self.counts, self.previous
        metadata = ChangeMetadata(
            previous.number + 1 if previous else 1, source, files.get_author(), files.get_timestamp()
        )
        drop_condition = self._count_added_and_dropped()
        merger = CaseMerger(self._rule, metadata, counts)
        staged_sql, id_ranges = self._staged.sql, self._split_id_ranges()
        changed = (
            row
            for id_range in (id_ranges if previous else ())
            for row in merger.iter_updated_rows(
                db, id_range.filter_sql(self._old), id_range.filter_sql(staged_sql), self._history
            )
        )
        updated = scan_json_lines(db.spool_records(changed), ROW_COLUMNS)
        if previous and not (counts.added or counts.updated or counts.dropped):
            return previous
        total = (previous.cases if previous else 0) + counts.added - counts.dropped
        if total > MAX_CASES:
            raise InputError(
                f"{self._name} would pass the limit of {MAX_CASES:,} cases, at {total:,}. Split it."
            )
        holds_out = total >= MIN_CASES_FOR_HOLDOUT or bool(previous and previous.holds_out)
        untouched = f"(FROM {self._old} WHERE NOT {drop_condition} AND id NOT IN (SELECT id FROM {updated}))"
        rows = build_union_sql([untouched, updated, self._build_added_sql(holds_out)])

        if previous and merger.only_labels and not (counts.added or counts.dropped):
            cases_file = previous.cases_file
        else:
            cases_file = self._write_parquet(rows, CASE_COLUMNS, id_ranges)
        labels_file = self._write_parquet(rows, LABEL_COLUMNS)
        history_file, dropped_file = (
            (previous.history_file, previous.dropped_file) if previous else (None, None)
        )
        if merger.changes or (previous and previous.changes):
            recent = scan_json_lines(db.spool_records(merger.changes), CHANGE_COLUMNS)
            history_file = self._write_parquet(build_union_sql([self._history, recent]), CHANGE_COLUMNS)
        if counts.dropped:
            dropped_sql = f"""(SELECT id, held_out FROM {self._old} WHERE {drop_condition}
                UNION FROM {self._dropped_sql})"""
            dropped_file = self._write_parquet(dropped_sql, _DROPPED_COLUMNS)

        cases = self._scan_file(cases_file)
        self._reject_cases_without_text(cases)
        held_out, inputs = db.fetch_row(
            "SELECT count(*) FILTER (held_out), "
            f"printf('%x-%x', count(*), bit_xor(md5_number_lower(id || ':' || content))) FROM {cases}"
        )
        return Revision(
            set=self._name,
            number=metadata.revision,
            created=metadata.time,
            author=metadata.author,
            summary=summary,
            cases=total,
            held_out=held_out,
            holds_out=holds_out,
            inputs=inputs,
            layout=self._build_schema(cases, self._scan_file(labels_file)),
            cases_file=cases_file,
            labels_file=labels_file,
            history_file=history_file,
            dropped_file=dropped_file,
        )

    def _scan_file(self, name: str) -> str:
        return scan_parquet(revisions.get_set_directory(self._store, self._name) / "files" / name)

    def _split_id_ranges(self) -> list[IdRange]:
        """Return id ranges small enough that each one's old and new text fits in memory."""
        old_bytes = (
            estimate_text_bytes(self._db, revisions.build_cases_sql(self._store, self.previous))
            if self.previous
            else 0
        )
        return ALL_IDS.split(compute_chunk_count(old_bytes + self._staged.text_bytes))

    def _write_parquet(
        self, rows: str, columns: dict[str, str], id_ranges: Sequence[IdRange] = (ALL_IDS,)
    ) -> str:
        names, row_group_size = ", ".join(f'"{name}"' for name in columns), self._staged.rows_per_group
        paths = [
            self._db.write_parquet(
                f"SELECT {names} FROM {id_range.filter_sql(rows)} ORDER BY id", row_group_size
            )
            for id_range in id_ranges
        ]
        return str(
            self._db.write_parquet(f"FROM {scan_parquet(*paths)}", row_group_size) if paths[1:] else paths[0]
        )

    def _count_added_and_dropped(self) -> str:
        """Update the counts, and return the SQL condition for a dropped case of the previous revision."""
        counts, staged_sql = self.counts, self._staged.sql
        common_count, common_held_out_count = self._db.fetch_row(
            f"SELECT count(*), count(*) FILTER (held_out) FROM {self._old} SEMI JOIN {staged_sql} USING (id)"
        )
        counts.added = self._staged.cases - common_count
        if not (self.previous and self._rule.replace):
            return "false"
        # An export never has the held-out cases, so importing one back must not drop them.
        is_export = common_count > 0 and common_held_out_count == 0
        counts.held_out_kept = self.previous.held_out if is_export else 0
        drop_condition = f"(id NOT IN (SELECT id FROM {staged_sql}) AND NOT (held_out AND {is_export}))"
        fix_sql = f"id IN (SELECT id FROM {self._history} WHERE {IS_MANUAL_SQL})"
        counts.dropped, counts.dropped_with_fixes, examples = self._db.fetch_row(
            f"""SELECT count(*), count(*) FILTER (fixed),
                min(reference, {MAX_IMPORT_EXAMPLES}) FILTER (fixed AND NOT held_out)
            FROM (SELECT reference, held_out, {fix_sql} AS fixed FROM {self._old} WHERE {drop_condition})"""
        )
        counts.dropped_with_fixes_examples = examples or []
        return drop_condition

    def _build_added_sql(self, holds_out: bool) -> str:
        """Return SQL for new cases. `held_out` is the earlier value, else the cluster's, else by hash."""
        old = self._old
        return f"""(
            SELECT given.* EXCLUDE (given) REPLACE (
                position + (SELECT coalesce(max(position) + 1, 0) FROM {old}) AS position,
                coalesce(gone.held_out, clusters.held_out, given.held_out AND {holds_out}) AS held_out)
            FROM {self._staged.sql} given
            LEFT JOIN {self._dropped_sql} gone ON given.id = gone.id
            LEFT JOIN (SELECT cluster, bool_or(held_out) AS held_out FROM {old} GROUP BY 1) clusters
                ON given.cluster = clusters.cluster
            WHERE given.id NOT IN (SELECT id FROM {old}))"""

    def _reject_cases_without_text(self, cases: str) -> None:
        if self._staged.fields:
            return
        empty_count, example = self._db.fetch_row(
            "SELECT count(*), min(reference) FILTER (NOT held_out) "
            f"FROM {cases} WHERE fields = '{{}}' AND context IS NULL"
        )
        if empty_count:
            example_clause = f", such as {example!r}," if example else ""
            raise InputError(
                f"{empty_count:,} of the file's cases{example_clause} would have labels but no text. "
                "A file of labels "
                f"alone can only update cases that {self._name} has, and not with --replace."
            )

    def _build_schema(self, cases: str, labels: str) -> SetSchema:
        staged, previous_schema = self._staged, self.previous.layout if self.previous else SetSchema((), ())
        keeps_fields = not self._rule.replace or self.counts.held_out_kept
        fields = dict.fromkeys([*(previous_schema.fields if keeps_fields else ()), *staged.fields])
        in_use = {
            key for (key,) in self._db.fetch_rows(f"SELECT DISTINCT unnest(map_keys(labels)) FROM {labels}")
        }
        checks = [check for check in previous_schema.checks if check in in_use or check in staged.checks]
        column_flags = self._db.fetch_row(
            f"""SELECT count(context) > 0, count("group") > 0, count(cluster) > 0, bool_or(len(tags) > 0),
                (SELECT bool_or(len(unconfirmed) > 0) FROM {labels}) FROM {cases}"""
        )
        return SetSchema(tuple(fields), tuple(dict.fromkeys([*checks, *staged.checks])), *column_flags)
