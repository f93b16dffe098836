"""Reads the parts of a reply in each form that providers and users' code give them."""

import contextlib
import re
from typing import Any

from eval_pipeline.function_worker.json_values import to_json_value
from eval_pipeline.plans.messages import ToolCall
from eval_pipeline.plans.reply_json import parse_json
from eval_pipeline.targets.protocol import CallError, TargetReply, TokenUsage
from eval_pipeline.targets.values import get_nested, to_text

_REASONING_TAG = re.compile(r"\s*<(think|thinking)>")
_MAX_TOKENS = 10**9


def strip_reasoning(text: str) -> str:
    """Remove reasoning that precedes the answer. Later tags are part of the answer."""
    if "think" not in text:
        return text
    if not _REASONING_TAG.match(text):
        # Some chat templates write the opening tag themselves, so the reply has only the closing one.
        before, closing, after = text.partition("</think>")
        quoted = "<think>" in before or before.lstrip().startswith(("{", "```json"))
        return after.lstrip() if closing and not quoted else text
    position = 0
    while opening := _REASONING_TAG.match(text, position):
        closing = f"</{opening[1]}>"
        if (position := text.find(closing, position)) < 0:
            return ""
        position += len(closing)
    return text[position:].lstrip()


def require_output(reply: TargetReply) -> TargetReply:
    if isinstance(reply.output, str) and not reply.output.strip() and not reply.tool_calls:
        raise CallError("The reply was empty.", reply=reply)
    return reply


def decode_if_json(value: Any) -> Any:
    """Decode `value` if it is the JSON text of a list or object, as in a CSV cell."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return parse_json(value)
    return value


def _parse_items(value: Any) -> list[Any]:
    value = decode_if_json(value)
    return value if isinstance(value, list) else [value] if value else []


def _get_first_value(data: Any, *names: str) -> Any:
    return next((data[name] for name in names if get_nested(data, name) is not None), None)


def read_context(value: Any) -> list[str] | None:
    if value is None:
        return None
    texts = (
        _get_first_value(chunk, "text", "content", "page_content") or chunk for chunk in _parse_items(value)
    )
    return [to_text(text) for text in texts if text is not None]


def read_tool_calls(value: Any) -> list[ToolCall]:
    """Parse the tool calls in `value`. Raise ValueError for a call without a name."""
    calls = []
    for call in _parse_items(value):
        function = get_nested(call, "function") if isinstance(get_nested(call, "function"), dict) else call
        name = (
            function if isinstance(function, str) else _get_first_value(function, "name", "tool", "function")
        )
        if not name or not isinstance(name, str):
            raise ValueError("a tool call has no 'name'")
        raw_arguments = _get_first_value(function, "arguments", "args", "input", "parameters") or {}
        arguments = (
            to_json_value(decoded)
            if isinstance(decoded := decode_if_json(raw_arguments), dict)
            else to_text(raw_arguments)
        )
        calls.append(ToolCall(name=name, arguments=arguments, id=to_text(get_nested(call, "id") or "")))
    return calls


def _find_token_count(*values: Any) -> int | None:
    for value in values:
        if isinstance(value, int | float) and 0 <= value < _MAX_TOKENS:
            return int(value)
    return None


def read_usage(value: Any) -> TokenUsage | None:
    """Parse native, OpenAI or Anthropic usage keys. Return None without counts, so the cost is unknown."""
    if not isinstance(value := decode_if_json(value), dict):
        return None
    get = value.get
    input_tokens = _find_token_count(get("prompt_tokens"), get("input_tokens"), get("input"))
    output_tokens = _find_token_count(get("completion_tokens"), get("output_tokens"), get("output"))
    if input_tokens is None and output_tokens is None:
        return None
    input_details = get("prompt_tokens_details") or get("input_tokens_details")
    output_details = get("completion_tokens_details") or get("output_tokens_details")
    cache_read = _find_token_count(get("cache_read_input_tokens")) or 0
    cache_written = _find_token_count(get("cache_creation_input_tokens")) or 0
    usage = TokenUsage(
        input=input_tokens or 0,
        cached=_find_token_count(
            get_nested(input_details, "cached_tokens"), get("cached"), get("cached_tokens")
        )
        or cache_read,
        cache_written=_find_token_count(get_nested(input_details, "cache_write_tokens"), get("cache_written"))
        or cache_written,
        output=output_tokens or 0,
        reasoning=_find_token_count(get_nested(output_details, "reasoning_tokens"), get("reasoning")) or 0,
    )
    if "prompt_tokens" not in value:
        # Anthropic counts these beside `input_tokens`, not inside it.
        usage.input += cache_read + cache_written
    # Some gateways count thinking only in the total.
    remainder = (_find_token_count(get("total_tokens")) or 0) - usage.input - usage.output
    if remainder > 0 and input_tokens is not None and output_tokens is not None:
        usage.output += remainder
        usage.reasoning = max(usage.reasoning, remainder)
    return usage
