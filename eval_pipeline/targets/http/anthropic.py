"""The `anthropic` kind: any server with Anthropic's messages."""

from typing import Any

from eval_pipeline.plans.messages import Message
from eval_pipeline.plans.target_specs import AnthropicTarget
from eval_pipeline.targets.http.chat import ChatClient, extract_text, serialize_tool
from eval_pipeline.targets.http.connection import JsonResponse
from eval_pipeline.targets.protocol import TargetReply, TargetRequest
from eval_pipeline.targets.reply_parts import read_tool_calls, strip_reasoning
from eval_pipeline.targets.values import get_nested, to_json, to_text

API_VERSION = "2026-10-21"
_BOUND_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")


class AnthropicClient(ChatClient):
    def __init__(self, spec: AnthropicTarget) -> None:
        super().__init__(spec, "/messages", headers={"anthropic-version": API_VERSION})
        self._max_tokens = spec.max_tokens
        self._prefills = spec.prefill

    def _build_prefill(self, request: TargetRequest) -> str:
        """Return the prefix of the expected JSON. The first property of each built-in schema is a string."""
        if not self._prefills or request.schema is None or request.tools:
            return ""
        return f'{{{to_json(next(iter(request.schema["properties"])))}: "'

    async def send_request(self, request: TargetRequest, prepared: str) -> TargetReply:
        reply = await super().send_request(request, prepared)
        # Some servers repeat the prefill, and others only continue from it.
        if (prefill := self._build_prefill(request)) and not to_text(reply.output).lstrip().startswith("{"):
            reply.output = prefill + to_text(reply.output)
        return reply

    def _build_body(self, request: TargetRequest, schema: dict[str, Any] | None) -> dict[str, Any]:
        system = "\n\n".join(message.content for message in request.messages if message.role == "system")
        messages = request.messages
        if prefill := self._build_prefill(request):
            messages, schema = [*messages, Message("assistant", prefill)], None
        return {
            "max_tokens": self._max_tokens,
            "system": system or None,
            "messages": _serialize_messages(messages),
            "tools": [serialize_tool(tool, "input_schema") for tool in request.tools] or None,
            "output_config": schema and {"format": {"type": "json_schema", "schema": _remove_bounds(schema)}},
        }

    def _parse_response(self, response: JsonResponse, reply: TargetReply) -> Any:
        blocks = get_nested(response.data, "content")
        if not isinstance(blocks, list):
            raise ValueError("it has no list of 'content'")
        reply.output = strip_reasoning(extract_text(blocks))
        reply.tool_calls = read_tool_calls(
            [block for block in blocks if get_nested(block, "type") == "tool_use"]
        )
        return response.data.get("stop_reason")


def _remove_bounds(schema: Any) -> Any:
    """Return `schema` without numeric bounds, which Anthropic rejects."""
    if isinstance(schema, list):
        return [_remove_bounds(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _remove_bounds(value)
        for key, value in schema.items()
        if not (key in _BOUND_KEYWORDS and isinstance(value, int | float))
    }


def _serialize_messages(messages: list[Message]) -> list[dict[str, Any]]:
    turns: list[dict[str, Any]] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        if message.role == "tool":
            # The results of one turn's calls must share one user message.
            if previous is None or previous.role != "tool":
                turns.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}
            turns[-1]["content"].append(result)
        elif message.role != "system":
            turns.append({"role": message.role, "content": _serialize_content(message)})
    return turns


def _serialize_content(message: Message) -> str | list[dict[str, Any]]:
    if not message.tool_calls:
        return message.content
    blocks: list[dict[str, Any]] = (
        [{"type": "text", "text": message.content}] if message.content.strip() else []
    )
    for call in message.tool_calls:
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    return blocks
