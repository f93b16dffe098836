"""Sample size estimation."""

import numpy as np
import pytest

import eval_pipeline
from eval_pipeline.statistics.power import compute_flips_needed
from tests.project import build_tickets


def simulate_power(pairs, drop, flip_rate):
    """Return the fraction of simulated comparisons with a Worse verdict."""
    fix_rate = max(0, flip_rate - drop) / 2
    counts = np.random.default_rng(0).multinomial(pairs, [fix_rate, fix_rate + drop, 0], 5000)
    return np.mean([broke >= compute_flips_needed(int(fixed)) for fixed, broke, _ in counts])


def test_sample_size_from_observed_flip_rate_has_80_percent_power(project, model):
    cases = project.write("tickets.csv", build_tickets(200))
    baseline, candidate, repeat_run = (
        project.json("run", project.plan(model, name), cases)["run"] for name in ("good", "bad", "bad")
    )
    compared = project.json("compare", baseline, repeat_run)["checks"]["team"]
    size = project.json("size", "tickets", "--change", 0.03)
    [team] = size["checks"]
    assert (size["a"], size["b"], team["pairs"]) == (baseline, repeat_run, compared["pairs"])
    assert team["flip_rate"] == compared["broke"] / compared["pairs"]
    assert team["detectable_change"] == compared["detectable_drop"]
    visible_count = team["cases_needed"] * team["pairs"] // 200
    assert simulate_power(visible_count, 0.03, team["flip_rate"]) == pytest.approx(0.8, abs=0.02)
    assert project.json("size", "tickets", "--between", candidate, repeat_run)["checks"][0]["flip_rate"] == 0


def test_without_runs_the_flip_rate_is_assumed(project):
    project.cli("set", "import", "tickets", project.write("tickets.csv", build_tickets(40)))
    assert "these are assumed" in project.cli("size", "tickets", "--change", 0.05).err
    for flip_rate in (0, 0.06, 1):
        [estimate] = eval_pipeline.set_size("tickets", change=0.05, flip_rate=flip_rate).checks
        assert simulate_power(estimate.cases_needed, 0.05, flip_rate) == pytest.approx(0.8, abs=0.02)
    for change in ("5", "0", "nan"):
        assert "0.02 is 2 points" in project.cli("size", "tickets", "--change", change, code=2).err
