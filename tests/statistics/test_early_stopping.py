from itertools import product

import numpy as np
import pytest

from eval_pipeline.statistics.early_stopping import EarlyStopRule
from eval_pipeline.statistics.paired import Flips, Verdict, compute_verdict


def run_until_forecast(fixed, broke, breaks):
    rule, remaining = EarlyStopRule(fixed, broke, len(breaks)), iter(breaks)
    while rule.forecast is None:
        rule.add_case(next(remaining))
    return rule


def compute_full_outcome(fixed, broke):
    return "worse" if compute_verdict(Flips(fixed, broke)) is Verdict.WORSE else "not_worse"


def test_forecast_is_exact_for_small_runs():
    for fixed, broke, size in product(range(3), (0, 3, 9), range(8)):
        for breaks in product((False, True), repeat=size):
            assert run_until_forecast(fixed, broke, breaks).forecast == compute_full_outcome(
                fixed, broke + sum(breaks)
            )


def test_forecast_is_final():
    rule = run_until_forecast(0, 0, [True] * 1000)
    assert (rule.forecast, rule.seen) == ("worse", 4)
    assert {rule.add_case(False) for _ in range(996)} == {"worse"} and rule.seen == 4


@pytest.mark.parametrize("short_by", [0, 1])
def test_borderline_forecast_error_rate_is_at_most_one_percent(short_by):
    total = EarlyStopRule(100, 0, 400).needed - short_by
    rng = np.random.default_rng(0)
    orders = (rng.permutation(np.arange(400) < total).tolist() for _ in range(3000))
    assert (
        np.mean(
            [
                run_until_forecast(100, 0, order).forecast == compute_full_outcome(100, total)
                for order in orders
            ]
        )
        >= 0.99
    )


@pytest.mark.parametrize(("fixed", "broke"), [(300, 800), (800, 300)])
def test_a_change_of_five_points_saves_three_quarters_of_the_calls(fixed, broke):
    # Of 10,000 cases, the 1,000 that the baseline gets wrong are asked first.
    rng = np.random.default_rng(0)
    rules = [
        run_until_forecast(fixed, 0, rng.permutation(np.arange(9000) < broke).tolist()) for _ in range(100)
    ]
    assert {rule.forecast for rule in rules} == {compute_full_outcome(fixed, broke)}
    assert 1000 + np.mean([rule.seen for rule in rules]) < 2500
