"""Specifications of the metrics that call a judge."""

from typing import Literal

from eval_pipeline.plans.metric_specs.base import (
    BaseMetricSpec,
    ContextMetricSpec,
    DirectionalMetricSpec,
    LabelMetricSpec,
    NonBlankText,
)
from eval_pipeline.plans.questions import Probability


class BaseJudgeSpec(BaseMetricSpec):
    @property
    def needs_judge(self) -> bool:
        return True


class RubricSpec(BaseJudgeSpec, DirectionalMetricSpec):
    type: Literal["judge"]
    rubric: NonBlankText
    with_label: bool = False

    @property
    def needs_label(self) -> bool:
        return self.with_label


class CorrectnessSpec(BaseJudgeSpec, LabelMetricSpec):
    type: Literal["correctness"]


class AnswerRelevanceSpec(BaseJudgeSpec):
    type: Literal["answer_relevance"]


class FaithfulnessSpec(BaseJudgeSpec, ContextMetricSpec):
    type: Literal["faithfulness"]


class ContextPrecisionSpec(BaseJudgeSpec, ContextMetricSpec):
    type: Literal["context_precision"]


class ContextRecallSpec(BaseJudgeSpec, ContextMetricSpec, LabelMetricSpec):
    type: Literal["context_recall"]
    threshold: Probability = 0.8


JudgeSpec = (
    RubricSpec
    | CorrectnessSpec
    | AnswerRelevanceSpec
    | FaithfulnessSpec
    | ContextPrecisionSpec
    | ContextRecallSpec
)
