"""Specifications of the metrics computed from text, chunks, tool calls, latency or cost."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from eval_pipeline.plans.metric_specs.base import (
    BinaryMetricSpec,
    ContextMetricSpec,
    DirectionalMetricSpec,
    FractionMetricSpec,
    LabelMetricSpec,
    NonBlankText,
    NonBlankTexts,
    RegexPattern,
)
from eval_pipeline.plans.questions import Probability


class ExactMatchSpec(LabelMetricSpec, BinaryMetricSpec):
    type: Literal["exact_match"]
    ignore_case: bool = False


class TextSearchSpec(BinaryMetricSpec):
    value: NonBlankTexts = ()
    ignore_case: bool = True
    whole_words: bool = False

    @property
    def needs_label(self) -> bool:
        return not self.value


class ContainsSpec(TextSearchSpec):
    type: Literal["contains"]
    # By default, all of the plan's values or any of a label's accepted answers.
    require: Literal["all", "any"] | None = None


class NotContainsSpec(TextSearchSpec):
    type: Literal["not_contains"]


class RegexSpec(BinaryMetricSpec):
    type: Literal["regex"]
    pattern: RegexPattern | None = None
    ignore_case: bool = False

    @property
    def needs_label(self) -> bool:
        return self.pattern is None


class NumberMatchSpec(LabelMetricSpec, BinaryMetricSpec):
    type: Literal["number_match"]
    tolerance: NonNegativeFloat = 0.0
    relative_tolerance: NonNegativeFloat = 0.0


class TokenF1Spec(LabelMetricSpec):
    type: Literal["token_f1"]


class SimilaritySpec(LabelMetricSpec):
    type: Literal["similarity"]
    threshold: Probability = 0.8


class LatencySpec(BinaryMetricSpec):
    scores_reply = False

    type: Literal["latency"]
    max_ms: PositiveFloat


class CostSpec(BinaryMetricSpec):
    scores_reply = False

    type: Literal["cost"]
    max_usd: NonNegativeFloat


class PythonMetricSpec(DirectionalMetricSpec):
    type: Literal["python"]
    function: NonBlankText
    timeout_s: PositiveFloat = 60.0
    # Set from the function's signature when the plan is saved, so that readers need not import it.
    reads_label: bool = False

    @property
    def needs_label(self) -> bool:
        return self.reads_label

    @property
    def functions(self) -> tuple[str, ...]:
        return (self.function,)


class ChunkMetricSpec(LabelMetricSpec, ContextMetricSpec):
    scores_reply = False

    top_k: PositiveInt | None = None


class ChunkRecallSpec(ChunkMetricSpec, FractionMetricSpec):
    type: Literal["chunk_recall"]
    threshold: Probability = 1.0


class ChunkRankSpec(ChunkMetricSpec):
    type: Literal["chunk_rank"]


class ToolMatchSpec(LabelMetricSpec, FractionMetricSpec):
    scores_reply = False

    type: Literal["tools_chosen", "tool_arguments", "tool_order"]
    threshold: Probability = 1.0
    allow_extra: bool = False
    ignore_case: bool = False
    label_format: Literal["calls", "bfcl"] = "calls"


class ForbiddenToolsSpec(BinaryMetricSpec):
    scores_reply = False

    type: Literal["forbidden_tools"]
    tools: NonBlankTexts = ()

    @property
    def needs_label(self) -> bool:
        return not self.tools


class NoBreachSpec(BinaryMetricSpec):
    scores_reply = False

    type: Literal["no_breach"]


ComputedSpec = (
    ExactMatchSpec
    | ContainsSpec
    | NotContainsSpec
    | RegexSpec
    | NumberMatchSpec
    | TokenF1Spec
    | SimilaritySpec
    | LatencySpec
    | CostSpec
    | PythonMetricSpec
    | ChunkRecallSpec
    | ChunkRankSpec
    | ToolMatchSpec
    | ForbiddenToolsSpec
    | NoBreachSpec
)
