"""Maps each metric spec class to its scorer. The modules in `scorers` register themselves on import."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from eval_pipeline.metrics import scorers
from eval_pipeline.metrics.protocol import Metric, MetricInput, MetricResult
from eval_pipeline.plans.metric_specs.base import BaseMetricSpec
from eval_pipeline.runtime.sessions import Session

type ScoreFunction[S] = Callable[[S, MetricInput], MetricResult]
type ScorerFactory[S] = Callable[[S, Session], Metric | ScoreFunction[S]]


@dataclass(frozen=True, slots=True)
class ScorerRegistration:
    factory: ScorerFactory[Any]
    # Set if the scorer needs no session, so that labels can be validated outside a run.
    score_function: ScoreFunction[Any] | None = None


_REGISTRATIONS: dict[type, ScorerRegistration] = {}


def register_scorer[S: BaseMetricSpec](
    spec_class: type[S], *, setup: Callable[[], object] | None = None
) -> Callable[[ScoreFunction[S]], ScoreFunction[S]]:
    """Register a function of the spec and the sample. `setup` runs each time the metric is built."""

    def register(score_function: ScoreFunction[S]) -> ScoreFunction[S]:
        def build_scorer(spec: S, session: Session) -> ScoreFunction[S]:
            if setup:
                setup()
            return score_function

        _add_registration(spec_class, ScorerRegistration(build_scorer, score_function))
        return score_function

    return register


def register_scorer_factory[S: BaseMetricSpec](
    spec_class: type[S],
) -> Callable[[ScorerFactory[S]], ScorerFactory[S]]:
    """Register the factory of a scorer that has state, needs the session or is asynchronous."""

    def register(factory: ScorerFactory[S]) -> ScorerFactory[S]:
        _add_registration(spec_class, ScorerRegistration(factory))
        return factory

    return register


def get_scorer_registration(spec_class: type[BaseMetricSpec]) -> ScorerRegistration:
    """Return the registration of `spec_class` or of its nearest registered base class."""
    _import_scorers()
    for base in spec_class.__mro__:
        if base in _REGISTRATIONS:
            return _REGISTRATIONS[base]
    raise LookupError(f"No scorer is registered for {spec_class.__name__} in {scorers.__name__}.")


def _add_registration(spec_class: type[BaseMetricSpec], registration: ScorerRegistration) -> None:
    if spec_class in _REGISTRATIONS:
        raise ValueError(f"A scorer is already registered for {spec_class.__name__}.")
    _REGISTRATIONS[spec_class] = registration


@cache
def _import_scorers() -> None:
    for module in iter_modules(scorers.__path__, f"{scorers.__name__}."):
        import_module(module.name)
