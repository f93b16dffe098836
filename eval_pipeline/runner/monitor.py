"""Reports a batch's progress, and stops it on a user's request, the spend cap or a fatal error."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

from eval_pipeline.runner.pending_work import WorkItem
from eval_pipeline.store.runs.control import RunControl, RunProgress, StopRequest
from eval_pipeline.targets.protocol import CallError, ErrorKind

# Consecutive failed cases that trip the circuit breaker. After the endpoint's first reply, a few
# in a row may be bad cases; and a rejection of one case is weak evidence about the next.
_MAX_INITIAL_FAILURES = 5
_MAX_LATER_FAILURES = 10
_MAX_INITIAL_REJECTIONS = 20
_MAX_LATER_REJECTIONS = 100


class StopRequested(BaseException):
    """The run is stopping, so a call that has not been sent will not be."""


@dataclass
class CircuitBreakerState:
    role: str
    has_answered: bool = False
    last_success: float = 0
    # When the rate limit was first met since then.
    limited_since: float | None = None
    # The role's replies in every batch of the run, as of that time.
    replies: float = 0
    # Cases that began after the last success, and failed. The repeats of one bad case count once.
    failed_ids: set[int] = field(default_factory=set)
    rejected_ids: set[int] = field(default_factory=set)
    example: str = ""


class RunMonitor:
    def __init__(self, control: RunControl, max_cost: float | None) -> None:
        self._control, self._max_cost = control, max_cost
        self._stopping = asyncio.Event()
        self._systemic: dict[bool, StopRequest] = {}
        self.stop: StopRequest | None = None
        # Counts that are not in the shared progress yet.
        self.unflushed_progress = RunProgress()
        self.progress = RunProgress()
        self.flush_progress()

    def flush_progress(self) -> None:
        self.progress, self.unflushed_progress = (
            self._control.add_progress(self.unflushed_progress),
            RunProgress(),
        )
        self._poll_stop_request()
        # Floating-point error can leave the sum just below a cap that it has reached.
        if self._max_cost is not None and self.progress.spent >= self._max_cost * (1 - 1e-9):
            reason = f"It reached the spend cap of ${self._max_cost:g}. Raise --max-cost to go on."
            self.request_stop(StopRequest("cancelled", reason, patient=True))

    def _poll_stop_request(self) -> None:
        if self.stop is None and (stop := self._control.read_stop()):
            self._begin_stop(stop)

    def request_stop(self, stop: StopRequest) -> None:
        if self.stop is None:
            self._begin_stop(stop)
            self._control.write_stop(stop)

    def _begin_stop(self, stop: StopRequest) -> None:
        self.stop = stop
        self._stopping.set()

    def finish_batch(self) -> None:
        # Every call in flight had the same systemic error, and a visible case's message has more detail.
        if stop := self._systemic.get(False) or self._systemic.get(True):
            self._control.write_stop(stop)
        self.flush_progress()

    def raise_if_stopped(self) -> None:
        self._poll_stop_request()
        if self.stop:
            raise StopRequested

    async def sleep(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)
        self.raise_if_stopped()

    def record_cost(self, cost: float | None, role: str, *, billed: bool) -> None:
        self.unflushed_progress.spent += cost or 0
        if self._max_cost is None:
            return
        if cost is None and billed:
            self.request_stop(
                StopRequest("failed", f"The {role} reports no token counts, so the spend cap cannot be kept.")
            )
        self.flush_progress()

    def record_success(self, breaker: CircuitBreakerState) -> None:
        breaker.has_answered, breaker.last_success, breaker.limited_since = True, time.monotonic(), None
        breaker.failed_ids.clear()
        breaker.rejected_ids.clear()
        self.unflushed_progress.judged += breaker.role != "target"

    def get_reply_count(self, role: str) -> float:
        return self.progress.answered if role == "target" else self.progress.judged

    def measure_throttled_seconds(self, breaker: CircuitBreakerState) -> float:
        """At a 429, return the seconds for which no call has succeeded in any batch."""
        reply_count, now = self.get_reply_count(breaker.role), time.monotonic()
        if breaker.limited_since is None or reply_count > breaker.replies:
            breaker.limited_since, breaker.replies = now, reply_count
        return now - breaker.limited_since

    def record_failure(
        self, breaker: CircuitBreakerState, error: CallError, start_time: float, item: WorkItem
    ) -> None:
        """Record that a case's last attempt failed. Raise `StopRequested` if `error` is systemic."""
        message = error.summary if item.held_out else str(error)
        if error.fault is ErrorKind.FATAL:
            stop = self._systemic.setdefault(
                item.held_out, StopRequest("failed", f"The {breaker.role} cannot go on. {message}")
            )
            self._begin_stop(self.stop or stop)
            raise StopRequested
        # On a resume, the bad cases come in a row, and fail as they did before.
        if start_time < breaker.last_success or error.summary in item.earlier_errors:
            return
        if not item.held_out or not breaker.example:
            breaker.example = message
        (breaker.rejected_ids if error.fault is ErrorKind.CASE else breaker.failed_ids).add(item.id)
        max_failures, max_rejections = (
            (_MAX_LATER_FAILURES, _MAX_LATER_REJECTIONS)
            if breaker.has_answered
            else (_MAX_INITIAL_FAILURES, _MAX_INITIAL_REJECTIONS)
        )
        if len(breaker.failed_ids) >= max_failures or len(breaker.rejected_ids) >= max_rejections:
            failure_count = len(breaker.failed_ids | breaker.rejected_ids)
            self.request_stop(
                StopRequest(
                    "failed",
                    f"The {breaker.role} failed on {failure_count} cases in a row. {breaker.example}",
                )
            )
