"""Metric specifications."""

from typing import Annotated

from pydantic import Field

from eval_pipeline.plans.metric_specs.computed import ComputedSpec
from eval_pipeline.plans.metric_specs.judged import JudgeSpec
from eval_pipeline.plans.metric_specs.structured import StructuredSpec

MetricSpec = Annotated[ComputedSpec | StructuredSpec | JudgeSpec, Field(discriminator="type")]
