import numpy as np
import pytest
from scipy.special import betainc

from eval_pipeline.statistics.paired import Flips, PairedCounts, judge_change
from eval_pipeline.statistics.power import compute_detectable_drop, compute_flips_needed, estimate_extra_cases
from eval_pipeline.statistics.sign_test import compute_mid_p


def simulate_power(pairs, flip_rate, drop):
    fix_rate = max(0, flip_rate - drop) / 2
    rates = [fix_rate, min(1 - fix_rate, fix_rate + drop), 0]
    fixed, broke, _ = np.random.default_rng(pairs).multinomial(pairs, rates, size=20_000).T
    return np.mean(betainc(broke + 1, fixed + 1, 0.5) < 0.05)


@pytest.mark.parametrize("trailing", [*range(12), 500, 499_999])
def test_flips_needed_is_minimum_for_significance(trailing):
    needed = compute_flips_needed(trailing)
    assert compute_mid_p(trailing, needed) < 0.05 <= compute_mid_p(trailing, needed - 1)


@pytest.mark.parametrize(("pairs", "fixed", "broke"), [(3, 0, 3), (10**6, 1, 5), (10**6, 499_700, 500_300)])
def test_extra_cases_is_minimum_for_significance(pairs, fixed, broke):
    def compute_p_value(extra):
        return compute_mid_p(fixed * (pairs + extra) / pairs, broke * (pairs + extra) / pairs)

    extra = estimate_extra_cases(pairs, fixed, broke)
    assert compute_p_value(extra) < 0.05 - 1e-9 <= compute_p_value(extra - 1)


def test_extra_cases_is_none_for_tie():
    assert estimate_extra_cases(100, 5, 5) is None


@pytest.mark.parametrize(
    ("pairs", "flips"),
    [
        *[(4, 0), (4, 4), (7, 7), (20, 2), (50, 0), (50, 25), (200, 12), (1000, 60), (200, 200)],
        *[(1000, 200), (1000, 201), (1000, 1000), (10**6, 0), (10**6, 30), (10**6, 60_000)],
    ],
)
def test_detectable_drop_has_80_percent_power(pairs, flips):
    drop = compute_detectable_drop(pairs, flips / pairs)
    assert simulate_power(pairs, flips / pairs, drop) == pytest.approx(0.8, abs=0.015)
    assert simulate_power(pairs, flips / pairs, 0.9 * drop) < 0.78


@pytest.mark.parametrize(
    "counts",
    [
        PairedCounts(0, Flips()),
        PairedCounts(3, Flips(1, 1)),
        PairedCounts(300, Flips(1, 1, {1: 1, -1: 1}), clusters=3),
    ],
)
def test_no_drop_is_detectable_with_under_four_pairs_or_clusters(counts):
    assert judge_change(counts).detectable_drop is None


def test_fully_correlated_clusters_have_detectable_drop_of_single_cases():
    clustered = judge_change(PairedCounts(500, Flips(25, 30, {5: 5, -5: 6}), clusters=100))
    plain = judge_change(PairedCounts(100, Flips(5, 6)))
    assert clustered.detectable_drop == pytest.approx(plain.detectable_drop)
