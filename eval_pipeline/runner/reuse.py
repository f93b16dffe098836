"""`--reuse`: takes answers from earlier runs that sent the identical request to the identical target."""

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

from eval_pipeline.runner.metric_runner import EarlierScores
from eval_pipeline.runner.pending_work import PendingWork
from eval_pipeline.runner.requests import RequestBuilder
from eval_pipeline.runtime.sessions import open_session
from eval_pipeline.snapshots.reuse import adopt_reusable_runs
from eval_pipeline.store.database import (
    DatabaseSession,
    build_union_sql,
    quote_literal,
    scan_json_lines,
    scan_parquet,
)
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdRange
from eval_pipeline.store.runs import logs
from eval_pipeline.store.runs.logs import JournalWriter
from eval_pipeline.store.runs.records import Run, read_all_runs
from eval_pipeline.store.runs.rows import ANSWER_SCHEMA, SCORE_SCHEMA, AnswerRow, OutcomeRow, ScoreRow
from eval_pipeline.targets.answer_parsing import parse_answers
from eval_pipeline.targets.factory import open_target
from eval_pipeline.targets.protocol import CallError

_EXCLUDED_COLUMNS = ("spent_usd", "judge_spent_usd", "unpriced", "judge_unpriced", "readings")


def _build_reusable_sql(relation: str, run: Run) -> str:
    return (
        f"(SELECT * REPLACE (coalesce(reused_from, {quote_literal(run.id)}) AS reused_from) "
        f"FROM {relation} WHERE error IS NULL)"
    )


def _list_copied_columns(columns: dict[str, str]) -> list[str]:
    return [name for name in columns if name not in _EXCLUDED_COLUMNS]


def _build_row[OutcomeT: OutcomeRow](
    row_type: type[OutcomeT], column_names: list[str], values: tuple[Any, ...]
) -> OutcomeT:
    return row_type(**dict(zip(column_names, values, strict=True)))


def reuse_answers(work: PendingWork, db: DatabaseSession) -> int:
    """Copy reusable answers into the run, and return their count."""
    store, run, version = work.store, work.run_context.run, work.run_context.version
    sources = [
        source_run
        for source_run in read_all_runs(store)
        if source_run.target == run.target and source_run.id != run.id
    ]
    sources = adopt_reusable_runs(store, run, version, sources, "answering")
    if version.plan.simulated_user and version.plan.simulated_user.functions:
        sources = adopt_reusable_runs(store, run, version, sources, "scoring")
    if not sources:
        return 0
    with open_session(store, version) as session:
        requests = RequestBuilder(version, work.run_context.revision.layout.fields, session)
        target = open_target(version.plan.target, version.plan.questions, session)

    def iter_request_keys() -> Iterator[dict[str, object]]:
        for item in PendingWork(
            store, work.run_context, (), calls_target=True, launch=work.launch
        ).iter_items(db):
            with contextlib.suppress(CallError):
                yield {
                    "case": item.id,
                    "repeat": item.repeat,
                    "request_key": requests.compute_key(item, target),
                }

    requested_keys = scan_json_lines(
        db.spool_records(iter_request_keys()),
        {"case": "UBIGINT", "repeat": "INTEGER", "request_key": "VARCHAR"},
    )
    log, journals, count = logs.get_answer_log(store, run), {}, 0
    with contextlib.ExitStack() as stack:
        for answer in _iter_matching_answers(store, db, requested_keys, sources):
            probabilities = msgspec.json.decode(answer.probabilities or "null")
            answer.readings = parse_answers(version.plan.questions, answer.output or "", probabilities)
            answer.launch, batch = work.launch, run.get_batch_index(answer.id)
            if batch not in journals:
                stack.enter_context(logs.lock_batch(store, run, batch))
                journals[batch] = JournalWriter(log, batch)
                stack.callback(log.seal_batch, db, batch)
                stack.callback(journals[batch].close)
            journals[batch].append(answer)
            count += 1
    return count


def _iter_matching_answers(
    store: Store, db: DatabaseSession, requested_keys: str, sources: list[Run]
) -> Iterator[AnswerRow]:
    """Select answers by key, then stream them, because full rows may not fit in memory."""
    stored = build_union_sql(
        [
            f"(SELECT {index} AS source, id, repeat, request_key, started "
            f"FROM {logs.get_answer_log(store, source_run).build_sql(db)} WHERE error IS NULL)"
            for index, source_run in enumerate(sources)
        ]
    )
    # The case's own answer if it has one, and else that of a case with the same text; the newest of either.
    newest = "arg_max({'source': source, 'id': id}, started)"
    matches_path = db.write_parquet(
        f"""SELECT "case", repeat, unnest(coalesce(own, other)) FROM {requested_keys}
        JOIN (SELECT request_key, repeat, {newest} AS other FROM {stored} GROUP BY ALL)
            USING (request_key, repeat)
        LEFT JOIN (SELECT request_key, repeat, id AS "case", {newest} AS own FROM {stored} GROUP BY ALL)
            USING (request_key, repeat, "case")"""
    )
    column_names = _list_copied_columns(ANSWER_SCHEMA.columns)
    for (index,) in db.fetch_rows(f"SELECT DISTINCT source FROM {scan_parquet(matches_path)}"):
        source_run = sources[index]
        for batch in range(source_run.batches):
            selected_sql = (
                f"{IdRange(batch, source_run.batches).filter_sql(scan_parquet(matches_path))} "
                f"WHERE source = {index}"
            )
            case_ids_by_answer = {
                row[:2]: row[2]
                for row in db.fetch_rows(f'SELECT id, repeat, list("case") FROM {selected_sql} GROUP BY ALL')
            }
            rows = _build_reusable_sql(
                logs.get_answer_log(store, source_run).build_sql(db, batch), source_run
            )
            for values in (
                db.stream_rows(f"SELECT {', '.join(column_names)} FROM {rows}") if case_ids_by_answer else ()
            ):
                answer = _build_row(AnswerRow, column_names, values)
                for case_id in case_ids_by_answer.get((answer.id, answer.repeat), ()):
                    yield msgspec.structs.replace(answer, id=case_id)


def load_earlier_scores(work: PendingWork, db: DatabaseSession, batch: int) -> EarlierScores:
    store, run, column_names = work.store, work.run_context.run, _list_copied_columns(SCORE_SCHEMA.columns)
    judged = [metric for metric in work.metrics if metric.judge]
    scores = {}
    scored = [
        source_run
        for source_run in (read_all_runs(store) if judged else [])
        if source_run.id != run.id
        and any(logs.get_score_log(store, source_run, metric.key).list_parts() for metric in judged)
    ]
    for source_run in reversed(adopt_reusable_runs(store, run, work.run_context.version, scored, "scoring")):
        for metric in judged:
            log = logs.get_score_log(store, source_run, metric.key)
            if log.list_parts():
                stored = _build_reusable_sql(log.build_sql(db), source_run)
                query = (
                    f"SELECT {', '.join(column_names)} FROM {IdRange(batch, run.batches).filter_sql(stored)}"
                )
                for values in db.stream_rows(query):
                    score = _build_row(ScoreRow, column_names, values)
                    scores[metric.key, score.id, score.repeat, score.request_key or ""] = score
    return scores
