"""Fisher's exact test for over-representation in a slice."""

import math


def _compute_log_binomial(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def compute_fisher_p(
    hits: int, size: int, all_hits: int, population_size: int, design_effect: float = 1
) -> float:
    """Return the probability of at least `hits` in `size` random cases out of `population_size`."""
    cells = (hits, size - hits, all_hits - hits, population_size - size - all_hits + hits)
    a, b, c, d = (round(cell / design_effect) for cell in cells)
    if a * d <= b * c:
        return 1.0
    term = math.exp(
        _compute_log_binomial(a + c, a)
        + _compute_log_binomial(b + d, b)
        - _compute_log_binomial(a + b + c + d, a + b)
    )
    total = 0.0
    while term > total * 1e-12:
        total += term
        term *= b * c / ((a + 1) * (d + 1))
        a, b, c, d = a + 1, b - 1, c - 1, d + 1
    return total
