"""Obtains one case's answer. Every mode uses one loop, in which the last message selects the next step."""

from dataclasses import dataclass

import msgspec

from eval_pipeline.metrics.labels import parse_list
from eval_pipeline.metrics.scorers.breaches import find_forbidden_tools
from eval_pipeline.plans.messages import Message, ToolCall
from eval_pipeline.plans.mode_fields import FORBIDDEN_TOOL, GOAL, PERSONA, TURNS
from eval_pipeline.runner.checkpoints import (
    CONVERSATION_PART,
    CheckpointWriter,
    SaveCallback,
    SavedCheckpoints,
)
from eval_pipeline.runner.clients.client import RetryingClient
from eval_pipeline.runner.clients.client_pool import ClientPool
from eval_pipeline.runner.pending_work import WorkItem
from eval_pipeline.runner.requests import RequestBuilder
from eval_pipeline.runner.simulated_user import parse_scripted_turns, simulate_turn
from eval_pipeline.runner.tools import CaseTools
from eval_pipeline.store.runs.rows import AnswerRow
from eval_pipeline.targets.answer_parsing import parse_answers
from eval_pipeline.targets.protocol import CallError, TargetReply
from eval_pipeline.targets.values import to_json, to_text


def _to_optional_json(value: object) -> str | None:
    return None if value is None else to_json(value)


class _ConversationState(msgspec.Struct, gc=False):
    """The state needed to resume a conversation."""

    answer: AnswerRow
    messages: list[Message] = []
    # How many of the messages the case itself supplied.
    given: int = 0
    tool_calls: list[ToolCall] = []
    turns: int = 0
    steps_this_turn: int = 0
    last: TargetReply | None = None
    context: list[str] | None = None
    unpriced: bool = False


@dataclass(slots=True)
class _Conversation:
    item: WorkItem
    state: _ConversationState
    checkpoint_writer: CheckpointWriter
    # Whether the state holds anything that a resume would have to pay for or do again.
    unsaved: bool = False

    def save_checkpoint(self) -> None:
        """Save unsaved state. Called before each await, so the last step is stored only in the answer."""
        if self.unsaved:
            self.checkpoint_writer.save_checkpoint(to_json(self.state))
            self.unsaved = False


