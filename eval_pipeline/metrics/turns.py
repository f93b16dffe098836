"""Scores each of the assistant's turns, and gives the case the worst."""

from dataclasses import dataclass

from msgspec.structs import replace

from eval_pipeline.metrics.labels import parse_json_list
from eval_pipeline.metrics.protocol import JudgeCallback, Metric, MetricError, MetricInput, MetricResult
from eval_pipeline.plans.metric_specs.base import BaseMetricSpec


@dataclass(frozen=True, slots=True)
class PerTurnMetric:
    metric: Metric
    spec: BaseMetricSpec

    async def score_sample(self, sample: MetricInput, ask_judge: JudgeCallback) -> MetricResult:
        values, lines = [], []
        for number, turn in enumerate(_split_turns(sample), 1):
            if self.spec.needs_label and not turn.label:
                score = MetricResult(None, "It has no label.")
            else:
                try:
                    score = await self.metric.score_sample(turn, ask_judge)
                except MetricError as error:
                    error.args = (f"Turn {number}: {error}",)
                    raise
            if score.value is not None:
                values.append(score.value)
            score_text = "not checked" if score.value is None else f"{score.value:.3g}"
            lines.append(f"Turn {number}: {score_text}. {score.reasoning}".rstrip())
        select_worst = max if self.spec.passes_below else min
        return MetricResult(select_worst(values, default=None), "\n".join(lines))


def _split_turns(sample: MetricInput) -> list[MetricInput]:
    turns = []
    messages, context = sample.conversation, None
    for index, message in enumerate(messages):
        context = context if message.context is None else message.context
        # A message before a tool call is not a turn; otherwise labels would not align with turns.
        ends_turn = index + 1 == len(messages) or messages[index + 1].role == "user"
        if message.role == "assistant" and ends_turn:
            history = messages[: index + 1]
            calls = [call for earlier in history for call in earlier.tool_calls]
            turn = replace(sample, output=message.content, conversation=history, tool_calls=calls)
            if any(other.context is not None for other in messages):
                turn.context = context or []
            turns.append(turn)
    if not turns:
        return [sample]
    # A target can report calls that no message holds.
    turns[-1].tool_calls = sample.tool_calls or turns[-1].tool_calls
    labels = parse_json_list(sample.label or "")
    if labels is not None and len(labels) == len(turns):
        for turn, label in zip(turns, labels, strict=True):
            turn.label = label or None
    return turns
