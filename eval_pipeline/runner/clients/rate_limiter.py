"""An endpoint's limits, shared by batches, processes and roles. Reaching a limit blocks; it never fails."""

import asyncio
import time
from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

from msgspec.structs import astuple

from eval_pipeline.runner.clients.adaptive_rate import AdaptiveRateState
from eval_pipeline.runner.monitor import RunMonitor
from eval_pipeline.store.endpoints import EndpointFiles
from eval_pipeline.store.locks import SLOT_POLL_SECONDS, SlotSemaphore

# Sleeps overshoot, so a client may burst by this much; a slightly longer window compensates.
_BURST_SECONDS = 0.02
_RATE_WINDOW_SECONDS = 60.06
# While the rate is unlimited, one read of the rate state file is reused for this long.
_UNLIMITED_SECONDS = 0.01


# A process's batches share one queue per endpoint, or a newer batch would reacquire every slot it frees.
_admission_locks: WeakKeyDictionary[SlotSemaphore, tuple[asyncio.Lock, asyncio.Event]] = WeakKeyDictionary()


class _RateLimitState(AdaptiveRateState):
    """Stores usage instead of deadlines, so that a raised limit applies immediately."""

    last_request: float = 0
    tokens_since: float = 0
    tokens_owed: float = 0
    paused_until: float = 0


class EndpointLimiter:
    def __init__(
        self,
        files: EndpointFiles,
        monitor: RunMonitor,
        concurrency: int,
        requests_per_minute: float | None,
        tokens_per_minute: float | None,
    ) -> None:
        self.concurrency = concurrency
        self._monitor = monitor
        self._slots, self._shared_state = (
            files.open_slots(),
            files.open_rate_state(len(_RateLimitState.__struct_fields__)),
        )
        self._semaphore = asyncio.Semaphore(concurrency)
        self._admission_lock, self._slot_released = _admission_locks.setdefault(
            self._slots, (asyncio.Lock(), asyncio.Event())
        )
        # Calls are spread evenly, because providers enforce a minute's limit over seconds.
        self._per_request = _RATE_WINDOW_SECONDS / requests_per_minute if requests_per_minute else 0
        self._per_token = _RATE_WINDOW_SECONDS / tokens_per_minute if tokens_per_minute else 0
        self._last_state, self._uncounted, self._unlimited_until = _RateLimitState(), 0, 0.0

    async def acquire_slot(self, estimated_tokens: int) -> int:
        """Wait for a concurrency slot and rate-limit capacity for `estimated_tokens`.

        Return the slot index, which the caller must pass to `release_slot`.
        """
        await self._semaphore.acquire()
        slot = None
        try:
            async with self._admission_lock:
                self._monitor.raise_if_stopped()
                while (slot := self._slots.try_acquire(self.concurrency)) is None:
                    await self._wait_for_release()
                while (wait_seconds := self._try_admit_call(estimated_tokens)) > 0:
                    await self._monitor.sleep(
                        min(wait_seconds, 1)
                    )  # A token estimate may be corrected meanwhile.
        except BaseException:
            self.release_slot(slot)
            raise
        return slot

    async def _wait_for_release(self) -> None:
        """Wait for a release or one poll interval, because other processes do not signal releases."""
        self._slot_released.clear()
        poll = asyncio.get_running_loop().call_later(SLOT_POLL_SECONDS, self._slot_released.set)
        await self._slot_released.wait()
        poll.cancel()
        self._monitor.raise_if_stopped()

    def release_slot(self, slot: int | None) -> None:
        if slot is not None:
            self._slots.release(slot)
            self._slot_released.set()
        self._semaphore.release()

    def _try_admit_call(self, tokens: int) -> float:
        now = time.time()
        if now < self._unlimited_until:
            self._uncounted += 1
            return 0
        wait_seconds = self._update_state(lambda state: self._reserve_capacity(state, tokens))
        if wait_seconds <= 0 and not (
            self._per_request or self._per_token or self._last_state.compute_rate(now)
        ):
            self._unlimited_until = now + _UNLIMITED_SECONDS
        return wait_seconds

    def _update_state[T](self, update: Callable[[_RateLimitState], T]) -> T:
        result: T

        def apply_update(values: Sequence[float]) -> Sequence[float]:
            nonlocal result
            self._last_state = _RateLimitState(*values)
            self._last_state.sent += self._uncounted
            self._uncounted, self._unlimited_until = 0, 0
            result = update(self._last_state)
            return astuple(self._last_state)

        self._shared_state.update_values(apply_update)
        return result

    def _reserve_capacity(self, state: _RateLimitState, tokens: int) -> float:
        """Return the seconds to wait. If the result is 0 or less, the call has been counted."""
        now = time.time()
        adaptive_rate = state.compute_rate(now)
        interval = max(self._per_request, 1 / adaptive_rate if adaptive_rate else 0)
        next_request_time = state.last_request + interval if interval else 0
        next_token_time = state.tokens_since + self._per_token * state.tokens_owed if self._per_token else 0
        wait_seconds = max(next_request_time, next_token_time, state.paused_until) - now
        if wait_seconds <= 0:
            state.record_call(now)
            if interval:
                state.last_request = max(next_request_time, now - _BURST_SECONDS)
            if self._per_token:
                state.tokens_since, state.tokens_owed = max(next_token_time, now - _BURST_SECONDS), tokens
        return wait_seconds

    def adjust_token_count(self, token_delta: int) -> None:
        """Correct a call's estimate by `token_delta`, once the server has reported usage."""

        def add_tokens(state: _RateLimitState) -> None:
            state.tokens_owed += token_delta

        if self._per_token:
            self._update_state(add_tokens)

    def record_rate_limit(self, sent_at: float, retry_after: float | None) -> None:
        """Reduce the rate of every client of the endpoint after a 429."""

        def apply_rejection(state: _RateLimitState) -> None:
            now = time.time()
            # Retry-After is rounded up to seconds, so while other calls succeed it delays only this one.
            is_blocked = not state.is_throttled(now)
            state.record_rejection(sent_at, now)
            if retry_after and is_blocked:
                state.paused_until = max(state.paused_until, now + retry_after)
                state.record_pause(state.paused_until)

        self._update_state(apply_rejection)

    @property
    def is_throttled(self) -> bool:
        return self._last_state.is_throttled(time.time())

    def close(self) -> None:
        self._slots.close()
        self._shared_state.close()
