"""Starts a run's next batch while the previous one has calls in flight, to keep the endpoint busy.

An in-process job executes its steps sequentially. The step of a prefetched batch waits for its result,
and fails or is retried as if it had executed the batch itself.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager

from eval_pipeline.operations.runs import run_state
from eval_pipeline.runner.batch import BatchResult
from eval_pipeline.runner.event_loop import run_in_thread
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.records import Run

# A batch with few cases left starts the next immediately, and each holds its own DuckDB instance.
_MAX_PREFETCHED_BATCHES = 3


class BatchPrefetcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._semaphore = threading.Semaphore(_MAX_PREFETCHED_BATCHES)
        self._pending_batches: list[int] = []
        self._futures: dict[int, Future[BatchResult]] = {}

    def set_pending_batches(self, batches: Sequence[int]) -> None:
        with self._lock:
            self._pending_batches = list(batches)

    def start_next_batch(self, execute_batch: Callable[[int], BatchResult]) -> None:
        with self._lock:
            if self._pending_batches:
                batch = self._pending_batches.pop(0)
                self._futures[batch] = run_in_thread(
                    lambda: self._run_with_semaphore(execute_batch, batch), f"evalpipe-batch-{batch}"
                )

    def _run_with_semaphore(self, execute_batch: Callable[[int], BatchResult], batch: int) -> BatchResult:
        with self._semaphore:
            return execute_batch(batch)

    def claim_batch(self, batch: int) -> Future[BatchResult] | None:
        """Return the future of `batch` if it was prefetched. Otherwise the caller must execute it."""
        with self._lock:
            if batch in self._pending_batches:
                self._pending_batches.remove(batch)
            return self._futures.pop(batch, None)

    def drain_unclaimed(self) -> list[Future[BatchResult]]:
        self.set_pending_batches([])
        return list(self._futures.values())


# Keyed by attempt token, since Dagster passes only config to its steps.
_prefetchers: dict[str, BatchPrefetcher] = {}


def get_prefetcher(token: str) -> BatchPrefetcher | None:
    return _prefetchers.get(token)


@contextmanager
def enable_prefetch(store: Store, run: Run, token: str) -> Iterator[None]:
    """Enable batch prefetching for the steps of attempt `token` that execute in this process."""
    prefetcher, interrupted = _prefetchers.setdefault(token, BatchPrefetcher()), False
    try:
        yield
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        del _prefetchers[token]
        if (unclaimed := prefetcher.drain_unclaimed()) and not interrupted:
            run_state.fail_attempt(store, run, "Its Dagster run ended early.")
            wait(unclaimed)
