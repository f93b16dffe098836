import subprocess
import sys
from typing import get_args

import pytest

from eval_pipeline.plans.target_specs import BaseTarget, HttpTarget, TargetSpec
from eval_pipeline.targets.registry import get_target_factory, register_target


@pytest.mark.parametrize("spec_class", get_args(get_args(TargetSpec)[0]))
def test_every_spec_class_has_a_factory(spec_class):
    assert get_target_factory(spec_class)


def test_an_unregistered_spec_class_raises():
    with pytest.raises(LookupError, match="BaseTarget"):
        get_target_factory(BaseTarget)


def test_a_duplicate_registration_raises():
    factory = get_target_factory(HttpTarget)
    with pytest.raises(ValueError, match="already registered for HttpTarget"):
        register_target(HttpTarget)(factory)


def test_discovery_imports_no_slow_library():
    code = """
import sys
from eval_pipeline.plans.target_specs import HttpTarget
from eval_pipeline.targets.registry import get_target_factory
get_target_factory(HttpTarget)
assert not {"aiohttp", "onnxruntime", "numpy", "jinja2"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
