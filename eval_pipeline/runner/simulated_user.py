"""The user's side of a conversation: a case's script, or a model that plays a persona with a goal."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from eval_pipeline.plans.messages import Message
from eval_pipeline.plans.mode_fields import GOAL, PERSONA, TURNS
from eval_pipeline.plans.reply_json import find_json_object
from eval_pipeline.runner.clients.client import RetryingClient, UnrecordedCost
from eval_pipeline.runner.pending_work import WorkItem
from eval_pipeline.store.runs.rows import OutcomeRow
from eval_pipeline.targets.protocol import CallError, TargetRequest

# "[Urgent] Where is it?" is a message.
_LIST_START = re.compile(r"""\s*\[\s*["'{\[\]]""")

_TURN_SCHEMA = {
    "type": "object",
    "properties": {"message": {"type": "string"}, "done": {"type": "boolean"}},
    "required": ["message", "done"],
    "additionalProperties": False,
}

_INSTRUCTIONS = (
    "You play the user in a conversation with an assistant. The next message gives your persona, your goal "
    "and the conversation so far, as JSON. Write only what the user says next. Reply with one JSON object: "
    '{"message": "...", "done": false}. Once the goal is met, or plainly cannot be, reply '
    '{"message": "", "done": true}.'
)


def parse_scripted_turns(fields: Mapping[str, str]) -> list[str]:
    """Return the user's turns from a JSON list of strings or chat messages. Plain text is one turn."""
    text = fields.get(TURNS, "")
    if not _LIST_START.match(text):
        return [text] if text else []
    try:
        turns = msgspec.json.decode(text, type=list[str | Message])
    except msgspec.DecodeError as error:
        raise CallError(
            f"The {TURNS!r} field must be a JSON list of the user's messages.", str(error)
        ) from None
    return [
        turn if isinstance(turn, str) else turn.content
        for turn in turns
        if isinstance(turn, str) or turn.role == "user"
    ]


async def simulate_turn(
    user: RetryingClient, item: WorkItem, conversation: Sequence[Message], unrecorded_cost: UnrecordedCost
) -> str | None:
    """Return the simulated user's next message, or None when it is done."""
    request = TargetRequest(
        reference=item.reference,
        fields=item.fields,
        messages=_build_user_prompt(item.fields, conversation),
        schema=_TURN_SCHEMA,
        in_dialogue=True,
    )
    # Its time and tokens are not the target's.
    usage_row = OutcomeRow(id=item.id, repeat=item.repeat, launch=0)
    try:
        reply = await user.send_request(
            item, request, user.target.prepare_request(request), usage_row, unrecorded_cost
        )
    except CallError as error:
        error.summary, error.args = (
            f"The simulated user failed. {error.summary}",
            (f"The simulated user failed. {error}",),
        )
        raise
    return _parse_turn(reply.output)


def _build_user_prompt(fields: Mapping[str, str], conversation: Sequence[Message]) -> list[Message]:
    # A real user sees neither the system prompt nor the tools.
    visible_messages = [
        {message.role: message.content}
        for message in conversation
        if message.role in ("user", "assistant") and message.content
    ]
    payload = {PERSONA: fields.get(PERSONA, ""), GOAL: fields.get(GOAL, ""), "conversation": visible_messages}
    return [Message("system", _INSTRUCTIONS), Message("user", msgspec.json.encode(payload).decode())]


def _parse_turn(output: str | dict[str, Any]) -> str | None:
    reply = find_json_object(output) if isinstance(output, str) else output
    if reply is None and isinstance(output, str) and '"done"' not in output:
        return output
    if reply and reply.get("done") is True:
        return None
    if reply and isinstance(message := reply.get("message"), str) and message.strip():
        return message
    raise CallError("The simulated user gave neither a message nor an end.", str(output)[:200])
