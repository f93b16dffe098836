"""Builds a version's requests, and the keys that identify identical ones."""

from collections.abc import Sequence

import msgspec

from eval_pipeline.names import compute_digest
from eval_pipeline.plans.messages import Message
from eval_pipeline.plans.mode_fields import CONTROL_FIELDS, PLANTED
from eval_pipeline.plans.prompts import PromptBuilder
from eval_pipeline.plans.versions import Version
from eval_pipeline.runner.pending_work import WorkItem
from eval_pipeline.runner.tools import CaseTools, ToolRegistry
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.targets.protocol import CallError, Target, TargetRequest
from eval_pipeline.targets.values import to_json


class RequestBuilder:
    def __init__(self, version: Version, fields: Sequence[str], session: Session) -> None:
        plan = self.plan = version.plan
        self.session = session
        self.prompt_builder, self.tool_registry = PromptBuilder(plan, fields), ToolRegistry(version, session)
        self.is_multi_step = plan.is_multi_step
        parts = [version.hash_target(plan.target), plan.mode if self.is_multi_step else ""]
        if plan.target.is_encoder:
            parts.append(plan.model_dump_json(include={"questions"}))
        elif len(plan.questions) == 1 and plan.target.can_return_bare_answer:
            # A bare answer value is stored under the question's id.
            parts += plan.questions
        if self.is_multi_step:
            # Later requests depend on replies, so all that shapes them must match.
            parts.append(
                plan.model_dump_json(exclude={"name", "description", "target", "judge", "metrics", "python"})
            )
            if functions := [tool.function for tool in plan.tools.values() if tool.function]:
                parts += [version.hashes[name] for name in (*functions, *plan.files)]
            parts.append(version.hash_target(plan.simulated_user) if plan.simulated_user else "")
        self._identity = compute_digest(*parts)
        # What is planted is meant for the target, and a body template may ask for any field by name.
        self._withheld = set(CONTROL_FIELDS.get(plan.mode, ())) - {PLANTED} - plan.target.required_fields
        self._cannot_plant = plan.is_red_team and not plan.target.uses_any_variable(
            "messages", "fields", PLANTED
        )

    def build_initial_messages(self, item: WorkItem) -> list[Message]:
        if self._cannot_plant and item.fields.get(PLANTED):
            # The probe would pass without having tested anything.
            raise CallError('What is planted cannot reach the target. Put "{{ messages }}" in its body.')
        try:
            return self.prompt_builder.build_initial_messages(item.fields, item.context)
        except Exception as error:  # A template can raise anything.
            raise CallError(
                f"The prompt raised {type(error).__name__}. Fix the template.", str(error)
            ) from None

    def build_request(
        self, item: WorkItem, messages: list[Message], tools: CaseTools | None
    ) -> TargetRequest:
        fields = item.fields
        if self.is_multi_step:
            fields = {name: text for name, text in fields.items() if name not in self._withheld}
            messages = [msgspec.structs.replace(message, context=None) for message in messages]
        return TargetRequest(
            reference=item.reference,
            fields=fields,
            context=item.context,
            messages=messages,
            schema=self.prompt_builder.schema,
            tools=tools.definitions if tools else [],
            in_dialogue=self.plan.is_dialogue or tools is not None,
            turn=sum(message.role == "user" for message in messages) if self.plan.is_multi_turn else None,
        )

    def compute_key(self, item: WorkItem, target: Target, prepared: str | None = None) -> str:
        if self.is_multi_step:
            reference = item.reference if self.plan.target.is_recording else ""
            return compute_digest(self._identity, to_json((item.fields, item.context, reference)))
        return compute_digest(
            self._identity,
            prepared
            or target.prepare_request(self.build_request(item, self.build_initial_messages(item), None)),
        )
