"""Build the scorer for a metric spec."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from eval_pipeline.metrics.labels import InvalidLabelError
from eval_pipeline.metrics.protocol import JudgeCallback, Metric, MetricError, MetricInput, MetricResult
from eval_pipeline.metrics.registry import get_scorer_registration
from eval_pipeline.metrics.turns import PerTurnMetric
from eval_pipeline.plans.metric_specs import MetricSpec
from eval_pipeline.plans.metric_specs.computed import PythonMetricSpec
from eval_pipeline.runtime.sessions import Session


def build_metric(spec: MetricSpec, session: Session) -> Metric:
    """Build the metric. Raise InputError if a file or model that `spec` needs is unusable."""
    metric = _build_scorer(spec, session)
    if spec.extract is not None:
        from eval_pipeline.metrics.scorers.patterns import build_extractor

        metric = _ExtractingMetric(metric, build_extractor(spec.extract), spec)
    return PerTurnMetric(metric, spec) if spec.per_turn else metric


def resolve_metric_spec(spec: MetricSpec, session: Session) -> MetricSpec:
    """Validate the files that `spec` names, and return it with the facts that readers need from them."""
    if isinstance(spec, PythonMetricSpec):
        from eval_pipeline.metrics.scorers.user_function import FunctionMetric

        return spec.model_copy(
            update={"reads_label": "label" in FunctionMetric(spec, session.get_pool("scoring")).parameters}
        )
    if spec.files:
        _build_scorer(spec, session)
    return spec


def _build_scorer(spec: MetricSpec, session: Session) -> Metric:
    scorer = get_scorer_registration(type(spec)).factory(spec, session)
    return _ComputedMetric(spec, scorer) if callable(scorer) else scorer


def find_label_error(spec: MetricSpec, label: str | None) -> InvalidLabelError | None:
    """Return the error if `label` is invalid for any output. Judges and user functions accept any label."""
    try:
        if spec.needs_label and (score_function := get_scorer_registration(type(spec)).score_function):
            score_function(spec, MetricInput(fields={}, output="", label=label))
    except InvalidLabelError as error:
        return error
    except MetricError, RecursionError:
        pass  # The case fails when it is scored.
    return None


def _build_unchecked_score(error: InvalidLabelError) -> MetricResult:
    return MetricResult(None, f"Not checked: the label {error}.")


@dataclass(frozen=True, slots=True)
class _ComputedMetric:
    """Never awaits, so it also runs without an event loop."""

    spec: MetricSpec
    compute: Callable[..., MetricResult]

    async def score_sample(self, sample: MetricInput, ask_judge: JudgeCallback) -> MetricResult:
        try:
            return self.compute(self.spec, sample)
        except InvalidLabelError as error:
            return _build_unchecked_score(error)
        except RecursionError:
            raise MetricError("The output, the label or the schema is nested too deeply to check.") from None


@dataclass(frozen=True, slots=True)
class _ExtractingMetric:
    metric: Metric
    extract: Callable[[str], str]
    spec: MetricSpec

    async def score_sample(self, sample: MetricInput, ask_judge: JudgeCallback) -> MetricResult:
        if not (extracted := self.extract(sample.output)):
            # Otherwise a case with an invalid label would count only when it fails.
            if error := find_label_error(self.spec, sample.label):
                return _build_unchecked_score(error)
            return MetricResult(
                float(self.spec.passes_below), "The extract pattern found nothing in the output."
            )
        return await self.metric.score_sample(replace(sample, output=extracted), ask_judge)
