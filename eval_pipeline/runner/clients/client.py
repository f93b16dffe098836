"""One call to a target or a judge, with rate limiting, timeout, pricing and retries."""

import asyncio
import random
import time
from contextlib import nullcontext
from dataclasses import dataclass, field

import msgspec

from eval_pipeline.runner.clients.rate_limiter import EndpointLimiter
from eval_pipeline.runner.monitor import CircuitBreakerState, RunMonitor
from eval_pipeline.runner.pending_work import WorkItem
from eval_pipeline.store.runs.rows import OutcomeRow
from eval_pipeline.targets.prices import CostCalculator
from eval_pipeline.targets.protocol import CallError, ErrorKind, Target, TargetReply, TargetRequest

_MAX_RETRY_AFTER_SECONDS = 120
# An endpoint that has answered and now says 429 is given a whole minute's window to reopen.
_RATE_LIMIT_TIMEOUT_SECONDS = 70
_CHARACTERS_PER_TOKEN = 4


class UnrecordedCost(msgspec.Struct, gc=False):
    """The cost of calls since a row was last written."""

    usd: float | None = None
    unpriced: bool | None = None


@dataclass
class RetryingClient:
    target: Target
    prices: CostCalculator
    limiter: EndpointLimiter
    monitor: RunMonitor
    breaker: CircuitBreakerState
    timeout: float
    # A function's worker enforces the timeout, which must not count the time to replace a worker.
    is_self_timed: bool
    retries: int
    # Whether the target is one that charges for calls.
    billed: bool
    # When the call in each slot was sent.
    _sent_at_by_slot: dict[int, float] = field(default_factory=dict)

    async def send_request(
        self,
        item: WorkItem,
        request: TargetRequest,
        prepared: str,
        row: OutcomeRow,
        unrecorded_cost: UnrecordedCost,
    ) -> TargetReply:
        """Send `request` with retries, and add its usage and latency to `row`.

        Raise `CallError` if the case fails, or `StopRequested` if the run is stopping.
        """
        start_time, breaker = time.monotonic(), self.breaker
        attempts = failures = timeouts = 0
        row.request = prepared
        while True:
            attempt_time = time.time()
            try:
                reply = await self._attempt_call(request, prepared, row, unrecorded_cost)
            except CallError as error:
                attempts += 1
                timeouts += isinstance(error, _CallTimeoutError)
                if error.fault is ErrorKind.RATE_LIMIT and breaker.has_answered:
                    is_exhausted = (
                        self.monitor.measure_throttled_seconds(breaker) > _RATE_LIMIT_TIMEOUT_SECONDS
                    )
                elif error.fault is ErrorKind.RATE_LIMIT and any(
                    sent_at < attempt_time for sent_at in self._sent_at_by_slot.values()
                ):
                    is_exhausted = False  # A slow endpoint may throttle calls before its first reply.
                else:
                    failures += 1
                    is_exhausted = failures > self.retries or timeouts > 1
                if (error.retry_after or 0) > _MAX_RETRY_AFTER_SECONDS:
                    summary = f"{error.summary} It asks for a wait of {error.retry_after:.0f} seconds."
                    error = CallError(summary, fault=ErrorKind.FATAL)
                if is_exhausted or error.fault in (ErrorKind.CASE, ErrorKind.FATAL):
                    self.monitor.record_failure(breaker, error, start_time, item)
                    raise error from None
                # After a 429, the backoff grows only while no other call succeeds.
                is_throttled = error.fault is ErrorKind.RATE_LIMIT and self.limiter.is_throttled
                await self._back_off(error, 1 if is_throttled else attempts)
            else:
                self.monitor.record_success(breaker)
                return reply

    async def _back_off(self, error: CallError, failures: int) -> None:
        self.monitor.unflushed_progress.retries += 1
        if error.retry_after is None:
            await self.monitor.sleep(min(0.5 * 2 ** min(failures - 1, 4), 8) * random.uniform(0.75, 1))
            return
        # A repeated Retry-After of 0 must not cause a busy loop.
        await self.monitor.sleep(max(error.retry_after, min(0.01 * failures, 1)))

    async def _attempt_call(
        self, request: TargetRequest, prepared: str, row: OutcomeRow, unrecorded_cost: UnrecordedCost
    ) -> TargetReply:
        estimated_tokens = len(prepared) // _CHARACTERS_PER_TOKEN
        slot = await self.limiter.acquire_slot(estimated_tokens)
        sent_at, start = time.time(), time.perf_counter()
        row.started, row.attempts = row.started or sent_at, (row.attempts or 0) + 1
        self._sent_at_by_slot[slot] = sent_at
        try:
            async with nullcontext() if self.is_self_timed else asyncio.timeout(self.timeout):
                reply = await self.target.send_request(request, prepared)
        except TimeoutError:
            summary = f"No reply within {self.timeout:g} seconds. Raise --timeout if replies take that long."
            raise _CallTimeoutError(summary, fault=ErrorKind.TRANSIENT) from None
        except CallError as error:
            if error.fault is ErrorKind.RATE_LIMIT and (error.retry_after or 0) <= _MAX_RETRY_AFTER_SECONDS:
                self.limiter.record_rate_limit(sent_at, error.retry_after)
            if error.reply:
                billed = self.billed and bool(error.reply.usage)
                self._record_usage(error.reply, estimated_tokens, row, unrecorded_cost, billed=billed)
            raise
        finally:
            self.limiter.release_slot(slot)
            del self._sent_at_by_slot[slot]
        latency_ms = (time.perf_counter() - start) * 1000 if reply.latency_ms is None else reply.latency_ms
        row.latency_ms = (row.latency_ms or 0) + latency_ms
        self._record_usage(reply, estimated_tokens, row, unrecorded_cost, billed=self.billed)
        return reply

    def _record_usage(
        self,
        reply: TargetReply,
        estimated_tokens: int,
        row: OutcomeRow,
        unrecorded_cost: UnrecordedCost,
        *,
        billed: bool,
    ) -> None:
        row.raw, row.status, row.model = reply.raw, reply.status, reply.model
        if usage := reply.usage:
            row.tokens_in = (row.tokens_in or 0) + usage.input
            row.tokens_cached = (row.tokens_cached or 0) + usage.cached
            row.tokens_out = (row.tokens_out or 0) + usage.output
            row.tokens_reasoning = (row.tokens_reasoning or 0) + usage.reasoning
            self.limiter.adjust_token_count(usage.input + usage.output - estimated_tokens)
        cost = self.prices.compute_cost(usage, reply.model)
        if cost is not None:
            row.cost_usd = (row.cost_usd or 0) + cost
            unrecorded_cost.usd = (unrecorded_cost.usd or 0) + cost
        elif billed:
            unrecorded_cost.unpriced = True
        self.monitor.record_cost(cost, self.breaker.role, billed=billed)


class _CallTimeoutError(CallError):
    """A timeout. Retried only once, because each attempt is slow."""
