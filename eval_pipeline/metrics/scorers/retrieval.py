"""Scorers for the recall and rank of the expected chunks."""

from eval_pipeline.metrics.labels import parse_accepted_answers
from eval_pipeline.metrics.protocol import MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer
from eval_pipeline.metrics.text_utils import has_words, join_quoted, normalize_text
from eval_pipeline.plans.metric_specs.computed import ChunkMetricSpec, ChunkRankSpec, ChunkRecallSpec


@register_scorer(ChunkRecallSpec)
def score_chunk_recall(spec: ChunkRecallSpec, sample: MetricInput) -> MetricResult:
    ranks = _find_chunk_ranks(spec, sample)
    missing = [chunk for chunk, rank in ranks.items() if rank is None]
    hit_count = len(ranks) - len(missing)
    suffix = f" Missing: {join_quoted(missing)}." if missing else ""
    return MetricResult(
        hit_count / len(ranks), f"Retrieved {hit_count} of {len(ranks)} expected chunks.{suffix}"
    )


@register_scorer(ChunkRankSpec)
def score_chunk_rank(spec: ChunkRankSpec, sample: MetricInput) -> MetricResult:
    if first_rank := min(filter(None, _find_chunk_ranks(spec, sample).values()), default=None):
        return MetricResult(
            1 / first_rank, f"The first expected chunk is at rank {first_rank} of {len(sample.context)}."
        )
    return MetricResult(
        0.0, f"No expected chunk is among the first {len(sample.context[: spec.top_k])} retrieved."
    )


def _find_chunk_ranks(spec: ChunkMetricSpec, sample: MetricInput) -> dict[str, int | None]:
    retrieved = [_normalize_chunk(chunk) for chunk in sample.context[: spec.top_k]]
    return {
        expected: next((rank for rank, chunk in enumerate(retrieved, 1) if has_words(chunk, expected)), None)
        for expected in map(_normalize_chunk, parse_accepted_answers(sample.label))
    }


def _normalize_chunk(chunk: str) -> str:
    return " ".join(normalize_text(chunk, ignore_case=True).split())
