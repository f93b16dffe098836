"""Joins each case and repeat to a run's stored rows."""

import math
from collections.abc import Mapping, Sequence

from eval_pipeline.plans.versions import MetricDefinition
from eval_pipeline.store.database import DatabaseSession, build_union_sql, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import ALL_IDS, IdRange, IdSelection
from eval_pipeline.store.runs.logs import get_answer_log, get_score_log
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets.revisions import build_label_lookup_sql

IS_ANSWERED_SQL = "(a.id IS NOT NULL AND a.error IS NULL)"
# DuckDB can spill one large join, but runs out of memory on a chain of them.
MAX_SCORES_PER_JOIN = 1_000_000


def build_joined_sql(
    store: Store,
    db: DatabaseSession,
    run: Run,
    cases: str,
    metrics: Sequence[MetricDefinition],
    score_columns: Sequence[str],
    *,
    selection: IdSelection = ALL_IDS,
    computed: Mapping[str, str] | None = None,
    of_case: Sequence[str] = (),
    of_answer: Sequence[str] = (),
) -> str:
    """Return a FROM clause: the case `c`, its answer `a`, and for metric N, `c.labelN` and the score `sN`.

    `score_columns` names the columns that are read of `sN`, besides its id. `computed` holds unstored scores
    by metric key. `of_case` and `of_answer` add columns to `c` and `a`, so that the
    join need not include the lists that they come from.
    """
    # One batch needs only its own files.
    batch = (
        selection.number if isinstance(selection, IdRange) and selection.range_count == run.batches else None
    )
    labels = [build_label_lookup_sql(metric.label_keys) if metric.label_keys else "''" for metric in metrics]
    columns = ", ".join([*of_case, *(f"{label} AS label{i}" for i, label in enumerate(labels))])
    repeat = "1" if run.repeats == 1 else f"unnest(range(1, {run.repeats + 1}))::INTEGER"
    scores = [_build_scores_sql(store, db, run, metric, batch, computed or {}) for metric in metrics]

    def build_cases_clause(subset: IdSelection) -> str:
        return f"(SELECT *, {repeat} AS repeat, {columns} FROM {subset.filter_sql(cases)}) c"

    def build_score_joins(subset: IdSelection) -> str:
        return "".join(
            f" LEFT JOIN {subset.filter_sql(rows)} s{i} "
            f"ON s{i}.id = c.id AND s{i}.repeat = c.repeat AND s{i}.label = c.label{i}"
            for i, rows in enumerate(scores)
        )

    answers = (
        f"(SELECT {', '.join(['*', *of_answer])} "
        f"FROM {selection.filter_sql(get_answer_log(store, run).build_sql(db, batch))})"
    )
    answered = f"{build_cases_clause(selection)} LEFT JOIN {answers} a ON a.id = c.id AND a.repeat = c.repeat"
    chunk_count = run.calls * len(metrics) / MAX_SCORES_PER_JOIN
    if not isinstance(selection, IdRange) or chunk_count <= selection.range_count or len(metrics) < 2:
        return answered + build_score_joins(selection)
    # The scores are joined one id range at a time into one table, in which `sN` is a struct.
    fields = ", ".join(f"'{name}': s#.{name}" for name in ("id", *score_columns))
    structs = ", ".join(f"{{{fields.replace('#', str(i))}}} AS s{i}" for i in range(len(metrics)))
    select = f"SELECT c.id AS scored_id, c.repeat AS scored_repeat, {structs}"
    chunk_paths = [
        db.write_parquet(f"{select} FROM {build_cases_clause(id_range)} {build_score_joins(id_range)}", 8192)
        for id_range in selection.split(math.ceil(chunk_count / selection.range_count))
    ]
    return (
        f"{answered} LEFT JOIN {scan_parquet(*chunk_paths)} ON scored_id = c.id AND scored_repeat = c.repeat"
    )


def _build_scores_sql(
    store: Store,
    db: DatabaseSession,
    run: Run,
    metric: MetricDefinition,
    batch: int | None,
    computed: Mapping[str, str],
) -> str:
    stored = get_score_log(store, run, metric.key).build_sql(db, batch)
    if metric.key not in computed:
        return stored
    # The run may have stored some of them since.
    unstored = f"(SELECT * FROM {computed[metric.key]} ANTI JOIN {stored} USING (id, repeat, label))"
    return build_union_sql([stored, unstored])
