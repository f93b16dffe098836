"""Queries several runs at once. A small run's time goes on planning its query, which uses one core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

_MAX_THREADS = min(os.cpu_count() or 1, 4)
# Fewer items are fast enough serially, and each may be large.
_MIN_PARALLEL_ITEMS = 8


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return the results of `function` on `items`, in order.

    `function` must open its own database, and may be called twice for an item.
    """
    if len(items) < _MIN_PARALLEL_ITEMS:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(_MAX_THREADS)
    try:
        futures = [pool.submit(function, item) for item in items]
        failed = [future.exception() is not None for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
    # Threads share DuckDB's memory limit, so a failed item may succeed when retried serially.
    return [
        function(item) if should_retry else f.result()
        for item, f, should_retry in zip(items, futures, failed, strict=True)
    ]
