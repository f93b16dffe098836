"""The metric protocol, with its input, result and error types."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import msgspec

from eval_pipeline.plans.messages import Message, ToolCall


class MetricInput(msgspec.Struct, kw_only=True, gc=False):
    """One answered case, as a metric sees it."""

    fields: dict[str, str]
    # The chunks that the target returned, or else the case's own.
    context: list[str] = []
    # Whether the target returned the context, so that no chunks means that its search found nothing.
    retrieved: bool = False
    # The target's text; the JSON text of an object; in a conversation, the last reply.
    output: str
    # Given only to a metric that needs it, and then never empty. A list is its JSON text.
    label: str | None = None
    system: str = ""
    tool_calls: list[ToolCall] = []
    # Every turn, in the agent and multi_turn modes.
    conversation: list[Message] = []
    extra: dict[str, Any] = {}
    latency_ms: float | None = None
    cost_usd: float | None = None


class MetricResult(msgspec.Struct, gc=False):
    # From 0 to 1, or None when the metric does not apply to this case.
    value: float | None
    reasoning: str = ""


class MetricError(Exception):
    """The metric could not give a score: neither a pass nor a failure.

    `summary` has no case data, so it may be shown for a held-out case; `detail` may quote the case.
    """

    def __init__(self, summary: str, detail: str = "") -> None:
        super().__init__(f"{summary} ({detail})" if detail else summary)
        self.summary = summary


# Sends messages to the plan's judge, asking for a reply in the given JSON schema, and returns its text.
# Calls are stored, retried and limited by the caller. A metric propagates any exception from it.
JudgeCallback = Callable[[list[Message], dict[str, Any]], Awaitable[str]]


class Metric(Protocol):
    async def score_sample(self, sample: MetricInput, ask_judge: JudgeCallback) -> MetricResult:
        """Score `sample`. Raise MetricError if no score can be determined."""
