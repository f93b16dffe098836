"""Maps each target spec class to its factory. The modules in `factories` register themselves on import."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.target_specs import BaseTarget
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.targets import factories
from eval_pipeline.targets.protocol import Target


@dataclass(frozen=True, slots=True)
class TargetContext:
    questions: Mapping[str, Question]
    session: Session
    role: str
    timeout: float


type TargetFactory[S] = Callable[[S, TargetContext], Target]

_FACTORIES: dict[type[BaseTarget], TargetFactory[Any]] = {}


def register_target[S: BaseTarget](spec_class: type[S]) -> Callable[[TargetFactory[S]], TargetFactory[S]]:
    def register(factory: TargetFactory[S]) -> TargetFactory[S]:
        if spec_class in _FACTORIES:
            raise ValueError(f"A factory is already registered for {spec_class.__name__}.")
        _FACTORIES[spec_class] = factory
        return factory

    return register


def get_target_factory[S: BaseTarget](spec_class: type[S]) -> TargetFactory[S]:
    _import_factories()
    if spec_class not in _FACTORIES:
        raise LookupError(f"No factory is registered for {spec_class.__name__} in {factories.__name__}.")
    return _FACTORIES[spec_class]


@cache
def _import_factories() -> None:
    for module in iter_modules(factories.__path__, f"{factories.__name__}."):
        import_module(module.name)
