from typing import get_args

import pytest

from eval_pipeline.metrics.judge_prompts import get_rubric
from eval_pipeline.metrics.registry import get_scorer_registration, register_scorer
from eval_pipeline.plans.metric_specs import MetricSpec
from eval_pipeline.plans.metric_specs.base import BaseMetricSpec
from eval_pipeline.plans.metric_specs.computed import ExactMatchSpec
from eval_pipeline.plans.metric_specs.judged import JudgeSpec, RubricSpec

SPEC_CLASSES = get_args(get_args(MetricSpec)[0])


def list_subclasses(base):
    return [item for child in base.__subclasses__() for item in (child, *list_subclasses(child))]


@pytest.mark.parametrize("spec_class", SPEC_CLASSES)
def test_every_spec_class_has_a_scorer(spec_class):
    assert get_scorer_registration(spec_class)


def test_every_concrete_spec_class_is_in_the_union():
    assert {item for item in list_subclasses(BaseMetricSpec) if "type" in item.model_fields} == set(
        SPEC_CLASSES
    )


@pytest.mark.parametrize("spec_class", [item for item in get_args(JudgeSpec) if item is not RubricSpec])
def test_every_built_in_judge_metric_has_a_rubric(spec_class):
    for metric_type in get_args(spec_class.model_fields["type"].annotation):
        assert get_rubric(spec_class.model_construct(type=metric_type))


def test_an_unregistered_spec_class_raises():
    with pytest.raises(LookupError, match="BaseMetric"):
        get_scorer_registration(BaseMetricSpec)


def test_a_duplicate_registration_raises():
    score_function = get_scorer_registration(ExactMatchSpec).score_function
    with pytest.raises(ValueError, match="already registered for ExactMatch"):
        register_scorer(ExactMatchSpec)(score_function)
