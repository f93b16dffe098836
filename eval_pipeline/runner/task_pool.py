"""The worker tasks that process a batch's cases, and their count."""

import asyncio
from collections.abc import Callable, Coroutine

from eval_pipeline.runner.clients.client_pool import ClientPool

# A rejected case backs off for about a second, and others must use the endpoint's quota meanwhile.
_EXTRA_WORKER_COUNT = 64

# Processes cases until none is left, or until its argument returns False.
WorkerFunction = Callable[[Callable[[], bool]], Coroutine[None, None, None]]


class BatchWorkerGroup:
    def __init__(self, clients: ClientPool, run_worker: WorkerFunction) -> None:
        self._clients, self._run_worker = clients, run_worker
        self.active_tasks = {
            asyncio.create_task(run_worker(lambda: True)) for _ in range(clients.total_concurrency)
        }

    def add_extra_workers(self) -> None:
        """Add workers that run for as long as calls are throttled."""
        clients = self._clients
        if clients.is_throttled and not clients.is_serial:
            extra_indexes = range(clients.total_concurrency + _EXTRA_WORKER_COUNT - len(self.active_tasks))
            self.active_tasks |= {
                asyncio.create_task(self._run_worker(lambda: clients.is_throttled)) for _ in extra_indexes
            }

    async def wait(self, seconds: float) -> None:
        """Wait up to `seconds`, and re-raise any worker's exception."""
        done, pending = await asyncio.wait(self.active_tasks, timeout=seconds, return_when="FIRST_EXCEPTION")
        for worker in done:
            worker.result()
        self.active_tasks = pending

    async def cancel(self) -> None:
        for worker in self.active_tasks:
            worker.cancel()
        await asyncio.gather(*self.active_tasks, return_exceptions=True)
