"""Caches results computed from runs until their inputs change."""

import contextlib
from collections.abc import Callable, Sequence

import duckdb
import msgspec

from eval_pipeline.names import compute_digest
from eval_pipeline.source import SOURCE_HASH
from eval_pipeline.store import cache
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdRange
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.logs import list_part_names
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import Revision

# Part of every cache key, so that a code change invalidates all entries.
CODE_HASH = compute_digest(duckdb.__version__, SOURCE_HASH)


class _CacheEntry(msgspec.Struct):
    basis: str
    # Fingerprints of the labels that the value was computed from.
    labels: list[str]
    value: msgspec.Raw


def compute_cache_key(store: Store, sources: Sequence[RunContext]) -> str | None:
    """Return a hash of the runs' file checksums, or None while any file is still being written."""
    parts = [
        f"{run_context.run.id}/{part}"
        for run_context in sources
        for part in list_part_names(store, run_context.run)
    ]
    return compute_digest(CODE_HASH, *parts) if all(part.endswith(".parquet") for part in parts) else None


def compute_label_fingerprint(labels: Revision, id_range: IdRange) -> str:
    """Return a hash of the labels in `id_range`. Label fixes outside that range do not change it."""
    patches = [
        patch for patch in labels.patches if IdRange.from_case_id(patch.id, id_range.range_count) == id_range
    ]
    return compute_digest(labels.cases_file, labels.labels_file, repr([id_range, patches]))


def get_or_compute[T](
    store: Store,
    sources: Sequence[RunContext],
    name: str,
    result_type: type[T],
    compute: Callable[[], T],
    *,
    any_labels: bool = False,
    share: IdRange | None = None,
) -> T:
    """Return the cached result of `compute`, stored under `sources[0]`.

    If `any_labels` is true, label changes do not invalidate it. If `share` is set, only changes in that id
    range do.
    """
    owner_run, *other_runs = (run_context.run for run_context in sources)
    file_name = f"{cache.build_cache_stem(name, other_runs)}.json"
    labels = [
        compute_label_fingerprint(run_context.labels, share) if share else run_context.labels.created
        for run_context in sources
    ]
    cache_key, entry = (
        compute_cache_key(store, sources),
        records.read_cache_entry(store, owner_run, file_name, _CacheEntry),
    )
    if entry and entry.basis == cache_key and (any_labels or entry.labels == labels):
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.json.decode(entry.value, type=result_type)
    value = compute()
    if cache_key:
        with contextlib.suppress(OSError):  # A store that cannot be written can still be read.
            records.write_cache_entry(
                store,
                owner_run,
                file_name,
                _CacheEntry(cache_key, labels, msgspec.Raw(msgspec.json.encode(value))),
            )
    return value
