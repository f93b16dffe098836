import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from eval_pipeline.statistics.agreement import (
    AgreementCounts,
    estimate_corrected_rate,
    estimate_kappa,
    find_best_threshold,
)


@pytest.mark.parametrize("tally", [(40, 5, 2, 13), (10, 0, 0, 10), (9, 3, 0, 0), (0, 4, 4, 0)])
def test_kappa_matches_scikit_learn(tally):
    value, (low, high) = estimate_kappa(AgreementCounts(*tally))
    assert value == pytest.approx(
        cohen_kappa_score(np.repeat([1, 1, 0, 0], tally), np.repeat([1, 0, 1, 0], tally))
    )
    assert -1 <= low <= value <= high <= 1 and low < high


def test_kappa_is_none_for_constant_verdicts():
    assert estimate_kappa(AgreementCounts(9, 0, 0, 0)) is estimate_kappa(AgreementCounts(0, 0, 0, 0)) is None


def test_unsampled_verdict_class_widens_corrected_interval():
    value, (low, high) = estimate_corrected_rate(900, 1000, AgreementCounts(20, 0, 0, 0))
    assert value == 0.9 and low < 0.8 and high > 0.99


def test_unmarked_rows_widen_corrected_interval():
    _, (low, _) = estimate_corrected_rate(800, 1000, AgreementCounts(120, 0, 0, 40), unmarked_passed=40)
    assert low < 0.6


@pytest.mark.parametrize("passes_below", [False, True])
def test_best_threshold_maximizes_agreement(passes_below):
    rng = np.random.default_rng(0)
    for _ in range(100):
        scores, marks = rng.integers(0, 11, 15) / 10, rng.random(15) < 0.5
        threshold, agreed = find_best_threshold(
            list(zip(scores, marks, strict=True)), 0.5, passes_below=passes_below
        )
        thresholds = np.append(np.arange(0.05, 1, 0.1), threshold)[:, None]
        agreements = ((scores <= thresholds if passes_below else scores >= thresholds) == marks).sum(axis=1)
        assert agreed == agreements[-1] == agreements.max()
