"""Calls a judge once, and rejects a score that may be copied from the case."""

import json
import re
from dataclasses import dataclass
from typing import cast

from eval_pipeline.metrics.judge_prompts import VERDICT_SCHEMA, build_judge_messages, build_prompt_blocks
from eval_pipeline.metrics.protocol import JudgeCallback, MetricError, MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer_factory
from eval_pipeline.metrics.text_utils import normalize_alphanumeric, sanitize_unicode, truncate_text
from eval_pipeline.plans.metric_specs.judged import BaseJudgeSpec, JudgeSpec
from eval_pipeline.plans.reply_json import find_json_object
from eval_pipeline.runtime.sessions import Session

_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_SCORE_PATTERN = re.compile(rf"""score[\\"'\s]*:[\\"'\s]*({_NUMBER})""", re.IGNORECASE)
_ESCAPE = re.compile(r"(?<!\\)\\++(u[0-9a-fA-F]{4}|[bfnrt])")


@dataclass(frozen=True, slots=True)
class JudgeMetric:
    spec: JudgeSpec

    async def score_sample(self, sample: MetricInput, ask_judge: JudgeCallback) -> MetricResult:
        if self.spec.needs_context and not any(chunk.strip() for chunk in sample.context):
            if not sample.retrieved:
                return MetricResult(None, "The case has no context.")
            # With nothing retrieved, "I don't know" is still faithful, which only a judge can determine.
            if self.spec.type != "faithfulness":
                return MetricResult(0.0, "Nothing was retrieved.")
        blocks = build_prompt_blocks(self.spec, sample)
        reply = await ask_judge(build_judge_messages(self.spec, blocks), VERDICT_SCHEMA)
        return _parse_verdict(reply, "\n".join(text for _, _, text in blocks))


@register_scorer_factory(BaseJudgeSpec)
def build_judge(spec: BaseJudgeSpec, session: Session) -> JudgeMetric:
    # JudgeSpec is the union of the subclasses of BaseJudgeSpec.
    return JudgeMetric(cast(JudgeSpec, spec))


def _parse_verdict(reply: str, case_text: str) -> MetricResult:
    def build_error(problem: str) -> MetricError:
        return MetricError(
            f"The judge's reply {problem}.", sanitize_unicode(truncate_text(reply.strip(), 300))
        )

    verdict = find_json_object(reply)
    if verdict is None:
        raise build_error("does not hold exactly one JSON object")
    if (score := verdict.get("score")) is None:
        raise build_error("has no score")
    if isinstance(score, str) and re.fullmatch(_NUMBER, score.strip()):
        score = float(score)
    if isinstance(score, bool) or not isinstance(score, int | float) or not 0 <= score <= 1:
        raise build_error("has a score that is not a number from 0 to 1")
    reasoning = verdict.get("reasoning") or ""
    if not isinstance(reasoning, str):
        reasoning = json.dumps(reasoning, ensure_ascii=False)
    if _is_copied_score(score, reasoning, case_text):
        raise build_error("only repeats a score that is written in the case or the output")
    return MetricResult(float(score), sanitize_unicode(reasoning))


def _is_copied_score(score: float, reasoning: str, case_text: str) -> bool:
    """Return whether `score` occurs in `case_text` and `reasoning` is empty or also occurs there."""
    case_text = _ESCAPE.sub(_decode_escape, case_text)
    if not any(float(score_text) == score for score_text in _SCORE_PATTERN.findall(case_text)):
        return False
    normalized = normalize_alphanumeric(_ESCAPE.sub(_decode_escape, reasoning))
    return not normalized or f"reasoning{normalized}" in normalize_alphanumeric(case_text)


def _decode_escape(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else " "
