"""Runs users' regular expressions, which must never hang a run."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from eval_pipeline.metrics.labels import InvalidLabelError, parse_accepted_answers
from eval_pipeline.metrics.protocol import MetricError, MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer
from eval_pipeline.metrics.text_utils import join_quoted, quote_text
from eval_pipeline.plans.metric_specs.base import check_pattern
from eval_pipeline.plans.metric_specs.computed import RegexSpec

if TYPE_CHECKING:
    from regex import Match, Pattern

TIMEOUT_S = 1.0


@lru_cache(maxsize=1024)
def _compile_pattern(pattern: str, ignore_case: bool = False) -> Pattern[str]:
    from regex import IGNORECASE, compile

    return compile(check_pattern(pattern), IGNORECASE if ignore_case else 0)


def _build_timeout_error(pattern: str) -> MetricError:
    return MetricError(f"A regular expression took over {TIMEOUT_S:g} s. Simplify it.", quote_text(pattern))


def search_pattern(pattern: str, text: str, ignore_case: bool = False) -> Match[str] | None:
    try:
        return _compile_pattern(pattern, ignore_case).search(text, timeout=TIMEOUT_S)
    except TimeoutError, MemoryError:
        raise _build_timeout_error(pattern) from None


def build_extractor(pattern: str) -> Callable[[str], str]:
    """Return a function that extracts the last match's first group (all of it without groups), or ""."""
    compiled = _compile_pattern(pattern)
    group = min(compiled.groups, 1)

    def extract(text: str) -> str:
        try:
            # A pattern such as (.*) ends on an empty match, which is never intended.
            last_match = deque((match for match in compiled.finditer(text, timeout=TIMEOUT_S) if match[0]), 1)
        except TimeoutError, MemoryError:
            raise _build_timeout_error(pattern) from None
        return (last_match[0][group] or "").strip() if last_match else ""

    return extract


@register_scorer(RegexSpec)
def score_regex(spec: RegexSpec, sample: MetricInput) -> MetricResult:
    patterns = [spec.pattern] if spec.pattern else _parse_label_patterns(sample.label or "")
    for pattern in patterns:
        if match := search_pattern(pattern, sample.output, spec.ignore_case):
            return MetricResult(1.0, f"Found {quote_text(match[0])}.")
    return MetricResult(0.0, f"Nothing matches {join_quoted(patterns, ' or ')}.")


def _parse_label_patterns(label: str) -> list[str]:
    # [123] is a character class, though it is JSON too.
    patterns = [label] if label[1:-1].isdigit() else parse_accepted_answers(label)
    try:
        for pattern in patterns:
            _compile_pattern(pattern)
    except ValueError:
        raise InvalidLabelError("is not a regular expression") from None
    return patterns
