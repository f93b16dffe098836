"""Rates within one run. A rate with a zero denominator is None, never zero."""

import math

from eval_pipeline.statistics.numeric import Z_95


def compute_rate(count: float, total: float) -> float | None:
    return count / total if total else None


def compute_wilson_interval(successes: float, total: float) -> tuple[float, float] | None:
    """Return the 95% Wilson interval for `successes / total`."""
    if not total:
        return None
    z_squared = Z_95**2
    centre = (successes + z_squared / 2) / (total + z_squared)
    half_width = (
        Z_95 * math.sqrt(successes * (total - successes) / total + z_squared / 4) / (total + z_squared)
    )
    # Rounding error could otherwise put a rate of 0 or 1 outside its interval.
    return 0.0 if successes == 0 else centre - half_width, 1.0 if successes == total else centre + half_width
