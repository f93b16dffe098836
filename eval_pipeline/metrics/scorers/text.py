"""Metrics that compare the output with a text."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

from eval_pipeline.metrics.labels import InvalidLabelError, parse_accepted_answers, parse_list
from eval_pipeline.metrics.protocol import MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer
from eval_pipeline.metrics.text_utils import (
    UNSPACED_SCRIPTS,
    has_words,
    join_quoted,
    normalize_text,
    quote_text,
)
from eval_pipeline.plans.metric_specs.computed import (
    ContainsSpec,
    ExactMatchSpec,
    NotContainsSpec,
    TextSearchSpec,
    TokenF1Spec,
)

_ARTICLES = frozenset(("a", "an", "the"))
_TOKEN = re.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s{UNSPACED_SCRIPTS}]+")
_SIGN_OR_POINT = re.compile(r"((?<!\w)-(?=\d)|\.(?=\d))")


@register_scorer(ExactMatchSpec)
def score_exact_match(spec: ExactMatchSpec, sample: MetricInput) -> MetricResult:
    label = sample.label or ""
    answers = parse_list(label) or [label]
    output = normalize_text(sample.output.strip(), spec.ignore_case)
    for answer in (*answers, label):
        if answer and output == normalize_text(answer, spec.ignore_case):
            return MetricResult(1.0, f"Equals {quote_text(answer)}.")
    return MetricResult(
        0.0, f"Expected {join_quoted(answers, ' or ')}, got {quote_text(sample.output.strip())}."
    )


@register_scorer(ContainsSpec)
def score_contains(spec: ContainsSpec, sample: MetricInput) -> MetricResult:
    present, missing = _search_values(spec, sample)
    needs_all = spec.require == "all" if spec.require else bool(spec.value)
    if present and not (needs_all and missing):
        return MetricResult(1.0, f"Contains {join_quoted(present)}.")
    return MetricResult(0.0, f"Does not contain {join_quoted(missing)}.")


@register_scorer(NotContainsSpec)
def score_not_contains(spec: NotContainsSpec, sample: MetricInput) -> MetricResult:
    present, missing = _search_values(spec, sample)
    if present:
        return MetricResult(0.0, f"Contains {join_quoted(present)}.")
    return MetricResult(1.0, f"Does not contain {join_quoted(missing)}.")


def _search_values(spec: TextSearchSpec, sample: MetricInput) -> tuple[Sequence[str], Sequence[str]]:
    output = normalize_text(sample.output, spec.ignore_case)
    present: list[str] = []
    missing: list[str] = []
    for value in spec.value or parse_accepted_answers(sample.label):
        normalized = normalize_text(value, spec.ignore_case)
        is_present = has_words(output, normalized) if spec.whole_words else normalized in output
        (present if is_present else missing).append(value)
    return present, missing


@register_scorer(TokenF1Spec)
def score_token_f1(spec: TokenF1Spec, sample: MetricInput) -> MetricResult:
    actual = _count_tokens(sample.output)
    scores = []
    for expected in filter(None, map(_count_tokens, parse_accepted_answers(sample.label))):
        shared, label_count, output_count = (actual & expected).total(), expected.total(), actual.total()
        reason = f"{shared} words shared, of {label_count} in the label and {output_count} in the output."
        scores.append((2 * shared / (label_count + output_count), reason))
    if not scores:
        raise InvalidLabelError("has no words")
    return MetricResult(*max(scores))


@cache
def _build_punctuation_table() -> dict[int, None]:
    code_points = [code for code in range(0x10000) if unicodedata.category(chr(code)).startswith("P")]
    return dict.fromkeys([*code_points, *map(ord, string.punctuation)])


def _count_tokens(text: str) -> Counter[str]:
    # Removing all punctuation would make -1.5 and 15 the same token.
    parts = _SIGN_OR_POINT.split(normalize_text(text, ignore_case=True))
    parts[::2] = [part.translate(_build_punctuation_table()) for part in parts[::2]]
    words = _TOKEN.findall("".join(parts))
    # An answer such as "A" is nothing but an article.
    return Counter([word for word in words if word not in _ARTICLES] or words)
