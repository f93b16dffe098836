"""Estimates an undeclared rate limit from 429 responses.

The rate starts high at the first 429 and decreases with each further one, but never far below the recent
throughput. Without rejections it grows slowly, then quickly, and soon expires.
"""

import math

import msgspec

# Calls per second. Starting high costs a few rejections; starting low would cost throughput.
_INITIAL_RATE = 300
_MIN_RATE = 0.5
_DECREASE_FACTOR = 0.9
_HEADROOM_FACTOR = 0.97
# The rate grows by exp(this * seconds^3) since the last rejection: 3% in 2 seconds, and double in 6.
_GROWTH_COEFFICIENT = 0.004
_RATE_EXPIRY_SECONDS = 15
_PERIOD_SECONDS = 1
# A server that sheds load rejects a fraction of calls at any rate, so decreases must be bounded.
_MAX_CONSECUTIVE_DECREASES = 6
_COOLDOWN_SECONDS = 60


class AdaptiveRateState(msgspec.Struct, gc=False):
    """Stored as packed doubles, so the order of the fields is fixed. Times are seconds since the epoch."""

    # The rate after the last rejection, and its time.
    rate: float = 0
    slowed: float = 0
    # The period being counted.
    began: float = 0
    sent: float = 0
    refused: float = 0
    # Successful calls per second: in the last period, and in the last period that had any.
    flow: float = 0
    last_flow: float = 0
    # How often the rate has fallen from period to period without rising in between, and to what.
    falls: float = 0
    fallen_to: float = 0
    resting_until: float = 0

    def compute_rate(self, now: float) -> float | None:
        """Return the allowed calls per second at `now`, or None if unlimited."""
        elapsed = max(now - self.slowed, 0)
        return (
            self.rate * math.exp(_GROWTH_COEFFICIENT * elapsed**3)
            if self.rate and elapsed < _RATE_EXPIRY_SECONDS
            else None
        )

    def is_throttled(self, now: float) -> bool:
        """Return whether the endpoint accepts some calls and rejects others, as opposed to all or none."""
        return self.compute_rate(now) is not None and (self.flow > 0 or self.sent > self.refused + 1)

    def record_call(self, now: float) -> None:
        if now - self.began >= _PERIOD_SECONDS:
            self._end_period(now)
        self.sent += 1

    def record_rejection(self, sent_at: float, now: float) -> None:
        self.refused += sent_at >= self.began
        # Calls sent before the last decrease are no evidence about the new rate.
        if sent_at <= self.slowed or now < self.resting_until:
            return
        if (rate := self.compute_rate(now)) is None:
            rate = max(_INITIAL_RATE, self.flow, self.sent) / _DECREASE_FACTOR
            self.last_flow, self.fallen_to = self.flow, 0
        min_rate = _HEADROOM_FACTOR * (self.last_flow or self.sent - self.refused)
        self.rate, self.slowed = max(rate * _DECREASE_FACTOR, min(rate, min_rate), _MIN_RATE), now

    def record_pause(self, timestamp: float) -> None:
        """Exclude a pause until `timestamp` from both rate growth and measured throughput."""
        self.slowed = max(self.slowed, timestamp)
        self.flow = 0
        self._begin_period(timestamp)

    def _begin_period(self, timestamp: float) -> None:
        self.began, self.sent, self.refused = timestamp, 0, 0

    def _end_period(self, now: float) -> None:
        self.flow = max(self.sent - self.refused, 0) / (now - self.began)
        self.last_flow = self.flow or self.last_flow
        if self.flow and self.refused and self.rate:
            if self.rate < self.fallen_to * _HEADROOM_FACTOR:
                self.falls, self.fallen_to = self.falls + 1, self.rate
            elif self.rate > self.fallen_to / _HEADROOM_FACTOR:
                self.falls, self.fallen_to = 0, self.rate
            if self.falls >= _MAX_CONSECUTIVE_DECREASES:
                self.rate, self.resting_until = 0, now + _COOLDOWN_SECONDS
        self._begin_period(now)
