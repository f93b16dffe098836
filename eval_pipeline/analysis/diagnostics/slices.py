"""Bottlenecks: the slices of a run with disproportionate misses, latency or cost."""

from collections.abc import Mapping, Sequence

import msgspec

from eval_pipeline.analysis.cache import get_or_compute
from eval_pipeline.analysis.diagnostics.dimensions import (
    LABEL_DIMENSION,
    find_dimensions,
    list_dimension_names,
    resolve_dimension_names,
)
from eval_pipeline.analysis.diagnostics.slice_sums import SliceCounts, SliceSums, SliceTable
from eval_pipeline.analysis.gate.pairing import SharedCheck
from eval_pipeline.names import compute_digest
from eval_pipeline.statistics.clusters import ClusterMoments
from eval_pipeline.statistics.sign_test import compute_mid_p
from eval_pipeline.statistics.slices import compute_fisher_p
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext

# The probability of flagging any slice when no slice differs.
FAMILYWISE_ALPHA = 0.05
# A slice with fewer cases, or with fewer outside it, is not tested.
MIN_SLICE_CASES = 5
# To be slow or costly, a slice's mean must also be this many times that of the rest.
_MIN_MEAN_RATIO = 1.5
_MIN_LATENCY_GAP_MS = 20


class SliceCheck(msgspec.Struct, kw_only=True):
    """Against a baseline, `scored` counts pairs and `misses` counts those that broke."""

    check: str
    title: str
    scored: int
    misses: int
    fixed: int
    rest_scored: int
    rest_misses: int
    rest_fixed: int
    # The misses, less the fixes, that would go if the slice did as well as the rest.
    extra_misses: float
    stands_out: bool = False


class SliceResult(msgspec.Struct, kw_only=True):
    dimension: str
    value: str
    cases: int
    # Over the checks on which it stands out, or else over all.
    extra_misses: float
    stands_out: bool
    checks: list[SliceCheck]
    latency_ms: float | None
    cost_usd: float | None
    slow: bool
    costly: bool


class SliceAnalysis(msgspec.Struct, kw_only=True):
    run: str
    against: str | None
    by: list[str]
    # What `by` can name.
    dimensions: list[str]
    # The slices that were large enough to test.
    tried: int = 0
    latency_ms: float | None = None
    cost_usd: float | None = None
    # Those that stand out come first, and then those with the most extra misses.
    slices: list[SliceResult] = []

    @property
    def flagged(self) -> list[SliceResult]:
        return [result for result in self.slices if result.stands_out]


def analyze_slices(
    store: Store,
    run_context: RunContext,
    checks: Mapping[str, SharedCheck],
    by: Sequence[str] = (),
    baseline: RunContext | None = None,
) -> SliceAnalysis:
    names = resolve_dimension_names(run_context, by)
    sources, name = (
        [run_context, baseline] if baseline else [run_context],
        f"slices-{compute_digest(repr([names, list(checks)]))}",
    )
    return get_or_compute(
        store,
        sources,
        name,
        SliceAnalysis,
        lambda: _compute_slice_analysis(store, run_context, checks, names, baseline),
    )


def _compute_slice_analysis(
    store: Store,
    run_context: RunContext,
    checks: Mapping[str, SharedCheck],
    names: list[str],
    baseline: RunContext | None,
) -> SliceAnalysis:
    against = baseline.run.id if baseline else None
    result = SliceAnalysis(
        run=run_context.run.id, against=against, by=names, dimensions=list_dimension_names(run_context)
    )
    if not checks:
        return result
    with store.open_database() as db:
        dimensions = find_dimensions(store, db, run_context, names)
        table = SliceTable(store, db, run_context, baseline, list(checks.values()), dimensions)
        totals, moments = table.compute_totals(), table.compute_moments()
        if totals is None:
            return result
        slices = list(table.iter_slices(labels=not names or LABEL_DIMENSION in names))
    p_values = [
        _compute_p_values(sums, totals, moments, len(checks), paired=bool(baseline)) for sums in slices
    ]
    # Bonferroni correction over all slices and all their tests.
    alpha = FAMILYWISE_ALPHA / max(1, sum(map(len, p_values)))
    titles = {check: run_context.version.plan.title(check) for check in checks}
    slice_results = [
        _build_slice_result(sums, totals, titles, {index for index, p in slice_p_values.items() if p < alpha})
        for sums, slice_p_values in zip(slices, p_values, strict=True)
        if slice_p_values or names
    ]
    result.tried = sum(map(bool, p_values))
    result.latency_ms, result.cost_usd = _compute_means(totals)
    result.slices = sorted(slice_results, key=lambda sums: (not sums.stands_out, -sums.extra_misses))
    return result


