"""Design effects and confidence intervals for clustered or repeated cases."""

from typing import NamedTuple

from eval_pipeline.statistics.rates import compute_wilson_interval


class ClusterMoments(NamedTuple):
    """Sums over clusters, each of which has `n` results of which `x` count towards the rate."""

    n: float
    x: float
    nn: float
    nx: float
    xx: float

    @property
    def mean_cluster_size(self) -> float:
        """The size-weighted mean cluster size."""
        return self.nn / self.n if self.n else 1

    @property
    def design_effect(self) -> float:
        """The number of results equivalent to one independent result."""
        if self.x in (0, self.n):
            return self.mean_cluster_size
        rate = self.x / self.n
        sum_of_squares = self.xx - 2 * rate * self.nx + rate**2 * self.nn
        return max(1, sum_of_squares / (self.n * rate * (1 - rate)))

    def compute_design_effect(self, size: float) -> float:
        """Return the design effect for a subset of the results with mean cluster size `size`."""
        return (
            1 + (self.design_effect - 1) * (size - 1) / (self.mean_cluster_size - 1)
            if self.mean_cluster_size > 1
            else 1
        )

    @property
    def range(self) -> tuple[float, float] | None:
        return compute_wilson_interval(self.x / self.design_effect, self.n / self.design_effect)


def compute_mean_interval(rate: float, variance: float, units: int) -> tuple[float, float] | None:
    """Return the Wilson interval at the effective sample size, or at `units` if `variance` is 0."""
    effective_size = rate * (1 - rate) / variance if variance > 1e-15 else units
    return compute_wilson_interval(rate * effective_size, effective_size)
