"""The rows that a run stores: answers, metric scores and checkpoints of conversations."""

from dataclasses import dataclass

import msgspec

from eval_pipeline.plans.questions import ParsedAnswer


class LogRow(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    id: int
    repeat: int
    launch: int
    # Paid since the case's previous row, so that the sum over all rows is what the run spent.
    spent_usd: float | None = None
    # The same, for a judge or a simulated user.
    judge_spent_usd: float | None = None
    # Whether a call that the row paid for had no known price.
    unpriced: bool | None = None
    judge_unpriced: bool | None = None


class OutcomeRow(LogRow, kw_only=True, omit_defaults=True, gc=False):
    error: str | None = None
    # A sanitized error message, which may be displayed for a held-out case.
    error_summary: str | None = None
    # The run that the row was taken from.
    reused_from: str | None = None
    # Equal for rows that came from identical requests.
    request_key: str | None = None
    request: str | None = None
    raw: str | None = None
    model: str | None = None
    started: float | None = None
    latency_ms: float | None = None
    status: int | None = None
    attempts: int | None = None
    tokens_in: int | None = None
    tokens_cached: int | None = None
    tokens_out: int | None = None
    tokens_reasoning: int | None = None
    cost_usd: float | None = None


class AnswerRow(OutcomeRow, kw_only=True, omit_defaults=True, gc=False):
    output: str | None = None
    # One for each of the version's questions, in order.
    readings: list[ParsedAnswer] | None = None
    # JSON text, like the rest from here.
    probabilities: str | None = None
    context: str | None = None
    tool_calls: str | None = None
    conversation: str | None = None
    extra: str | None = None


class ScoreRow(OutcomeRow, kw_only=True, omit_defaults=True, gc=False):
    # Empty for a metric that reads none.
    label: str
    # Absent, without an error, where the metric does not apply.
    score: float | None = None
    reasoning: str | None = None


class CheckpointRow(LogRow, kw_only=True, omit_defaults=True, gc=False):
    # Empty for the conversation, and otherwise the name of one judgement of a turn.
    part: str = ""
    step: int
    state: str


_BASE_COLUMNS = {"id": "UBIGINT", "repeat": "INTEGER", "launch": "INTEGER"}
_BASE_COLUMNS |= dict.fromkeys(("spent_usd", "judge_spent_usd"), "DOUBLE")
_BASE_COLUMNS |= dict.fromkeys(("unpriced", "judge_unpriced"), "BOOLEAN")
_OUTCOME_COLUMNS = _BASE_COLUMNS | dict.fromkeys(
    ("error", "error_summary", "reused_from", "request_key", "request", "raw", "model"), "VARCHAR"
)
_OUTCOME_COLUMNS |= dict.fromkeys(("started", "latency_ms", "cost_usd"), "DOUBLE")
_OUTCOME_COLUMNS |= dict.fromkeys(
    ("status", "attempts", "tokens_in", "tokens_cached", "tokens_out", "tokens_reasoning"), "BIGINT"
)
_PARSED_ANSWERS_TYPE = (
    "STRUCT(answer VARCHAR, probability DOUBLE, margin DOUBLE, probabilities MAP(VARCHAR, DOUBLE))[]"
)


@dataclass(frozen=True)
class RowSchema:
    type: type[LogRow]
    columns: dict[str, str]
    # Rows with equal `key` columns are attempts at one item; `order` sorts the effective row first.
    key: str
    order: str


ANSWER_SCHEMA = RowSchema(
    AnswerRow,
    _OUTCOME_COLUMNS
    | {"readings": _PARSED_ANSWERS_TYPE}
    | dict.fromkeys(("output", "probabilities", "context", "tool_calls", "conversation", "extra"), "VARCHAR"),
    "id, repeat",
    "error IS NULL DESC, launch DESC",
)
SCORE_SCHEMA = RowSchema(
    ScoreRow,
    _OUTCOME_COLUMNS | {"label": "VARCHAR", "score": "DOUBLE", "reasoning": "VARCHAR"},
    "id, repeat, label",
    "error IS NULL DESC, launch DESC",
)
CHECKPOINT_SCHEMA = RowSchema(
    CheckpointRow,
    _BASE_COLUMNS | {"part": "VARCHAR", "step": "INTEGER", "state": "VARCHAR"},
    "id, repeat, part",
    "step DESC",
)
