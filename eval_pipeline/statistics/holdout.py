"""Test whether a gain on the visible cases generalizes to the holdout."""

import math
from typing import Literal

from eval_pipeline.statistics.numeric import is_below
from eval_pipeline.statistics.paired import Change, Verdict

HoldoutFinding = Literal["overfitting", "not_confirmed", "confirmed"]

_Z_ONE_SIDED = 1.645


def compute_holdout_finding(
    visible: Change, holdout_pairs: int, holdout_fixed: int, holdout_broke: int
) -> HoldoutFinding | None:
    """Classify the holdout result. Return None unless `visible` is Better and the holdout has pairs."""
    if visible.verdict != Verdict.BETTER or visible.change is None or not holdout_pairs:
        return None
    pairs = visible.pairs + holdout_pairs
    fixed, broke = visible.fixed + holdout_fixed, visible.broke + holdout_broke
    pair_variance = (fixed + broke) / pairs - ((fixed - broke) / pairs) ** 2
    variance = pair_variance * (1 / visible.pairs + 1 / holdout_pairs)
    gap = visible.change - (holdout_fixed - holdout_broke) / holdout_pairs
    if is_below(_Z_ONE_SIDED * math.sqrt(variance), gap):
        return "overfitting"
    return "confirmed" if holdout_fixed > holdout_broke else "not_confirmed"
