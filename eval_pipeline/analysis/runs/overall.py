"""A run's rates over all checks, with confidence intervals that allow for clusters and repeats."""

from collections.abc import Sequence
from statistics import fmean

import msgspec

from eval_pipeline.analysis.runs.clusters import build_moments_sql
from eval_pipeline.analysis.runs.counts import CheckCounts
from eval_pipeline.statistics.clusters import ClusterMoments, compute_mean_interval
from eval_pipeline.statistics.rates import compute_rate
from eval_pipeline.store.database import DatabaseSession


class EveryCheckCounts(msgspec.Struct):
    """The visible cases that passed every check, among those with no failed or unrun check."""

    scored: int
    right: int
    rate: float | None
    range: tuple[float, float] | None


class OverallRates(msgspec.Struct, kw_only=True):
    pass_rate: float | None
    pass_range: tuple[float, float] | None
    every_check: EveryCheckCounts


def build_case_key_columns(check_count: int, *, clustered: bool) -> dict[str, str]:
    """Return the grouping columns for `compute_overall_rates`. `clustered` requires a `unit` column."""
    # One letter per check: r (right), w (wrong), l (failed or not run), or - (other).
    letters = (
        f"""CASE k{i}.outcome WHEN 'scored' THEN if(k{i}."right", 'r', 'w')
        WHEN 'failed' THEN 'l' WHEN 'not_run' THEN 'l' ELSE '-' END"""
        for i in range(check_count)
    )
    return {"marks": f"concat({', '.join(letters)})"} | ({"unit": "unit"} if clustered else {})


def compute_overall_rates(
    db: DatabaseSession, counts_sql: str, checks: Sequence[CheckCounts], *, clustered: bool
) -> OverallRates:
    """Return the overall rates. If `clustered`, also widen the intervals of `checks` in place."""
    if len(checks) == 1 and not clustered:
        (single_check,) = checks
        every_check = EveryCheckCounts(
            single_check.scored, single_check.right, single_check.rate, single_check.range
        )
        return OverallRates(
            pass_rate=single_check.rate, pass_range=single_check.range, every_check=every_check
        )
    indices, rates = range(len(checks)), {i: c.rate for i, c in enumerate(checks) if c.rate is not None}
    # OFFSET keeps DuckDB from merging this into the sums, which takes it seconds to plan with 20 checks.
    cases = f"""SELECT held_out, cases, {"unit," * clustered} string_split(marks, '') AS letters,
        [(letter = 'r' OR letter = 'w')::INT FOR letter IN letters] AS counted,
        [(letter = 'r')::INT FOR letter IN letters] AS rights, 1 IN counted AND 'l' NOT IN letters AS whole
        FROM {counts_sql} WHERE k IS NULL OFFSET 0"""
    # Each case's influence on the mean. The squares sum to its variance, even for correlated checks.
    weights = [1 / (checks[i].scored * len(rates)) if i in rates else 0 for i in indices]
    expected = [weights[i] * rates.get(i, 0) for i in indices]
    influence = (
        f"list_dot_product(rights, {weights}::DOUBLE[]) - list_dot_product(counted, {expected}::DOUBLE[])"
    )
    pairs = [("whole", "(whole AND counted = rights)")]
    pairs += [(f"counted[{i + 1}]", f"rights[{i + 1}]") for i in indices if clustered]
    # A row of `units` is one cluster, or, without clusters, all cases with the same `marks`.
    total = "sum(({}) * cases)".format if clustered else "({})".format
    sums = ", ".join(
        f"{total(f'{i}::INT')} AS n{pair_index}, {total(f'{success_sql}::INT')} AS x{pair_index}"
        for pair_index, (i, success_sql) in enumerate(pairs)
    )
    units = f"""SELECT held_out, {1 if clustered else "cases"} AS alike, {total(influence)} AS pull, {sums}
        FROM ({cases}) {"GROUP BY held_out, unit" if clustered else "WHERE NOT held_out"}"""
    moments = ", ".join(
        build_moments_sql(f"n{pair_index}", f"x{pair_index}", "alike") for pair_index in range(len(pairs))
    )
    overall = OverallRates(pass_rate=None, pass_range=None, every_check=EveryCheckCounts(0, 0, None, None))
    for held_out, variance, independent, case_moments, *moments_by_check in db.fetch_rows(
        f"SELECT held_out, sum(pull * pull * alike), sum(alike * (n0 > 0)::INT), {moments} "
        f"FROM ({units}) GROUP BY 1"
    ):
        for check, check_moments in zip(checks, moments_by_check, strict=False):
            check.sides[held_out].range = ClusterMoments(*check_moments).range
        if rates and not held_out:
            cluster_moments, mean = ClusterMoments(*case_moments), fmean(rates.values())
            every_check = EveryCheckCounts(
                int(cluster_moments.n),
                int(cluster_moments.x),
                compute_rate(cluster_moments.x, cluster_moments.n),
                cluster_moments.range,
            )
            interval = compute_mean_interval(mean, round(variance, 15), independent)
            if len(checks) == 1:
                interval = checks[0].range
            overall = OverallRates(pass_rate=mean, pass_range=interval, every_check=every_check)
    return overall
