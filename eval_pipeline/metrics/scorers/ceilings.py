"""Scorers for the maximum latency and cost of a case."""

from eval_pipeline.metrics.protocol import MetricError, MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer
from eval_pipeline.plans.metric_specs.computed import CostSpec, LatencySpec


@register_scorer(LatencySpec)
def score_latency(spec: LatencySpec, sample: MetricInput) -> MetricResult:
    if sample.latency_ms is None:
        raise MetricError("The latency of this answer is unknown.")
    reason = f"Took {sample.latency_ms:,.1f} ms; the ceiling is {spec.max_ms:,.10g} ms."
    return MetricResult(float(sample.latency_ms <= spec.max_ms), reason)


@register_scorer(CostSpec)
def score_cost(spec: CostSpec, sample: MetricInput) -> MetricResult:
    if sample.cost_usd is None:
        raise MetricError("The cost is unknown. The target needs a price, and must report its tokens.")
    reason = f"Cost ${sample.cost_usd:.6g}; the ceiling is ${spec.max_usd:.6g}."
    # Costs are sums of floats, so rounding can put one slightly above `max_usd`.
    return MetricResult(float(sample.cost_usd <= spec.max_usd * (1 + 1e-9)), reason)
