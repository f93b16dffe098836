"""A run's pending work: cases to send to the target, and outputs to score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eval_pipeline.plans.versions import MetricDefinition
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import ALL_IDS, IdRange, IdSelection
from eval_pipeline.store.runs.joins import IS_ANSWERED_SQL, build_joined_sql
from eval_pipeline.store.runs.rows import AnswerRow
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.case_rows import decode_context, decode_fields
from eval_pipeline.store.test_sets.revisions import build_cases_sql, build_labelled_sql
from eval_pipeline.test_sets.cases import Context

_SCORED_COLUMNS = ("output", "context", "tool_calls", "conversation", "extra", "latency_ms", "cost_usd")


class WorkItem(NamedTuple):
    """One case and repeat with work left."""

    id: int
    repeat: int
    held_out: bool
    reference: str
    fields: dict[str, str]
    context: Context | None
    # None if the target is still to be asked.
    answer: AnswerRow | None
    # The metrics still to score, each with the label that it reads.
    pending_metrics: list[tuple[MetricDefinition, str]]
    # Its error summaries from earlier attempts.
    earlier_errors: Sequence[str | None] = ()


@dataclass(frozen=True)
class PendingWork:
    store: Store
    run_context: RunContext
    metrics: Sequence[MetricDefinition]
    # Whether the target may be called.
    calls_target: bool
    # Failures from before this attempt are retried. A re-score has 0, and retries only other re-scores.
    launch: int = 0
    # A relation of case ids, if only these are to be worked on.
    case_filter_sql: str | None = None
    selection: IdSelection = ALL_IDS

    def _build_query(self, db: DatabaseSession, batch: int | None) -> tuple[str, str, list[str]]:
        run_context = self.run_context
        if any(metric.label_keys for metric in self.metrics):
            cases = build_labelled_sql(self.store, run_context.revision, run_context.labels)
        else:
            cases = build_cases_sql(self.store, run_context.revision)
        if self.case_filter_sql:
            cases = f"(FROM {cases} SEMI JOIN {self.case_filter_sql} USING (id))"
        needs_answer_sql = self._build_pending_sql("a") if self.calls_target else "false"
        needs_score_sql = [
            f"(c.label{index} IS NOT NULL AND {self._build_pending_sql(f's{index}')})"
            for index in range(len(self.metrics))
        ]
        selection = self.selection if batch is None else IdRange(batch, run_context.run.batches)
        score_columns = ("launch", "error", "error_summary")
        joined = build_joined_sql(
            self.store, db, run_context.run, cases, self.metrics, score_columns, selection=selection
        )
        return (
            f"FROM {joined} WHERE {needs_answer_sql} "
            f"OR ({IS_ANSWERED_SQL} AND ({' OR '.join(needs_score_sql) or 'false'}))",
            needs_answer_sql,
            needs_score_sql,
        )

    def _build_pending_sql(self, alias: str) -> str:
        return (
            f"({alias}.id IS NULL OR ({alias}.error IS NOT NULL AND {alias}.launch < {max(self.launch, 1)}))"
        )

    def count_items(self, db: DatabaseSession) -> WorkCount:
        from_clause, needs_answer_sql, needs_score_sql = self._build_query(db, None)
        judged = [
            f"{needs_score_sql[index]}::INTEGER" for index, metric in enumerate(self.metrics) if metric.judge
        ]
        batch = f"(c.id::UHUGEINT * {self.run_context.run.batches}) >> 64"
        rows = db.fetch_rows(
            f"SELECT {batch}, count(*), count(*) FILTER ({needs_answer_sql}), "
            f"sum({' + '.join(judged) or '0'}) "
            f"{from_clause} GROUP BY 1 ORDER BY 1"
        )
        item_count, call_count, judgement_count = (sum(row[index] for row in rows) for index in (1, 2, 3))
        return WorkCount([row[0] for row in rows], item_count, call_count, judgement_count)

    def iter_items(self, db: DatabaseSession, batch: int | None = None) -> Iterator[WorkItem]:
        from_clause, needs_answer_sql, needs_score_sql = self._build_query(db, batch)
        errors = ", ".join(
            f"{row}.error_summary" for row in ["a", *(f"s{index}" for index in range(len(needs_score_sql)))]
        )
        columns = [
            "c.id",
            "c.repeat",
            "c.held_out",
            "c.reference",
            "c.fields",
            "c.context",
            needs_answer_sql,
            f"[{errors}]",
        ]
        columns += [
            f"CASE WHEN {condition} THEN c.label{index} END"
            for index, condition in enumerate(needs_score_sql)
        ]
        if self.metrics:
            columns += [f"a.{name}" for name in _SCORED_COLUMNS]
        empty_fields = dict.fromkeys(self.run_context.revision.layout.fields, "")
        for row in db.stream_rows(f"SELECT {', '.join(columns)} {from_clause}"):
            case_id, repeat, held_out, reference, fields, context, needs_answer, earlier_errors, *rest = row
            answer = None
            if not needs_answer:
                answer_values = dict(zip(_SCORED_COLUMNS, rest[len(needs_score_sql) :], strict=True))
                answer = AnswerRow(id=case_id, repeat=repeat, launch=self.launch, **answer_values)
            pending_metrics = [pair for pair in zip(self.metrics, rest, strict=False) if pair[1] is not None]
            yield WorkItem(
                case_id,
                repeat,
                held_out,
                reference,
                empty_fields | decode_fields(fields),
                decode_context(context),
                answer,
                pending_metrics,
                earlier_errors,
            )


class WorkCount(NamedTuple):
    batches: list[int]
    items: int
    target_calls: int
    judgements: int
