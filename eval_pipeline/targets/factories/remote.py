"""Factories of the targets that are called over HTTP."""

from eval_pipeline.plans.target_specs import AnthropicTarget, HttpTarget, OpenAITarget
from eval_pipeline.targets.protocol import Target
from eval_pipeline.targets.registry import TargetContext, register_target


@register_target(OpenAITarget)
def open_openai_target(spec: OpenAITarget, context: TargetContext) -> Target:
    from eval_pipeline.targets.http.openai import OpenAIClient

    return OpenAIClient(spec, context.questions)


@register_target(AnthropicTarget)
def open_anthropic_target(spec: AnthropicTarget, context: TargetContext) -> Target:
    from eval_pipeline.targets.http.anthropic import AnthropicClient

    return AnthropicClient(spec)


@register_target(HttpTarget)
def open_http_target(spec: HttpTarget, context: TargetContext) -> Target:
    from eval_pipeline.targets.http.json_endpoint import JsonEndpointClient

    return JsonEndpointClient(spec, context.questions)
