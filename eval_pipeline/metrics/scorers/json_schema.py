"""Registers the JSON schema scorer without importing jsonschema, which is slow to import."""

from eval_pipeline.metrics.registry import ScoreFunction, register_scorer_factory
from eval_pipeline.plans.metric_specs.structured import JsonSchemaSpec
from eval_pipeline.runtime.sessions import Session


@register_scorer_factory(JsonSchemaSpec)
def create_json_schema_scorer(spec: JsonSchemaSpec, session: Session) -> ScoreFunction[JsonSchemaSpec]:
    from eval_pipeline.metrics.schemas import build_schema_scorer

    return build_schema_scorer(spec, session.directory)
