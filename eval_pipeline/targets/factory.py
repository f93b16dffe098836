"""Creates a target client from its spec."""

from collections.abc import Mapping

from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.target_specs import TargetSpec
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.targets.protocol import Target
from eval_pipeline.targets.registry import TargetContext, get_target_factory


def open_target(
    spec: TargetSpec,
    questions: Mapping[str, Question],
    session: Session,
    role: str = "target",
    timeout: float = 60,
) -> Target:
    """Open a client, or raise InputError. `questions` is empty for a judge; `timeout` is for functions."""
    return get_target_factory(type(spec))(spec, TargetContext(questions, session, role, timeout))
