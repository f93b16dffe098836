"""The input and output format shared by functions, recorded rows and JSON endpoints."""

from collections.abc import Mapping
from typing import Any

import msgspec

from eval_pipeline.plans.questions import Question, normalize_label
from eval_pipeline.targets.protocol import CallError, TargetReply, TargetRequest
from eval_pipeline.targets.reply_parts import (
    decode_if_json,
    read_context,
    read_tool_calls,
    read_usage,
    require_output,
    strip_reasoning,
)
from eval_pipeline.targets.values import to_text

REPLY_PARTS = ("output", "context", "tool_calls", "usage", "extra", "model")


def build_case_input(request: TargetRequest, questions: Mapping[str, Question]) -> dict[str, Any]:
    """Return a copy of the case's fields and context, plus the messages for a dialogue or a judge."""
    data: dict[str, Any] = dict(request.fields)
    if request.context:
        data["context"] = request.context[:]
    is_judge = request.schema is not None and not questions
    if request.in_dialogue or is_judge:
        data["messages"] = msgspec.to_builtins(request.messages)
    if request.tools:
        data["tools"] = msgspec.to_builtins(request.tools)
    return data


def get_reply_parts(result: Any, questions: Mapping[str, Question]) -> dict[str, Any]:
    """Return `result` as reply parts. A dict with `output` already is, unless that is a question id."""
    if isinstance(result, dict) and "output" in result and "output" not in map(normalize_label, questions):
        return result
    return {"output": result}


def populate_reply(
    parts: dict[str, Any], questions: Mapping[str, Question], reply: TargetReply
) -> TargetReply:
    """Populate `reply` from `parts`. Keys outside REPLY_PARTS go to `reply.extra`."""
    reply.output = _normalize_output(parts.get("output"), questions)
    reply.usage = read_usage(parts.get("usage"))
    reply.context = read_context(parts.get("context"))
    if isinstance(model := parts.get("model"), str) and model:
        reply.model = model
    extra = {key: value for key, value in parts.items() if key not in REPLY_PARTS}
    if (explicit_extra := decode_if_json(parts.get("extra"))) not in (None, ""):
        extra |= explicit_extra if isinstance(explicit_extra, dict) else {"extra": explicit_extra}
    reply.extra = extra or None
    try:
        reply.tool_calls = read_tool_calls(parts.get("tool_calls"))
    except ValueError as error:
        raise CallError(f"The reply cannot be read: {error}.", reply=reply) from None
    return require_output(reply)


def _normalize_output(value: Any, questions: Mapping[str, Question]) -> str | dict[str, Any]:
    if value is None:
        return ""
    if isinstance(value, str):
        return strip_reasoning(value)
    if isinstance(value, dict):
        return value
    if len(questions) == 1 and not isinstance(value, list):
        return dict.fromkeys(questions, value)
    return to_text(value)
