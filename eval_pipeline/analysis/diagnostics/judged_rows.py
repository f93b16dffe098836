"""A judged metric's visible rows in a fixed random order, joined with human marks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from eval_pipeline.analysis.runs.scoring import DETAIL_FIELDS, build_scored_sql
from eval_pipeline.metrics.judge_prompts import get_rubric
from eval_pipeline.plans.metric_specs.judged import JudgeSpec
from eval_pipeline.plans.versions import MetricDefinition
from eval_pipeline.store.database import DatabaseSession, quote_literal, scan_json_lines, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs import marks
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.case_rows import decode_context, decode_fields
from eval_pipeline.test_sets.cases import list_chunks

# The letter keeps a spreadsheet from reading it as a number.
_FINGERPRINT_SQL = (
    "'r' || left(md5(to_json([c.content::VARCHAR, c.label0, a.output, a.context, a.tool_calls, "
    "a.conversation])), 12)"
)
_DISPLAY_COLUMNS = {
    "reference": "c.reference",
    "fields": "c.fields",
    "context": "coalesce(a.context, c.context)",
    "output": "a.output",
    "conversation": "a.conversation",
    "tool_calls": "a.tool_calls",
}


class SampledRow(msgspec.Struct, kw_only=True):
    """The judge's input, without its verdict."""

    check: str
    reference: str
    repeat: int
    fingerprint: str
    rubric: str
    fields: dict[str, str]
    context: list[str]
    label: str | None
    output: str
    conversation: Any
    tool_calls: Any


class JudgeDisagreement(msgspec.Struct):
    reference: str
    repeat: int
    fields: dict[str, str]
    output: str
    score: float
    reasoning: str | None
    mark: str
    author: str
    time: str


@dataclass(frozen=True)
class MarkedRow:
    # In the random order, from 1.
    rank: int
    passed: bool
    score: float
    mark: marks.MarkValue


class JudgedRows:
    """The sample is not stored: it is the prefix of the random order that has been marked."""

    def __init__(
        self, store: Store, db: DatabaseSession, run_context: RunContext, metric: MetricDefinition
    ) -> None:
        self._db, self._metric = db, metric
        extra_columns = {**_DISPLAY_COLUMNS, "fingerprint": _FINGERPRINT_SQL}
        self._scored = build_scored_sql(
            store, db, run_context, [metric], carry=extra_columns, details=DETAIL_FIELDS
        )
        marks_path = db.spool_records(
            mark
            for run in marks.list_marked_runs(store, run_context.run.set, metric.key)
            for mark in marks.read_marks(store, run, metric.key)
        )
        newest = (
            f"(FROM {scan_json_lines(marks_path, marks.MARK_COLUMNS)} "
            "QUALIFY row_number() OVER (PARTITION BY id, repeat, fingerprint ORDER BY time DESC) = 1)"
        )
        # Another rubric or judge gets another order, since it may have been tuned on this one's sample.
        sort_key = f"md5_number(concat_ws(' ', {quote_literal(metric.key)}, id, repeat))"
        rows = f"""SELECT id, repeat, fingerprint, k0."right" AS passed, k0.score AS score,
            row_number() OVER (ORDER BY {sort_key}) AS sort_rank
            FROM {self._scored} WHERE NOT held_out AND k0.outcome = 'scored'"""
        self._rows = scan_parquet(
            db.write_parquet(f"FROM ({rows}) LEFT JOIN {newest} USING (id, repeat, fingerprint)")
        )

    def count_verdicts(self, first: int | None = None) -> tuple[int, int]:
        """Return the passed and the total row count, within the `first` rows if that is set."""
        where_clause = "" if first is None else f"WHERE sort_rank <= {first}"
        passed, scored = self._db.fetch_row(
            f"SELECT count(*) FILTER (passed), count(*) FROM {self._rows} {where_clause}"
        )
        return passed, scored

    def list_marked_rows(self) -> list[MarkedRow]:
        query = f"""SELECT sort_rank, passed, score, mark FROM {self._rows}
            WHERE mark IS NOT NULL ORDER BY sort_rank"""
        return [MarkedRow(*row) for row in self._db.fetch_rows(query)]

    def get_fingerprints(self, ids: Sequence[int]) -> dict[tuple[int, int], tuple[str, str | None]]:
        """Return each row's fingerprint and current mark, keyed by case id and repeat."""
        requested_ids = scan_json_lines(
            self._db.spool_records({"id": case_id} for case_id in ids), {"id": "UBIGINT"}
        )
        query = f"SELECT id, repeat, fingerprint, mark FROM {self._rows} SEMI JOIN {requested_ids} USING (id)"
        return {(case_id, repeat): (text, mark) for case_id, repeat, text, mark in self._db.fetch_rows(query)}

    def iter_unmarked_rows(self, size: int) -> Iterator[SampledRow]:
        spec = self._metric.spec
        assert isinstance(spec, JudgeSpec)
        rubric_suffix = " (This describes a fault: pass an output that is free of it.)" * spec.passes_below
        columns = f"{', '.join(_DISPLAY_COLUMNS)}, repeat, fingerprint, k0.given_label"
        for row in self._stream_with_text(columns, f"mark IS NULL ORDER BY sort_rank LIMIT {size}"):
            reference, fields, context, output, conversation, tool_calls, repeat, fingerprint, label = row
            yield SampledRow(
                check=self._metric.check,
                reference=reference,
                repeat=repeat,
                fingerprint=fingerprint,
                rubric=get_rubric(spec) + rubric_suffix,
                fields=decode_fields(fields),
                context=list_chunks(decode_context(context)),
                label=label,
                output=output or "",
                conversation=conversation and msgspec.json.decode(conversation),
                tool_calls=tool_calls and msgspec.json.decode(tool_calls),
            )

    def list_disagreements(self) -> list[JudgeDisagreement]:
        columns = "reference, repeat, fields, coalesce(output, ''), score, k0.reasoning, mark, author, time"
        rows = self._stream_with_text(columns, "mark != 'skip' AND passed != (mark = 'pass')")
        return [JudgeDisagreement(row[0], row[1], decode_fields(row[2]), *row[3:]) for row in rows]

    def _stream_with_text(self, columns: str, where: str) -> Iterator[tuple[Any, ...]]:
        selected = f"(SELECT * EXCLUDE (fingerprint) FROM {self._rows} WHERE {where})"
        return self._db.stream_rows(
            f"SELECT {columns} FROM {self._scored} JOIN {selected} USING (id, repeat) ORDER BY sort_rank"
        )
