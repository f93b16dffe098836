"""Tolerant comparison and bisection, here because scipy.optimize is slow to import."""

from collections.abc import Callable

TOLERANCE = 1e-9
Z_95 = 1.959963984540054


def is_below(value: float, limit: float) -> bool:
    """Return `value < limit`, treating a difference within `TOLERANCE` as equality."""
    return value < limit - TOLERANCE


def bisect_float(predicate: Callable[[float], bool], low: float, high: float, steps: int = 52) -> float:
    """Return where `predicate` becomes true between `low` and `high`. Neither bound is evaluated."""
    for _ in range(steps):
        middle = (low + high) / 2
        if predicate(middle):
            high = middle
        else:
            low = middle
    return high


def bisect_integer(predicate: Callable[[int], bool]) -> int:
    """Return the smallest positive integer that satisfies the monotonic `predicate`."""
    low, high = 0, 1
    while not predicate(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        if predicate(middle):
            high = middle
        else:
            low = middle
    return high
