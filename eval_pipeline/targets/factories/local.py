"""Factories of the targets that run on this machine."""

from eval_pipeline.plans.functions import get_role_group
from eval_pipeline.plans.target_specs import EmbeddedTarget, PythonTarget, RecordedTarget
from eval_pipeline.targets.protocol import Target
from eval_pipeline.targets.registry import TargetContext, register_target


@register_target(PythonTarget)
def open_python_target(spec: PythonTarget, context: TargetContext) -> Target:
    from eval_pipeline.targets.function import FunctionClient

    pool = context.session.get_pool(get_role_group(context.role))
    return FunctionClient(spec, context.questions, pool, context.timeout)


@register_target(RecordedTarget)
def open_recorded_target(spec: RecordedTarget, context: TargetContext) -> Target:
    from eval_pipeline.targets.recorded import RecordedClient

    return RecordedClient(spec, context.questions, context.session.directory)


@register_target(EmbeddedTarget)
def open_embedded_target(spec: EmbeddedTarget, context: TargetContext) -> Target:
    from eval_pipeline.targets.embedded import EmbeddedClient

    return EmbeddedClient(spec, context.questions, context.session.directory)
