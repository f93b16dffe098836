"""Processes a large run one shard at a time, to bound memory and the recount after a label fix."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from eval_pipeline.analysis.cache import compute_cache_key, compute_label_fingerprint
from eval_pipeline.names import compute_digest
from eval_pipeline.store import cache
from eval_pipeline.store.database import DatabaseSession, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import ALL_IDS, IdRange
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import build_cases_sql
from eval_pipeline.store.test_sets.sorting import (
    build_position_filters,
    compute_chunk_count,
    estimate_text_bytes,
)

CASES_PER_SHARD = 200_000
# With more checks than this, a shard has fewer cases.
_BASE_CHECK_COUNT = 5
# Rows with all their text and probabilities need smaller shards.
_WIDE_ROW_SHARD_FACTOR = 4


def list_shards(run_context: RunContext) -> list[IdRange]:
    width = max(len(run_context.version.plan.checks) / _BASE_CHECK_COUNT, 1)
    return ALL_IDS.split(math.ceil(run_context.run.calls * width / CASES_PER_SHARD))


def count_by_shard(
    store: Store,
    db: DatabaseSession,
    sources: Sequence[RunContext],
    name: str,
    query: Callable[[IdRange], str],
) -> str:
    """Return a relation of counts, whose rows may need summing. It uses the labels of `sources[0]`.

    `query` returns the SQL that counts the cases of one id range.
    """
    primary, other_runs = sources[0], [run_context.run for run_context in sources[1:]]
    labels, shards = primary.labels, list_shards(primary)
    # A cluster can span several shards.
    has_clusters = primary.revision.layout.cluster or labels.layout.cluster
    if len(shards) < 2 or has_clusters or not (cache_key := compute_cache_key(store, sources)):
        db.fetch_rows(f"CREATE OR REPLACE TEMP TABLE {name} AS {query(ALL_IDS)}")
        return name

    def write_counts(id_range: IdRange) -> Path:
        return db.write_parquet(query(id_range))

    paths = []
    for id_range in shards:
        shard_key = compute_digest(cache_key, compute_label_fingerprint(labels, id_range))
        compute = partial(write_counts, id_range)
        paths.append(
            cache.get_cached_counts(
                store,
                db,
                primary.run,
                cache.build_cache_stem(f"{name}{id_range.number}", other_runs),
                shard_key,
                compute,
            )
        )
    return scan_parquet(*paths)


def build_ordered_relations(
    store: Store, db: DatabaseSession, run_context: RunContext, query: Callable[[IdRange], str]
) -> list[str]:
    """Return relations that yield the rows of `query`, which may be wide, in test set order."""
    cases = build_cases_sql(store, run_context.revision)
    chunk_count = max(
        math.ceil(run_context.run.calls * _WIDE_ROW_SHARD_FACTOR / CASES_PER_SHARD),
        compute_chunk_count(estimate_text_bytes(db, cases) * run_context.run.repeats),
    )
    if chunk_count < 2:
        return [f"(FROM {query(ALL_IDS)} ORDER BY position, repeat)"]
    # The join is chunked by id and the sort by position, so the rows go through files.
    joined = scan_parquet(
        *(
            db.write_parquet(f"FROM {query(id_range)} ORDER BY position", 2048)
            for id_range in ALL_IDS.split(chunk_count)
        )
    )
    position_filters = build_position_filters(db, cases, chunk_count)
    return [
        f"(FROM {joined} WHERE {position_filter} ORDER BY position, repeat)"
        for position_filter in position_filters
    ]