def _compute_p_values(
    sums: SliceSums,
    totals: SliceSums,
    moments: list[ClusterMoments] | None,
    check_count: int,
    *,
    paired: bool,
) -> dict[int, float]:
    p_values = {}
    for index, (counts, total) in enumerate(zip(sums.tallies, totals.tallies, strict=True)):
        is_large_enough = (
            min(sums.cases, totals.cases - sums.cases, counts.n, total.n - counts.n) >= MIN_SLICE_CASES
        )
        if not is_large_enough or not total.bad or (paired and index >= check_count):
            continue
        design_effect = moments[index].compute_design_effect(sums.cluster_size) if moments else 1
        p_values[index] = compute_fisher_p(counts.bad, counts.n, total.bad, total.n, design_effect)
        if paired:
            # A slice whose answers merely flip more often, both ways, has not got worse.
            p_values[index] = max(
                p_values[index], compute_mid_p(counts.good / design_effect, counts.bad / design_effect)
            )
    return p_values


def _compute_means(sums: SliceSums) -> list[float | None]:
    measured = sums.tallies[-len(sums.amounts) :]
    return [
        None if amount is None else round(amount / tally.n, 9)
        for amount, tally in zip(sums.amounts, measured, strict=True)
    ]


def _is_mean_elevated(sums: SliceSums, totals: SliceSums, amount: int, min_gap: float) -> bool:
    tally_index = amount - len(sums.amounts)
    slice_amount, cases = sums.amounts[amount] or 0, sums.tallies[tally_index].n
    rest = ((totals.amounts[amount] or 0) - slice_amount) / (totals.tallies[tally_index].n - cases)
    return slice_amount / cases >= max(_MIN_MEAN_RATIO * rest, rest + min_gap)


def _build_slice_result(
    sums: SliceSums, totals: SliceSums, titles: Mapping[str, str], significant: set[int]
) -> SliceResult:
    checks = []
    for index, (check, title) in enumerate(titles.items()):
        counts = sums.tallies[index]
        rest = SliceCounts(
            *(total - count for total, count in zip(totals.tallies[index], counts, strict=True))
        )
        extra = counts.bad - counts.good - counts.n * (rest.bad - rest.good) / rest.n if rest.n else 0
        if counts.n:
            checks.append(
                SliceCheck(
                    check=check,
                    title=title,
                    scored=counts.n,
                    misses=counts.bad,
                    fixed=counts.good,
                    rest_scored=rest.n,
                    rest_misses=rest.bad,
                    rest_fixed=rest.good,
                    extra_misses=round(extra, 3),
                    stands_out=index in significant and extra > 0,
                )
            )
    checks.sort(key=lambda check: (not check.stands_out, -check.extra_misses))
    flagged_checks = [check for check in checks if check.stands_out]
    latency, cost = _compute_means(sums)
    return SliceResult(
        dimension=sums.dimension,
        value=sums.value,
        cases=sums.cases,
        extra_misses=round(sum(check.extra_misses for check in flagged_checks or checks), 3),
        stands_out=bool(flagged_checks),
        checks=checks,
        latency_ms=latency,
        cost_usd=cost,
        slow=len(titles) in significant and _is_mean_elevated(sums, totals, 0, _MIN_LATENCY_GAP_MS),
        costly=len(titles) + 1 in significant and _is_mean_elevated(sums, totals, 1, 0),
    )
