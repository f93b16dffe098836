"""Scores one answered case with one metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from eval_pipeline.metrics.building import build_metric
from eval_pipeline.metrics.protocol import JudgeCallback, MetricError, MetricInput
from eval_pipeline.names import compute_digest
from eval_pipeline.plans.messages import Message, ToolCall
from eval_pipeline.plans.prompts import PromptBuilder
from eval_pipeline.plans.versions import MetricDefinition, Version
from eval_pipeline.runner.checkpoints import CheckpointWriter, SaveCallback, SavedCheckpoints
from eval_pipeline.runner.clients.client import RetryingClient
from eval_pipeline.runner.pending_work import WorkItem
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.store.runs.rows import AnswerRow, ScoreRow
from eval_pipeline.targets.protocol import CallError, ErrorKind, TargetRequest
from eval_pipeline.targets.values import to_json, to_text
from eval_pipeline.test_sets.cases import list_chunks

# Earlier runs' judged scores, by definition, case, repeat and what the judge was shown.
EarlierScores = Mapping[tuple[str, int, int, str], ScoreRow]


class MetricRunner:
    def __init__(
        self,
        version: Version,
        fields: Sequence[str],
        metrics: Sequence[MetricDefinition],
        session: Session,
        *,
        launch: int = 0,
        judges: Mapping[str, RetryingClient] | None = None,
        earlier: EarlierScores | None = None,
        checkpoints: SavedCheckpoints | None = None,
        save: SaveCallback = lambda _: None,
    ) -> None:
        self._metrics = {metric.key: build_metric(metric.spec, session) for metric in metrics}
        # Only a user's function reads the system prompt.
        needs_system_prompt = any(metric.spec.functions for metric in metrics)
        self._prompt_builder = PromptBuilder(version.plan, fields) if needs_system_prompt else None
        self._launch, self._judges, self._earlier = launch, judges or {}, earlier or {}
        self._checkpoints, self._save = checkpoints or {}, save

    def build_sample(self, item: WorkItem, answer: AnswerRow) -> MetricInput:
        decode = msgspec.json.decode
        return MetricInput(
            fields=item.fields,
            context=list_chunks(item.context) if answer.context is None else decode(answer.context),
            retrieved=answer.context is not None,
            output=answer.output or "",
            system=self._prompt_builder.build_system_prompt(item.fields, item.context)
            if self._prompt_builder
            else "",
            tool_calls=decode(answer.tool_calls, type=list[ToolCall]) if answer.tool_calls else [],
            conversation=decode(answer.conversation, type=list[Message]) if answer.conversation else [],
            extra=decode(answer.extra) if answer.extra else {},
            latency_ms=answer.latency_ms,
            cost_usd=answer.cost_usd,
        )

    async def evaluate_metric(
        self, item: WorkItem, sample: MetricInput, metric: MetricDefinition, label: str
    ) -> tuple[ScoreRow, bool]:
        """Return the score row to store, and whether its error is transient."""
        row = ScoreRow(id=item.id, repeat=item.repeat, launch=self._launch, label=label)
        sample.label = label or None
        if metric.judge is None:
            return row, await self._compute_score(metric, sample, _reject_judge_call, row)
        row.request_key = compute_digest(to_json(_strip_unjudged_fields(sample)))
        if earlier_score := self._earlier.get((metric.key, item.id, item.repeat, row.request_key)):
            return replace(earlier_score, launch=self._launch), False
        checkpoint_writer = CheckpointWriter(row, compute_digest(metric.key, row.request_key), self._save)
        saved = checkpoint_writer.restore_state(self._checkpoints)
        state = msgspec.json.decode(saved, type=_JudgeState) if saved else _JudgeState(row)
        judge_session = _JudgeSession(self._judges[metric.key], item, state, checkpoint_writer)
        row = state.row
        is_transient = await self._compute_score(metric, sample, judge_session.call_judge, row)
        row.launch, row.request, row.raw = (
            self._launch,
            _join_lines(state.requests),
            _join_lines(state.bodies),
        )
        checkpoint_writer.flush_cost(row)
        return row, is_transient

    async def _compute_score(
        self, metric: MetricDefinition, sample: MetricInput, call_judge: JudgeCallback, row: ScoreRow
    ) -> bool:
        try:
            score = await self._metrics[metric.key].score_sample(sample, call_judge)
        except (MetricError, CallError) as error:
            row.error, row.error_summary = str(error), error.summary
            return isinstance(error, CallError) and error.fault is not ErrorKind.CASE
        row.score, row.reasoning = score.value, score.reasoning
        return False


class _JudgeState(msgspec.Struct, gc=False):
    """A judgement in progress: its usage, and each call's request, raw reply and reply text."""

    row: ScoreRow
    requests: list[str] = []
    bodies: list[str] = []
    texts: list[str] = []


@dataclass(slots=True)
class _JudgeSession:
    """A metric's calls to the judge for one case. Those that an earlier attempt made are replayed."""

    judge: RetryingClient
    item: WorkItem
    state: _JudgeState
    checkpoint_writer: CheckpointWriter
    call_count: int = 0
    unsaved: bool = False

    async def call_judge(self, messages: list[Message], schema: dict[str, Any]) -> str:
        item, state, row = self.item, self.state, self.state.row
        self.call_count += 1
        if self.call_count <= len(state.texts):
            return state.texts[self.call_count - 1]
        # A further call means that the metric parsed the last reply, so only now is it worth saving.
        if self.unsaved:
            self.checkpoint_writer.save_checkpoint(to_json(state))
        request = TargetRequest(
            reference=item.reference, fields=item.fields, messages=messages, schema=schema, in_dialogue=True
        )
        prepared, row.raw = self.judge.target.prepare_request(request), None
        try:
            reply = await self.judge.send_request(item, request, prepared, row, self.checkpoint_writer.judge)
        finally:
            state.requests.append(prepared)
            state.bodies.append(row.raw or "")
        state.texts.append(to_text(reply.output))
        self.unsaved = True
        return state.texts[-1]


def _strip_unjudged_fields(sample: MetricInput) -> MetricInput:
    """Return `sample` without fields that no judge reads, so `--reuse` matches on the same output."""
    turns = [message for message in sample.conversation if message.role != "system"]
    return replace(sample, system="", conversation=turns, extra={}, latency_ms=None, cost_usd=None)


def _join_lines(texts: list[str]) -> str | None:
    return "\n".join(texts) or None


async def _reject_judge_call(messages: list[Message], schema: dict[str, Any]) -> str:
    raise AssertionError("only a judged metric asks a judge")
