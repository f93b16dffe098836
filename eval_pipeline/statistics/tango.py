"""Tango's score interval for the difference between two paired rates."""

import math

from eval_pipeline.statistics.numeric import Z_95, bisect_float


def compute_tango_interval(pairs: float, fixed: float, broke: float, z: float = Z_95) -> tuple[float, float]:
    """Return the confidence interval of `(fixed - broke) / pairs`.

    Counts may be fractional; `pairs` must be positive.
    """
    return -_compute_upper_bound(pairs, broke, fixed, z), _compute_upper_bound(pairs, fixed, broke, z)


def _compute_upper_bound(pairs: float, fixed: float, broke: float, z: float) -> float:
    def exceeds_bound(change: float) -> bool:
        slope = (2 * pairs - fixed + broke) * change - fixed - broke
        # Rounding can take either radicand just under zero.
        root = math.sqrt(max(0.0, slope**2 + 8 * pairs * broke * change * (1 - change)))
        break_rate = (root - slope) / (4 * pairs)
        variance = pairs * (2 * break_rate + change * (1 - change))
        return pairs * change - (fixed - broke) > z * math.sqrt(max(0.0, variance))

    return bisect_float(exceeds_bound, (fixed - broke) / pairs, 1.0)
