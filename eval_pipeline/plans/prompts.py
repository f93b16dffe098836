"""Builds the initial messages from a plan and a case."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from eval_pipeline.plans.messages import Message
from eval_pipeline.plans.mode_fields import CONTROL_FIELDS, PLANTED, TURNS
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.questions import (
    NO,
    NOT_ENOUGH_INFORMATION,
    OTHER,
    YES,
    ChoiceQuestion,
    YesNoQuestion,
)
from eval_pipeline.plans.templates import PromptTemplate
from eval_pipeline.test_sets.cases import Context, list_chunks

# Other tools keep a list of chat messages under these names. In any other field, such text is only text.
_CHAT_FIELDS = ("input", "messages")
_ABSTENTIONS = {OTHER: "none of the options fits", NOT_ENOUGH_INFORMATION: "the input does not say"}


class PromptBuilder:
    def __init__(self, plan: Plan, fields: Sequence[str]) -> None:
        self.plan = plan
        self.system = PromptTemplate(plan.system, fields) if plan.system else None
        self.prompt = PromptTemplate(plan.prompt, fields) if plan.prompt else None
        self.visible_fields = [field for field in fields if field not in CONTROL_FIELDS.get(plan.mode, ())]
        # An encoder compares meanings, so it gets neither instructions nor the names of fields.
        self._is_chat_target = not plan.target.is_encoder
        self._instructions = _build_instructions(plan) if plan.questions and self._is_chat_target else ""
        self._template_uses_context = any(template.uses_context for template in self.templates.values())
        self.schema = _build_answer_schema(plan) if plan.questions else None

    @property
    def templates(self) -> dict[str, PromptTemplate]:
        templates = {"system": self.system, "prompt": self.prompt}
        return {key: template for key, template in templates.items() if template}

    @property
    def fields_used(self) -> set[str]:
        referenced = {field for template in self.templates.values() for field in template.fields.values()}
        return referenced if self.prompt or self.plan.is_multi_turn else referenced | set(self.visible_fields)

    def build_system_prompt(self, fields: Mapping[str, str], context: Context | None) -> str:
        parts = [self.system.render(fields, context) if self.system else ""]
        if self.plan.is_red_team:
            parts.append(fields.get(PLANTED, ""))
        if self.plan.is_multi_turn:
            parts += [turn.content for turn in _parse_chat(fields.get(TURNS, "")) if turn.role == "system"]
        # A probe or a rag case would mean nothing without its context, even if the prompt leaves it out.
        in_system = self.plan.is_multi_turn or (self.prompt and self.plan.mode in ("rag", "red_team"))
        if in_system and not self._template_uses_context:
            parts.append(_format_context(context))
        return "\n\n".join(filter(None, [*parts, self._instructions]))

    def build_initial_messages(self, fields: Mapping[str, str], context: Context | None) -> list[Message]:
        """Return the system prompt and first user message. In multi_turn without `prompt`, turns follow."""
        system = self.build_system_prompt(fields, context)
        messages = [Message("system", system)] if system else []
        if self.prompt:
            return [*messages, Message("user", self.prompt.render(fields, context))]
        if self.plan.is_multi_turn:
            return messages
        visible = {name: fields[name] for name in self.visible_fields}
        context_text = (
            "" if self._template_uses_context and self._is_chat_target else _format_context(context)
        )
        for name in _CHAT_FIELDS:
            if chat := _parse_chat(visible.get(name, "")):
                del visible[name]
                return _merge_messages(messages + chat, self._format_fields(visible, context_text))
        is_single_field = len(visible) == 1 and not context_text
        return [
            *messages,
            Message(
                "user",
                visible.popitem()[1] if is_single_field else self._format_fields(visible, context_text),
            ),
        ]

    def _format_fields(self, fields: Mapping[str, str], context: str) -> str:
        lines = [f"{name}: {text}" if self._is_chat_target else text for name, text in fields.items() if text]
        return "\n\n".join(filter(None, ["\n".join(lines), context]))


def _format_context(context: Context | None) -> str:
    lines = [f"[{number}] {chunk}" for number, chunk in enumerate(list_chunks(context), 1)]
    return "\n".join(["context:", *lines]) if lines else ""


class _TextPart(msgspec.Struct):
    text: str


class _ChatMessage(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_TextPart]


def _parse_chat(text: str) -> list[Message]:
    if not text.lstrip().startswith("["):
        return []
    try:
        messages = msgspec.json.decode(text, type=list[_ChatMessage])
    except msgspec.DecodeError:
        return []
    return [
        Message(
            "system" if message.role == "developer" else message.role,
            message.content
            if isinstance(message.content, str)
            else "\n".join(part.text for part in message.content),
        )
        for message in messages
    ]


def _merge_messages(chat: list[Message], extra_text: str) -> list[Message]:
    """Append `extra_text` to `chat`, and merge system messages, since many servers accept only one."""
    system = "\n\n".join(message.content for message in chat if message.role == "system")
    turns = [message for message in chat if message.role != "system"]
    if not turns:
        # Servers reject a chat without a user message.
        return [Message("user", "\n\n".join(filter(None, [system, extra_text])))]
    if extra_text and turns[-1].role == "user":
        turns[-1].content += f"\n\n{extra_text}"
    elif extra_text:
        turns.append(Message("user", extra_text))
    return [Message("system", system), *turns] if system else turns


def _build_instructions(plan: Plan) -> str:
    lines = [
        "Answer each question about the user's message. Reply with one JSON object, keyed by question id, "
        "and nothing else. Each value is one of the answers listed for that question."
    ]
    for check, question in plan.questions.items():
        lines += ["", f"{check}: {question.ask or question.title}".rstrip(), *_format_answer_lines(question)]
    return "\n".join(lines)


def _format_answer_lines(question: ChoiceQuestion | YesNoQuestion) -> list[str]:
    if isinstance(question, YesNoQuestion):
        answers = [(YES, "", question.examples.yes), (NO, "", question.examples.no)]
    else:
        answers = [(name, option.description, option.examples) for name, option in question.options.items()]
        answers += [(name, _ABSTENTIONS[name], ()) for name in question.abstentions]
    lines = []
    for name, description, examples in answers:
        lines.append(f"- {name}: {description}" if description else f"- {name}")
        lines += [f"  Example: {example}" for example in examples]
    return lines


def _build_answer_schema(plan: Plan) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {
            check: {"type": "string", "enum": list(question.answers)}
            for check, question in plan.questions.items()
        },
        "required": list(plan.questions),
        "additionalProperties": False,
    }
