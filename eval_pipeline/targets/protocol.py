"""The target protocol, which judges and simulated users also implement."""

from enum import Enum
from typing import Any, Protocol

import msgspec

from eval_pipeline.plans.messages import Message, ToolCall, ToolDefinition
from eval_pipeline.test_sets.cases import Context


class TargetRequest(msgspec.Struct, kw_only=True, gc=False):
    """One call's input. It never holds the case's labels, except inside a judge's messages."""

    reference: str
    # The fields that the callee may see, with "" where this case has none.
    fields: dict[str, str]
    context: Context | None = None
    # The system prompt if any, the conversation so far, and last what is to be answered.
    messages: list[Message]
    # The JSON schema that the reply is asked to follow.
    schema: dict[str, Any] | None = None
    tools: list[ToolDefinition] = []
    # Whether the messages are a dialogue, and so more than the case's fields can tell a function.
    in_dialogue: bool = False
    # In multi_turn: how many of the user's turns the messages hold.
    turn: int | None = None


class TokenUsage(msgspec.Struct, kw_only=True, gc=False):
    """Tokens read from or written to a cache are part of `input`, and reasoning tokens part of `output`."""

    input: int = 0
    cached: int = 0
    cache_written: int = 0
    output: int = 0
    reasoning: int = 0


class TargetReply(msgspec.Struct, kw_only=True, gc=False):
    """Holds no secret, no lone surrogate and no NaN."""

    # Text without the model's reasoning, or an object of answer values keyed by question id.
    output: str | dict[str, Any]
    raw: str | None = None
    model: str | None = None
    status: int | None = None
    # From token log-probabilities: question id to answer to probability.
    probabilities: dict[str, dict[str, float]] | None = None
    context: list[str] | None = None
    tool_calls: list[ToolCall] = []
    extra: dict[str, Any] | None = None
    usage: TokenUsage | None = None
    # Set by a target that times its own calls.
    latency_ms: float | None = None


class ErrorKind(Enum):
    CASE = "case"  # This case fails alone; a retry would not help.
    TRANSIENT = "transient"  # Retryable.
    RATE_LIMIT = "rate_limit"  # Retryable, after every caller has waited.
    FATAL = "fatal"  # No other case can succeed either.


class CallError(Exception):
    """A call gave no usable reply.

    `summary` ("HTTP 401: the key was refused. Check SUPPORT_KEY.") has no case data, so it may be shown
    for a held-out case. `detail` is the target's message, which may quote the case. Neither holds a secret.
    """

    def __init__(
        self,
        summary: str,
        detail: str = "",
        *,
        fault: ErrorKind = ErrorKind.CASE,
        retry_after: float | None = None,
        reply: TargetReply | None = None,
    ) -> None:
        super().__init__(f"{summary} ({detail})" if detail else summary)
        self.summary = summary
        self.fault = fault
        self.retry_after = retry_after
        # The partial reply: the status, the raw body and the tokens that were paid for.
        self.reply = reply


class Target(Protocol):
    def prepare_request(self, request: TargetRequest) -> str:
        """Serialize `request` without secrets. The result is stored; equal text means an equal request."""

    async def send_request(self, request: TargetRequest, prepared: str) -> TargetReply:
        """Make one attempt, or raise CallError. The caller retries, limits and times out remote calls."""

    async def aclose(self) -> None: ...
