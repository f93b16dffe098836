import pytest
from scipy.stats import binomtest

from eval_pipeline.statistics.rates import compute_rate, compute_wilson_interval


def test_rate_is_none_for_zero_denominator():
    assert (compute_rate(0, 0), compute_rate(0, 4), compute_rate(3, 4)) == (None, 0, 0.75)
    assert compute_wilson_interval(0, 0) is None


@pytest.mark.parametrize(("right", "scored"), [(0, 1), (1, 1), (0, 7), (3, 10), (140, 160), (10**6, 10**6)])
def test_wilson_interval_matches_scipy_and_contains_rate(right, scored):
    low, high = compute_wilson_interval(right, scored)
    assert (low, high) == pytest.approx(tuple(binomtest(right, scored).proportion_ci(method="wilson")))
    assert 0 <= low <= right / scored <= high <= 1
