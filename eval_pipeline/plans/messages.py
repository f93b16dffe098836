"""Messages and tool calls, in one form for every provider."""

from typing import Any, Literal

import msgspec


class ToolDefinition(msgspec.Struct, kw_only=True):
    name: str
    description: str = ""
    # A JSON schema for the arguments.
    parameters: dict[str, Any] = {}


class ToolCall(msgspec.Struct, kw_only=True):
    name: str
    # Text where the model's arguments were not a JSON object.
    arguments: dict[str, Any] | str = {}
    id: str = ""


class Message(msgspec.Struct, omit_defaults=True, gc=False):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: list[ToolCall] = []
    # On a tool message: the call that it answers.
    tool_call_id: str = ""
    # On a stored reply: the chunks that the target retrieved for it. They are never sent back.
    context: list[str] | None = None
