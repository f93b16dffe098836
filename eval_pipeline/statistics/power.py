"""Power analysis: required sample sizes and minimum detectable drops."""

import math
from functools import lru_cache

from eval_pipeline.statistics.numeric import TOLERANCE, bisect_float, bisect_integer, is_below
from eval_pipeline.statistics.sign_test import ALPHA, compute_mid_p

POWER = 0.80

_Z_ALPHA = 1.6448536269514722
_Z_POWER = 0.8416212335729143
_MAX_ENUMERATED_FLIPS = 200


@lru_cache(maxsize=1024)
def compute_flips_needed(trailing: int) -> int:
    """Return the minimum flips in one direction for a verdict against `trailing` opposite flips."""
    return trailing + bisect_integer(lambda lead: is_below(compute_mid_p(trailing, trailing + lead), ALPHA))


def estimate_extra_cases(pairs: int, fixed: int, broke: int) -> int | None:
    """Estimate the additional pairs needed for a verdict at the same flip rates, or None for a tie."""
    if fixed == broke:
        return None
    trailing, leading = sorted((fixed, broke))

    def is_significant(extra: int) -> bool:
        growth = (pairs + extra) / pairs
        return is_below(compute_mid_p(trailing * growth, leading * growth), ALPHA)

    return bisect_integer(is_significant)


def compute_detectable_drop(pairs: float, flip_rate: float) -> float | None:
    """Return the smallest true drop that `pairs` independent pairs detect as Worse with 80% power.

    A drop shifts flips towards breaks and leaves `flip_rate` unchanged. Only a drop larger than
    `flip_rate` adds flips, and then all of them are breaks. Return None if no drop is detectable.
    """
    pair_count = math.floor(pairs + TOLERANCE)
    if pair_count < compute_flips_needed(0):
        return None
    if pair_count * flip_rate <= _MAX_ENUMERATED_FLIPS:
        return _compute_exact_drop(pair_count, flip_rate)

    def is_detectable(drop: float) -> bool:
        noise = _Z_ALPHA * math.sqrt(flip_rate) + _Z_POWER * math.sqrt(flip_rate - drop**2)
        return drop * math.sqrt(pair_count) >= noise

    return bisect_float(is_detectable, 0.0, flip_rate)


def compute_pairs_needed(drop: float, flip_rate: float) -> int:
    """Return the minimum independent pairs for which `compute_detectable_drop` is at most `drop`."""
    return bisect_integer(
        lambda pairs: not is_below(drop, compute_detectable_drop(pairs, flip_rate) or math.inf)
    )


def _compute_exact_drop(pairs: int, flip_rate: float) -> float:
    import numpy as np
    from scipy.special import bdtr, bdtrc

    expected = pairs * flip_rate / 2
    plausible = range(math.ceil(expected + 6 * math.sqrt(expected)) + 6)
    needed = np.array(
        [compute_flips_needed(fixed) for fixed in plausible if fixed + compute_flips_needed(fixed) <= pairs]
    )
    fixes = np.arange(len(needed))

    def is_detectable(drop: float) -> bool:
        fix_rate = max(0.0, flip_rate - drop) / 2
        fix_probabilities = np.diff(bdtr(fixes, pairs, fix_rate), prepend=0.0)
        break_probabilities = bdtrc(needed - 1, pairs - fixes, min(1.0, (fix_rate + drop) / (1 - fix_rate)))
        return bool(fix_probabilities @ break_probabilities >= POWER)

    return bisect_float(is_detectable, 0.0, 1.0, steps=32)
