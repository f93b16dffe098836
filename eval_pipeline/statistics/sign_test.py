"""One-sided mid-p values for "the candidate is worse", over cases or over clusters."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from itertools import accumulate
from threading import Thread

ALPHA = 0.05

# Convolution counts 2**clusters sign patterns, which must fit in a float.
_MAX_CONVOLVED_CLUSTERS = 1000
# Past this many additions, inversion is the quicker of the two.
_MAX_ADDITIONS = 100_000_000
# By Hoeffding's bound, a total exceeds this many standard deviations with probability below 1e-12.
_MAX_Z_SCORE = 7.5
_MIN_TERM_MAGNITUDE = 1e-14


@contextmanager
def preload_scipy() -> Iterator[None]:
    """Import scipy for `compute_mid_p` in a thread while the flip queries run.

    At 10,000 cases, the import takes as long as the queries.
    """
    loader = Thread(target=import_module, args=["scipy.special"])
    loader.start()
    try:
        yield
    finally:
        loader.join()


def compute_mid_p(fixed: float, broke: float) -> float:
    """Return McNemar's mid-p value. `fixed` and `broke` may be fractional."""
    if fixed == broke:
        return 0.5
    from scipy.special import betainc

    return float(betainc(broke + 1, fixed + 1, 0.5))


def compute_cluster_mid_p(nets: Mapping[int, int]) -> float:
    """Return the mid-p value of the observed total when each cluster's net has a random sign.

    `nets` maps a net, fixed minus broke, to the number of clusters that have it.
    """
    nonzero_nets = {int(net): int(count) for net, count in nets.items() if net and count}
    total = sum(net * count for net, count in nonzero_nets.items())
    if total == 0:
        return 0.5
    unit = math.gcd(*nonzero_nets)
    sizes: Counter[int] = Counter()
    for net, count in nonzero_nets.items():
        sizes[abs(net) // unit] += count
    if len(sizes) == 1:
        return compute_mid_p(nonzero_nets.get(unit, 0), nonzero_nets.get(-unit, 0))
    compute_tail = _compute_tail_by_convolution if _can_convolve(sizes) else _compute_tail_by_inversion
    tail = compute_tail(sizes, abs(total) // unit)
    return tail if total < 0 else 1 - tail


def _can_convolve(sizes: Counter[int]) -> bool:
    return (
        sizes.total() <= _MAX_CONVOLVED_CLUSTERS
        and sum(accumulate(sorted(sizes.elements()))) <= _MAX_ADDITIONS
    )


def _compute_tail_by_convolution(sizes: Counter[int], lead: int) -> float:
    """Return P(total > lead) + P(total = lead) / 2, from the distribution of the trailing side's sum."""
    import numpy as np

    trailing = (sum(sizes.elements()) - lead) // 2
    pattern_counts = np.zeros(trailing + 1)
    pattern_counts[0] = 1
    max_sum = 0
    for size in sorted(sizes.elements()):
        if size > trailing:
            break
        max_sum = min(max_sum + size, trailing)
        pattern_counts[size : max_sum + 1] += pattern_counts[: max_sum + 1 - size]
    return math.ldexp(float(pattern_counts.sum() - pattern_counts[-1] / 2), -sizes.total())


def _compute_tail_by_inversion(sizes: Counter[int], lead: int) -> float:
    """Return the tail probability from the characteristic function, the product of cos(size * angle).

    A normal approximation is simpler, but inaccurate when a few large clusters dominate.
    """
    deviation = math.sqrt(sum(size * size * count for size, count in sizes.items()))
    if lead > _MAX_Z_SCORE * deviation:
        return math.erfc(lead / deviation / math.sqrt(2)) / 2
    import numpy as np

    # The Fourier series of sign(u), for integer u = (total - lead) / 2. It is exact for |u| < period.
    max_total = min(_MAX_Z_SCORE * deviation, sum(size * count for size, count in sizes.items()))
    period = math.ceil((lead + max_total) / 2) + 1
    angles = np.arange(1, period, 2) * (math.pi / (2 * period))
    terms = 1 / (period * np.tan(angles))
    for size, count in sizes.most_common():
        cosines = np.cos(size * angles)
        # Most terms vanish early, so drop them before the costly power.
        mask = np.abs(cosines) > _MIN_TERM_MAGNITUDE ** (1 / count)
        mask &= np.abs(terms) > _MIN_TERM_MAGNITUDE
        if not mask.all():
            angles, terms, cosines = angles[mask], terms[mask], cosines[mask]
        terms *= cosines**count
    return max(0.0, 0.5 - float((terms * np.sin(lead * angles)).sum()))
