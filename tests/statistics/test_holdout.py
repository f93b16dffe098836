import pytest

from eval_pipeline.statistics.holdout import compute_holdout_finding
from eval_pipeline.statistics.paired import Flips, PairedCounts, judge_change


@pytest.mark.parametrize(
    ("listed", "held", "finding"),
    [
        ((200, 30, 2), (50, 7, 1), "confirmed"),
        # The gaps of 0.08 and 0.10 lie either side of the limits, 0.095 and 0.094.
        ((200, 30, 2), (50, 4, 1), "confirmed"),
        ((200, 30, 2), (50, 3, 1), "overfitting"),
        ((200, 30, 2), (50, 0, 5), "overfitting"),
        ((200, 6, 1), (50, 0, 0), "not_confirmed"),
        ((200, 6, 1), (50, 1, 1), "not_confirmed"),
        ((20, 20, 0), (5, 5, 0), "confirmed"),
        ((200, 30, 2), (0, 0, 0), None),
        ((200, 5, 1), (50, 0, 9), None),
        ((200, 1, 6), (50, 0, 9), None),
        ((0, 0, 0), (50, 9, 0), None),
    ],
)
def test_holdout_finding_matches_expected_classification(listed, held, finding):
    pairs, fixed, broke = listed
    assert compute_holdout_finding(judge_change(PairedCounts(pairs, Flips(fixed, broke))), *held) == finding
