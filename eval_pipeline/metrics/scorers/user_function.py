"""A metric implemented by a user-defined function."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import to_builtins

from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.metrics.protocol import JudgeCallback, MetricError, MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer_factory
from eval_pipeline.metrics.text_utils import sanitize_unicode, truncate_text
from eval_pipeline.plans.messages import ToolCall
from eval_pipeline.plans.metric_specs.computed import PythonMetricSpec
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.runtime.worker_pool import FunctionError, WorkerPool

_MAX_REASON_LENGTH = 10_000
_RETURN_HINT = "Return a bool, a number from 0 to 1, (number, reason) or None."

_ARGUMENT_GETTERS: dict[str, Callable[[MetricInput], Any]] = {
    "output": lambda sample: sample.output,
    "label": lambda sample: sample.label,
    "fields": lambda sample: sample.fields,
    "context": lambda sample: sample.context,
    "tool_calls": lambda sample: _serialize_calls(sample.tool_calls),
    "conversation": lambda sample: [
        {"role": message.role, "content": message.content, "tool_calls": _serialize_calls(message.tool_calls)}
        for message in sample.conversation
    ],
    "system": lambda sample: sample.system,
    "extra": lambda sample: sample.extra,
    "latency_ms": lambda sample: sample.latency_ms,
    "cost_usd": lambda sample: sample.cost_usd,
}


class FunctionMetric:
    def __init__(self, spec: PythonMetricSpec, pool: WorkerPool) -> None:
        self.spec, self._pool = spec, pool
        self.parameters = _select_parameters(spec.function, pool.descriptions[spec.function]["parameters"])

    async def score_sample(self, sample: MetricInput, ask_judge: JudgeCallback) -> MetricResult:
        name, timeout = self.spec.function, self.spec.timeout_s
        arguments = msgspec.json.encode(
            {key: _ARGUMENT_GETTERS[key](sample) for key in self.parameters}
        ).decode()
        try:
            result, _ = await self._pool.call(name, "metric", arguments, timeout)
        except TimeoutError:
            raise MetricError(f"{name} took over {timeout:g} s. Raise timeout_s.") from None
        except FunctionError as error:
            raise MetricError(error.summary, _sanitize_text(error.message)) from None
        return self._read_score(result)

    def _read_score(self, result: dict[str, Any]) -> MetricResult:
        name, reason = self.spec.function, _sanitize_text(self._pool.redact(result.get("reason", "")))
        if "text" not in result:
            return MetricResult(None, reason or f"{name} does not apply.")
        if result.get("score") is not None:
            return MetricResult(result["score"], reason or f"{name} returned {result['text']}.")
        detail = _sanitize_text(self._pool.redact(result["text"]), 200)
        if "invalid_type" in result:
            raise MetricError(f"{name} returned a {result['invalid_type']}. {_RETURN_HINT}", detail)
        raise MetricError(f"{name} returned a number that is not from 0 to 1.", detail)


@register_scorer_factory(PythonMetricSpec)
def build_user_function(spec: PythonMetricSpec, session: Session) -> FunctionMetric:
    return FunctionMetric(spec, session.get_pool("scoring"))


def _serialize_calls(calls: list[ToolCall]) -> list[dict[str, Any]]:
    return [{"name": call.name, "arguments": to_builtins(call.arguments)} for call in calls]


def _select_parameters(name: str, parameters: list[dict[str, Any]] | None) -> list[str]:
    if parameters is None:
        raise InputError(f"Cannot read the parameters of {name}. Wrap it in a plain function.")
    selected = []
    for parameter in parameters:
        key, kind = parameter["name"], parameter["kind"]
        if kind in ("VAR_POSITIONAL", "VAR_KEYWORD"):
            continue
        if key in _ARGUMENT_GETTERS:
            if kind == "POSITIONAL_ONLY":
                raise InputError(f"{name} gets its arguments by name. Remove the '/' from its parameters.")
            selected.append(key)
        # Left at its default, `expected=None` would be compared with every output.
        elif parameter["is_required"] or key == "expected":
            hint = format_suggestion(
                "label" if key == "expected" else key, _ARGUMENT_GETTERS, "known parameters"
            )
            raise InputError(f"{name} has the parameter {key!r}, which no metric is given. {hint}")
    if not selected:
        raise InputError(f"{name} names nothing to score. Give it any of: {', '.join(_ARGUMENT_GETTERS)}.")
    return selected


def _sanitize_text(value: object, limit: int = _MAX_REASON_LENGTH) -> str:
    return sanitize_unicode(truncate_text(str(value), limit))
