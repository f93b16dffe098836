"""Scores the semantic similarity of the output and the label."""

from eval_pipeline.encoder import load_encoder
from eval_pipeline.metrics.labels import parse_accepted_answers
from eval_pipeline.metrics.protocol import MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer
from eval_pipeline.metrics.text_utils import quote_text
from eval_pipeline.plans.metric_specs.computed import SimilaritySpec


# An unavailable model must stop the run before its first call, not fail each case.
@register_scorer(SimilaritySpec, setup=load_encoder)
def score_similarity(spec: SimilaritySpec, sample: MetricInput) -> MetricResult:
    answers = parse_accepted_answers(sample.label)
    if not sample.output.strip():
        return MetricResult(0.0, "The output is empty.")
    encoder = load_encoder()
    output = encoder.encode(sample.output.strip())
    cosine, nearest = max((float(output @ encoder.encode(answer)), answer) for answer in answers)
    # Rounded so that equal texts score exactly 1.
    value = min(max(round(cosine, 5), 0.0), 1.0)
    return MetricResult(value, f"Cosine similarity {cosine:.2f} to {quote_text(nearest)}.")
