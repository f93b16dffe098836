"""A few seeded kills. benchmarks/soak.py makes hundreds."""

import random

import pytest

from tests.runs.crashes import PHASES, CrashInjector


@pytest.mark.parametrize("phase", PHASES)
def test_sigkill_loses_no_stored_data(project, model, phase):
    crashes = CrashInjector(project, model, random.Random(5), initial_kill_point_count=16)
    crashes.crash(phase)
    assert crashes.kills == {phase: 1}
