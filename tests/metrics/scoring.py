"""Helpers that build a metric from a spec and score one sample."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

from pydantic import TypeAdapter

from eval_pipeline.metrics.building import build_metric, resolve_metric_spec
from eval_pipeline.metrics.protocol import MetricInput
from eval_pipeline.plans.messages import Message, ToolCall
from eval_pipeline.plans.metric_specs import MetricSpec
from eval_pipeline.runtime.sessions import Session

SPEC_ADAPTER = TypeAdapter(MetricSpec)


def parse_metric_spec(spec):
    return SPEC_ADAPTER.validate_python({"type": spec} if isinstance(spec, str) else spec)


def build_sample(output="", label=None, **sample_fields):
    label = label if label is None or isinstance(label, str) else json.dumps(label)
    output = output if isinstance(output, str) else json.dumps(output)
    return MetricInput(**{"fields": {}, "output": output, "label": label} | sample_fields)


def score_output(spec, output="", label=None, *, judge=None, directory=Path(), **sample_fields):
    with open_test_session(parse_metric_spec(spec), directory) as session:
        return asyncio.run(
            build_metric(parse_metric_spec(spec), session).score_sample(
                build_sample(output, label, **sample_fields), judge
            )
        )


def open_test_session(spec, directory):
    return closing(Session(directory, {"scoring": list(spec.functions)}))


def resolve_spec(spec, directory):
    with open_test_session(spec, directory) as session:
        return resolve_metric_spec(spec, session)


def get_score_value(*args, **kwargs):
    return score_output(*args, **kwargs).value


def build_sync_scorer(spec):
    """Return a reusable synchronous scorer that fails if the metric suspends."""
    metric = build_metric(parse_metric_spec(spec), Session(Path(), {}))

    def score_sample(*args, **kwargs):
        try:
            metric.score_sample(build_sample(*args, **kwargs), None).send(None)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("the metric waited")

    return score_sample


def build_tool_call(name, /, **arguments):
    return ToolCall(name=name, arguments=arguments)


def build_dialogue(*texts):
    return [Message("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)]


class ScriptedJudge:
    """A fake judge that returns `replies` in order, then repeats the last."""

    def __init__(self, *replies):
        self.replies = replies or ('{"reasoning": "Fine.", "score": 1}',)
        self.prompts = []

    async def __call__(self, messages, schema):
        assert messages[-1].role == "user"
        self.prompts.append(messages[-1].content)
        return self.replies[min(len(self.prompts), len(self.replies)) - 1]
