"""Every row of paired_tables.json. Each test pops the fields that it checks, so none is missed."""

import json
import math
from collections import Counter
from fractions import Fraction
from pathlib import Path
from statistics import NormalDist

import pytest

from eval_pipeline.statistics.paired import Flips, PairedCounts, assess_non_inferiority, judge_change
from eval_pipeline.statistics.tango import compute_tango_interval

TABLES = json.loads(Path(__file__).with_name("paired_tables.json").read_text())


def build_approx(expected, tolerance=1e-9):
    return None if expected is None else pytest.approx(expected, abs=tolerance, rel=0)


def check_common_fields(change, row):
    for field in ("change", "p_worse", "p_better"):
        assert getattr(change, field) == build_approx(row.pop(field)), field
    for field in ("fixed", "broke", "verdict", "note"):
        assert getattr(change, field) == row.pop(field), field
    assert change.pairs == row.pop("n")


def check_adjusted_fields(change, row):
    check_common_fields(change, row)
    assert change.range == build_approx(row.pop("range"), 1e-6)
    assert change.design_effect == build_approx(row.pop("design_effect"))
    assert change.near_edge_left_out == row.pop("left_out")
    assert not row


def compute_split_probability(change):
    flips = change.fixed + change.broke
    return float(Fraction(math.comb(flips, change.fixed), 2**flips))


def compute_exact_two_sided_p(change):
    """Return the exact p-value, which counts all of the observed split's probability; mid-p counts half."""
    return min(1, 2 * min(change.p_worse, change.p_better) + compute_split_probability(change))


def check_contingencytables(change, expected):
    assert change.range == build_approx(expected["range95"], 1e-6)
    if change.fixed == change.broke:
        # The package has its own convention for ties.
        two_sided = 1 - compute_split_probability(change) / 2
    else:
        two_sided = 2 * min(change.p_worse, change.p_better)
    assert two_sided == build_approx(expected["midp_two_sided"])


def check_published(change, published):
    z = NormalDist().inv_cdf((1 + published.pop("level")) / 2)
    interval, decimals = (
        compute_tango_interval(change.pairs, change.fixed, change.broke, z),
        published.pop("decimals"),
    )
    assert [round(bound, decimals) for bound in interval] == published.pop("tango")
    if "midp_two_sided" in published:
        assert round(2 * change.p_worse, 6) == published.pop("midp_two_sided")
        assert round(compute_exact_two_sided_p(change), 6) == published.pop("exact_two_sided")
    assert list(published) == ["source"]


@pytest.mark.parametrize("row", TABLES["tables"], ids=lambda row: row["name"])
def test_independent_pairs_match_reference_tables(row):
    row = dict(row)
    pairs = row.pop("both_right") + row.pop("both_wrong") + row["fixed"] + row["broke"]
    change = judge_change(PairedCounts(pairs, Flips(row["fixed"], row["broke"])))

    check_common_fields(change, row)
    assert change.range == build_approx(row.pop("range95"), 1e-6)
    assert change.flips_needed == row.pop("flips_needed")
    assert change.more_cases == row.pop("more_cases")
    assert assess_non_inferiority(change.range, 0.02) == row.pop("non_inferior_2pt")
    assert compute_exact_two_sided_p(change) == build_approx(row.pop("exact_two_sided"))
    if "contingencytables" in row:
        check_contingencytables(change, row.pop("contingencytables"))
    if "published" in row:
        check_published(change, dict(row.pop("published")))
    assert list(row) == ["name"]


@pytest.mark.parametrize("row", TABLES["clustered"])
def test_clustered_pairs_match_reference_tables(row):
    row = dict(row)
    nets = row.pop("nets")
    flips = Flips(row["fixed"], row["broke"], Counter(nets))
    change = judge_change(PairedCounts(len(nets) * row.pop("cluster_size"), flips, clusters=len(nets)))

    check_adjusted_fields(change, row)
    assert (change.flips_needed, change.more_cases, change.rough) == (None, None, False)


@pytest.mark.parametrize("row", TABLES["near_edge"])
def test_near_threshold_flips_match_reference_tables(row):
    row = dict(row)
    near = Flips(row.pop("near_fixed"), row.pop("near_broke"))
    clear = Flips(row.pop("clear_fixed"), row.pop("clear_broke"))
    flips = Flips(near.fixed + clear.fixed, near.broke + clear.broke)

    check_adjusted_fields(judge_change(PairedCounts(row["n"], flips, near, clear)), row)
