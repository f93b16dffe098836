"""Checks an output against a JSON schema, offline and in bounded time."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from eval_pipeline.errors import InputError
from eval_pipeline.metrics.protocol import MetricError, MetricInput, MetricResult
from eval_pipeline.metrics.scorers.json_fields import parse_json_output
from eval_pipeline.metrics.scorers.patterns import search_pattern
from eval_pipeline.metrics.text_utils import quote_text, truncate_text
from eval_pipeline.plans.metric_specs.structured import JsonSchemaSpec, check_schema, iter_subschemas

# The others depend on optional packages, and a score must not depend on what is installed.
_FORMATS = ("date", "email", "ipv4", "ipv6", "uuid")
ValidationErrors = Iterator[ValidationError]


def build_schema_scorer(
    spec: JsonSchemaSpec, directory: Path
) -> Callable[[JsonSchemaSpec, MetricInput], MetricResult]:
    schema = _read_schema(directory / spec.definition) if spec.files else deepcopy(spec.definition)
    draft = validators.validator_for(schema, default=Draft202012Validator)
    validator_class = validators.extend(draft, _TIMED_KEYWORDS)  # type: ignore[no-untyped-call]
    # At each $schema, jsonschema reverts to its default keyword validators.
    for subschema, _ in list(iter_subschemas(schema)):
        subschema.pop("$schema", None)
    # The default registry would fetch references.
    validator = validator_class(schema, registry=Registry(), format_checker=FormatChecker(_FORMATS))

    def score_json_schema(spec: JsonSchemaSpec, sample: MetricInput) -> MetricResult:
        value = parse_json_output(spec, sample.output)
        if isinstance(value, MetricResult):
            return value
        try:
            errors = list(islice(validator.iter_errors(value), 3))
        except (Unresolvable, ArithmeticError, ValueError) as error:
            raise MetricError("The schema could not be applied.", truncate_text(str(error), 200)) from None
        if not errors:
            return MetricResult(1.0, "Fits the schema." if schema else "Is JSON.")
        return MetricResult(
            0.0,
            " ".join(
                f"At {truncate_text(error_item.json_path)}: {truncate_text(error_item.message, 160)}."
                for error_item in errors
            ),
        )

    return score_json_schema


def _read_schema(path: Path) -> Any:
    try:
        schema = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        check_schema(schema)
    except OSError as error:
        raise InputError(f"Cannot read the schema {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot use the schema {path}: {error}") from None
    return schema


def _validate_pattern(validator: Any, pattern: str, value: Any, schema: Any) -> ValidationErrors:
    if isinstance(value, str) and not search_pattern(pattern, value):
        yield ValidationError(f"{quote_text(value)} does not match {quote_text(pattern)}")


def _validate_pattern_properties(
    validator: Any, patterns: dict[str, Any], value: Any, schema: Any
) -> ValidationErrors:
    for key in value if isinstance(value, dict) else ():
        for pattern, subschema in patterns.items():
            if search_pattern(pattern, key):
                yield from validator.descend(value[key], subschema, path=key, schema_path=pattern)


def _validate_additional_properties(
    validator: Any, allowed: Any, value: Any, schema: Any
) -> ValidationErrors:
    if isinstance(value, dict):
        patterns = schema.get("patternProperties", ())
        unmatched = {
            key: item
            for key, item in value.items()
            if not any(search_pattern(pattern, key) for pattern in patterns)
        }
        default_validator: Any = Draft202012Validator.VALIDATORS["additionalProperties"]
        yield from default_validator(
            validator, allowed, unmatched, {"properties": schema.get("properties", {})}
        )


# The default validators of these keywords run patterns without a timeout.
_TIMED_KEYWORDS = {
    "pattern": _validate_pattern,
    "patternProperties": _validate_pattern_properties,
    "additionalProperties": _validate_additional_properties,
}
