"""Specifications of the metrics for JSON outputs."""

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from eval_pipeline.plans.metric_specs.base import (
    BaseMetricSpec,
    BinaryMetricSpec,
    FractionMetricSpec,
    LabelMetricSpec,
)
from eval_pipeline.plans.questions import Probability
from eval_pipeline.yaml_files import JsonData


def check_schema(schema: Any) -> None:
    """Raise ValueError unless `schema` is valid and self-contained."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing.exceptions import Unresolvable

    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise ValueError(f"{schema!r:.60} is not a JSON schema. Give its keys and values, or a file's name.")
    draft = validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON schema: at {error.json_path}, {error.message:.200}. Fix it.") from None
    for subschema, lookup in iter_subschemas(schema):
        # The standard ignores unknown keywords, so a misspelt one would pass everything.
        for key in subschema.keys() - draft.VALIDATORS.keys():
            if suggestions := get_close_matches(key, draft.VALIDATORS, n=1, cutoff=0.85):
                raise ValueError(
                    f"{key!r} is not a keyword of JSON schemas. Did you mean {suggestions[0]!r}?"
                )
        for reference in filter(None, map(subschema.get, ("$ref", "$dynamicRef"))):
            try:
                lookup(str(reference))
            except Unresolvable, ValueError, TypeError:
                raise ValueError(
                    f"the reference {reference!r} is not in the schema, and nothing is fetched. "
                    "Put what it names under '$defs'."
                ) from None


def iter_subschemas(schema: dict[str, Any]) -> Iterator[tuple[dict[str, Any], Callable[[str], object]]]:
    """Yield `schema` and each subschema, with a function that resolves its references offline."""
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    stack = [(root, Registry().resolver_with_root(root))]
    while stack:
        resource, resolver = stack.pop()
        yield resource.contents, resolver.lookup
        children = (child for child in resource.subresources() if isinstance(child.contents, dict))
        stack += [(child, resolver.in_subresource(child)) for child in children]


class JsonMetricSpec(BaseMetricSpec):
    allow_code_fence: bool = False


class JsonSchemaSpec(JsonMetricSpec, BinaryMetricSpec):
    model_config = ConfigDict(serialize_by_alias=True)

    type: Literal["json_schema"]
    # The schema, or the name of its file. Pydantic reserves the attribute `schema`.
    definition: JsonData = Field(default_factory=dict, alias="schema")

    @field_validator("definition")
    @classmethod
    def _check_definition(cls, value: Any) -> Any:
        if not isinstance(value, str):
            check_schema(value)
        return value

    @property
    def files(self) -> tuple[str, ...]:
        return (self.definition,) if isinstance(self.definition, str) else ()


class JsonMatchSpec(JsonMetricSpec, LabelMetricSpec, FractionMetricSpec):
    type: Literal["json_match"]
    threshold: Probability = 1.0
    ignore_case: bool = False
    allow_extra: bool = False
    whole_list: bool = False


StructuredSpec = JsonSchemaSpec | JsonMatchSpec