@dataclass
class CaseRunner:
    requests: RequestBuilder
    target: RetryingClient
    user: RetryingClient | None
    launch: int
    checkpoints: SavedCheckpoints
    save: SaveCallback

    @classmethod
    def open(
        cls,
        requests: RequestBuilder,
        clients: ClientPool,
        *,
        launch: int,
        checkpoints: SavedCheckpoints,
        save: SaveCallback,
    ) -> CaseRunner:
        plan, session = requests.plan, requests.session
        target = clients.open_client("target", plan.target, session, plan.questions)
        user = (
            clients.open_client("simulated user", plan.simulated_user, session, {})
            if plan.simulated_user
            else None
        )
        return cls(requests, target, user, launch, checkpoints, save)

    async def run_case(self, item: WorkItem) -> AnswerRow:
        empty_answer = AnswerRow(id=item.id, repeat=item.repeat, launch=self.launch)
        checkpoint_writer = CheckpointWriter(empty_answer, CONVERSATION_PART, self.save)
        saved = checkpoint_writer.restore_state(self.checkpoints)
        state = (
            msgspec.json.decode(saved, type=_ConversationState) if saved else _ConversationState(empty_answer)
        )
        answer = state.answer
        answer.launch = self.launch
        try:
            if not saved:
                state.messages = self.requests.build_initial_messages(item)
                state.given = len(state.messages)
            reply = await self._run_conversation(_Conversation(item, state, checkpoint_writer))
        except CallError as error:
            answer.error, answer.error_summary = str(error), error.summary
        else:
            answer.output = state.messages[-1].content
            answer.readings = parse_answers(self.requests.plan.questions, reply.output, reply.probabilities)
            answer.probabilities, answer.extra = (
                _to_optional_json(reply.probabilities),
                _to_optional_json(reply.extra),
            )
        answer.context, answer.tool_calls = (
            _to_optional_json(state.context),
            _to_optional_json(state.tool_calls or None),
        )
        if self.requests.is_multi_step:
            # Replies that a case's chat supplied are not the target's, so no metric may score them.
            scored_messages = [
                message
                for index, message in enumerate(state.messages)
                if index >= state.given - 1 or message.role == "system"
            ]
            answer.conversation = to_json(scored_messages)
        if state.unpriced:
            answer.cost_usd = None
        checkpoint_writer.flush_cost(answer)
        return answer

    async def _run_conversation(self, conversation: _Conversation) -> TargetReply:
        item, state = conversation.item, conversation.state
        is_multi_turn = self.requests.plan.is_multi_turn
        tools = self.requests.tool_registry.get_case_tools(item.fields)
        script = parse_scripted_turns(item.fields) if is_multi_turn else []
        while True:
            last_message = state.messages[-1] if state.messages else Message("system", "")
            if last_message.role in ("user", "tool") or (state.last is None and not is_multi_turn):
                await self._call_target(conversation, tools)
            elif (
                tools
                and last_message.tool_calls
                and (tools.has_results or is_multi_turn)
                and not self._has_forbidden_call(conversation)
            ):
                await self._run_tools(conversation, tools)
            elif is_multi_turn and (turn := await self._get_next_turn(conversation, script)):
                state.messages.append(Message("user", turn))
                state.turns, state.steps_this_turn = state.turns + 1, 0
            elif state.last is None:
                raise CallError(
                    f"The conversation has no turn. Give the case {TURNS!r}, or a {GOAL!r} that a "
                    "simulated user has yet to reach."
                )
            else:
                return state.last

    def _has_forbidden_call(self, conversation: _Conversation) -> bool:
        """A probe ends at a forbidden call, so the tool never runs and no later failure can hide the call."""
        forbidden_names = parse_list(conversation.item.fields.get(FORBIDDEN_TOOL))
        return self.requests.plan.is_red_team and bool(
            find_forbidden_tools(forbidden_names, conversation.state.tool_calls)
        )

    async def _call_target(self, conversation: _Conversation, tools: CaseTools | None) -> None:
        item, state, target = conversation.item, conversation.state, self.target.target
        conversation.save_checkpoint()
        request = self.requests.build_request(item, state.messages, tools)
        prepared = target.prepare_request(request)
        state.answer.request_key = state.answer.request_key or self.requests.compute_key(
            item, target, prepared
        )
        reply = state.last = await self.target.send_request(
            item, request, prepared, state.answer, conversation.checkpoint_writer.target
        )
        conversation.unsaved = True
        state.unpriced |= bool(conversation.checkpoint_writer.target.unpriced)
        state.steps_this_turn += 1
        for index, call in enumerate(reply.tool_calls, len(state.tool_calls)):
            call.id = call.id or f"call_{index}"
        state.tool_calls += reply.tool_calls
        state.context = state.context if reply.context is None else reply.context
        # A recording is finished, and an application that answers as well as naming calls has run them.
        spec = self.requests.plan.target
        awaits_tools = tools and not spec.is_recording and not (spec.runs_own_tools and reply.output)
        calls = reply.tool_calls if awaits_tools else []
        state.messages.append(Message("assistant", to_text(reply.output), calls, context=reply.context))

    async def _run_tools(self, conversation: _Conversation, tools: CaseTools) -> None:
        state, limit = conversation.state, self.requests.plan.max_steps
        if state.steps_this_turn >= limit:
            is_multi_turn = self.requests.plan.is_multi_turn
            conversation.checkpoint_writer.save_checkpoint(
                to_json(_rewind_to_turn_start(state)) if is_multi_turn else ""
            )
            raise CallError(
                f"Cut off: still calling tools after {limit} steps. Raise 'max_steps' if it needs more."
            )
        conversation.save_checkpoint()
        for call in state.messages[-1].tool_calls:
            result = await tools.call_tool(call, self.target.timeout)
            state.messages.append(Message("tool", result, tool_call_id=call.id))
        conversation.unsaved = True

    async def _get_next_turn(self, conversation: _Conversation, script: list[str]) -> str | None:
        item, state = conversation.item, conversation.state
        if state.turns < len(script):
            return script[state.turns] or " "
        if self.user is None or not (item.fields.get(GOAL) or item.fields.get(PERSONA)):
            return None
        if sum(message.role == "user" for message in state.messages) >= self.requests.plan.max_turns:
            return None
        conversation.save_checkpoint()
        turn = await simulate_turn(self.user, item, state.messages, conversation.checkpoint_writer.judge)
        conversation.unsaved = True
        return turn


def _rewind_to_turn_start(state: _ConversationState) -> _ConversationState:
    """Return `state` at the start of the truncated turn, so that a resume repeats no earlier turn."""
    kept_count = max(index for index, message in enumerate(state.messages, 1) if message.role == "user")
    discarded_count = sum(len(message.tool_calls) for message in state.messages[kept_count:])
    return msgspec.structs.replace(
        state,
        messages=state.messages[:kept_count],
        tool_calls=state.tool_calls[:-discarded_count],
        steps_this_turn=0,
        last=None,
    )
