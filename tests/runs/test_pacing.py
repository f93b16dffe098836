"""The adaptive rate against each kind of undeclared limit, on a simulated clock."""

import random

import pytest

from benchmarks.mock_model import Limit
from eval_pipeline.runner.clients.adaptive_rate import AdaptiveRateState

START_TIME, DURATION_SECONDS, MAX_RATE = 1000.0, 120, 2000


def simulate_calls(is_rejected):
    """Return the timestamps of admitted calls and the number of rejected calls."""
    rate_state, now, admitted, rejected_count = AdaptiveRateState(), START_TIME, [], 0
    while now < START_TIME + DURATION_SECONDS:
        rate_state.record_call(now)
        if is_rejected(now):
            rate_state.record_rejection(now, now)
            rejected_count += 1
        else:
            admitted.append(now)
        now += 1 / min(rate_state.compute_rate(now) or MAX_RATE, MAX_RATE)
    return admitted, rejected_count


@pytest.mark.parametrize("rate", [20, 150, 900])
@pytest.mark.parametrize(
    ("kind", "seconds"), [("bucket", 0.2), ("bucket", 30), ("window", 1), ("sliding", 1)]
)
def test_adaptive_rate_converges_near_limit(kind, seconds, rate):
    admitted, rejected_count = simulate_calls(Limit(kind, rate, seconds).wait)
    assert (
        sum(timestamp > START_TIME + DURATION_SECONDS / 2 for timestamp in admitted)
        >= 0.9 * rate * DURATION_SECONDS / 2
    )
    # Unthrottled calls would be rejected over 100,000 times.
    assert rejected_count < 5000


def test_adaptive_rate_tracks_changing_limit():
    low, high = Limit("bucket", 10, 1), Limit("bucket", 500, 1)
    admitted, _ = simulate_calls(
        lambda now: (low if START_TIME + 30 < now < START_TIME + 60 else high).wait(now)
    )
    assert sum(timestamp > START_TIME + 90 for timestamp in admitted) >= 0.9 * 500 * 30


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_adaptive_rate_tolerates_rate_independent_rejections(share):
    generator = random.Random(0)
    admitted, _ = simulate_calls(lambda now: generator.random() < share)
    assert len(admitted) >= 0.7 * MAX_RATE * DURATION_SECONDS * (1 - share)
