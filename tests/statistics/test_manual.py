"""The numbers in docs/statistics.md match the code's results."""

import doctest
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from eval_pipeline.statistics.paired import Flips, PairedCounts, judge_change
from eval_pipeline.statistics.power import compute_detectable_drop, compute_flips_needed, compute_pairs_needed

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "statistics.md"


def assert_row(*cells):
    assert f"| {' | '.join(map(str, cells))} |" in MANUAL_PATH.read_text().splitlines()


def format_outcome(change):
    low, high = change.range
    verdict = change.verdict.replace("_", " ").replace("cant", "can't").capitalize()
    return f"{100 * low:+.1f} to {100 * high:+.1f}", f"{min(change.p_worse, change.p_better):.3f}", verdict


def test_documented_example_passes_doctest():
    results = doctest.testfile(str(MANUAL_PATH), module_relative=False)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("pairs", [50, 200, 1000])
def test_documented_false_positive_rates_match_code(pairs):
    fixed = np.arange(pairs + 1)
    needed = np.array([compute_flips_needed(count) for count in range(pairs + 1)])
    probability = binom.pmf(fixed, pairs, 0.03) @ binom.sf(needed - 1, pairs - fixed, 0.03 / 0.97)
    assert_row(f"{pairs:,}", f"{probability:.1%}")


@pytest.mark.parametrize("flips", [(12, 2), (0, 0), (3, 8), (1, 6)])
def test_documented_intervals_match_code(flips):
    assert_row(*flips, *format_outcome(judge_change(PairedCounts(200, Flips(*flips)))))


@pytest.mark.parametrize(("name", "nets"), [("Six clusters", {-1: 6, 1: 1}), ("One cluster", {-6: 1, 1: 1})])
def test_documented_cluster_results_match_code(name, nets):
    change = judge_change(PairedCounts(180, Flips(1, 6, nets), clusters=30))
    assert_row(name, f"{change.design_effect:.1f}", *format_outcome(change))


@pytest.mark.parametrize("pairs", [50, 200, 1000, 10_000])
def test_documented_detectable_drops_match_code(pairs):
    assert_row(
        f"{pairs:,}", *(f"{100 * compute_detectable_drop(pairs, rate):.1f}" for rate in (0.02, 0.06, 0.2))
    )


@pytest.mark.parametrize("points", [1, 2, 5, 10])
def test_documented_sample_sizes_match_code(points):
    assert_row(points, *(f"{compute_pairs_needed(points / 100, rate):,}" for rate in (0.02, 0.06, 0.2)))
