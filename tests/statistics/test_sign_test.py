import math
import random
from collections import Counter
from fractions import Fraction
from itertools import product

import pytest

from eval_pipeline.statistics.sign_test import compute_cluster_mid_p, compute_mid_p


def compute_brute_force_p(nets):
    totals = [sum(signed) for signed in product(*((net, -net) for net in nets))]
    return (sum(total < sum(nets) for total in totals) + totals.count(sum(nets)) / 2) / len(totals)


def compute_exact_p(nets):
    counts_by_total = {0: 1}
    for net in sorted(nets, key=abs):
        next_counts = Counter()
        for total, count in counts_by_total.items():
            next_counts[total + net] += count
            next_counts[total - net] += count
        counts_by_total = next_counts
    observed = sum(nets)
    lower = sum(count for total, count in counts_by_total.items() if total < observed)
    return float(Fraction(2 * lower + counts_by_total[observed], 2 ** (len(nets) + 1)))


def assign_random_signs(rng, sizes):
    return [rng.choice((size, -size)) for size in sizes]


@pytest.mark.parametrize("largest", [1, 2, 6, 50_000])
def test_few_clusters_match_brute_force(largest):
    rng = random.Random(largest)
    for _ in range(40):
        nets = [rng.randint(-largest, largest) for _ in range(rng.randint(0, 10))]
        assert compute_cluster_mid_p(Counter(nets)) == pytest.approx(
            compute_brute_force_p(nets), abs=1e-12
        ), nets


@pytest.mark.parametrize("giants", [[], [-100_001], [40_000, -40_003]])
def test_cluster_p_value_is_exact_with_dominant_clusters(giants):
    nets = assign_random_signs(random.Random(len(giants)), [1] * 950 + [2] * 50 + [3] * 10) + giants
    assert compute_cluster_mid_p(Counter(nets)) == pytest.approx(compute_exact_p(nets), abs=1e-9)


def test_inversion_agrees_with_convolution(monkeypatch):
    rng = random.Random(3)
    samples = [
        Counter(rng.randint(-max_size, rng.randint(1, max_size)) for _ in range(clusters))
        for max_size, clusters in product((2, 9, 300), (2, 5, 40, 400))
        for _ in range(5)
    ]
    convolved = [compute_cluster_mid_p(nets) for nets in samples]
    monkeypatch.setattr("eval_pipeline.statistics.sign_test._MAX_CONVOLVED_CLUSTERS", 0)
    assert [compute_cluster_mid_p(nets) for nets in samples] == pytest.approx(convolved, abs=1e-9)


def test_very_many_clusters_approach_the_normal_curve():
    nets = {1: 100_000, -1: 100_400, 2: 30_000, -2: 30_100, 5: 1000, -5: 1020}
    z = sum(net * count for net, count in nets.items()) / math.sqrt(
        sum(net * net * frequency for net, frequency in nets.items())
    )
    assert compute_cluster_mid_p(nets) == pytest.approx(math.erfc(-z / math.sqrt(2)) / 2, abs=1e-5)


def test_equal_nets_count_as_single_flips():
    assert (
        compute_cluster_mid_p({-500: 6, 500: 1, 0: 9, 3: 0})
        == compute_mid_p(1, 6)
        == pytest.approx(0.03515625)
    )


def test_extreme_imbalance_keeps_p_value_in_unit_interval():
    assert 0 <= compute_cluster_mid_p({-1: 5000, -2: 5000}) < 1e-12
    assert compute_cluster_mid_p({1: 5000, 2: 5000}) == 1
