import json
import random
import subprocess
import sys
import time
from collections import Counter
from dataclasses import asdict

import pytest

from eval_pipeline.statistics.paired import (
    Flips,
    PairedCounts,
    Verdict,
    assess_non_inferiority,
    compute_p_worse,
    compute_verdict,
    judge_change,
)

MIRRORED_VERDICTS = {
    Verdict.BETTER: Verdict.WORSE,
    Verdict.LEANING_BETTER: Verdict.LEANING_WORSE,
    Verdict.CANT_TELL: Verdict.CANT_TELL,
    Verdict.LEANING_WORSE: Verdict.LEANING_BETTER,
    Verdict.WORSE: Verdict.BETTER,
}


def generate_clusters(rng, max_size):
    """Return clusters of (move, near) cases, where `move` is 1 for fixed, -1 for broke and 0 otherwise."""
    weights = [rng.random(), rng.random(), 3 * rng.random()]
    return [
        [(move, rng.random() < 0.3) for move in rng.choices((1, -1, 0), weights, k=rng.randint(1, max_size))]
        for _ in range(rng.randint(1, 60))
    ]


def count_pairs(clusters, clustered=True, sign=1):
    def count_flips(*nearness):
        moves = [[sign * move for move, near in cluster if near in nearness] for cluster in clusters]
        move_counts = Counter(move for cluster in moves for move in cluster)
        return Flips(move_counts[1], move_counts[-1], Counter(map(sum, moves)) if clustered else None)

    pairs = sum(map(len, clusters))
    return PairedCounts(
        pairs,
        count_flips(True, False),
        count_flips(True),
        count_flips(False),
        len(clusters) if clustered else None,
    )


@pytest.mark.parametrize("largest", [1, 6])
def test_swapping_the_runs_mirrors_the_result(largest):
    rng, verdicts = random.Random(largest), set()
    for _ in range(150):
        clusters = generate_clusters(rng, largest)
        forward, backward = (judge_change(count_pairs(clusters, largest > 1, sign)) for sign in (1, -1))
        assert backward.verdict == MIRRORED_VERDICTS[forward.verdict]
        assert backward.p_worse == pytest.approx(forward.p_better, abs=1e-12)
        assert backward.range == (-forward.range[1], -forward.range[0])
        for field in ("note", "near_edge_left_out", "flips_needed", "more_cases", "detectable_drop"):
            assert getattr(backward, field) == getattr(forward, field)
        verdicts.add(forward.verdict)
    assert verdicts == set(MIRRORED_VERDICTS)


def test_single_case_clusters_equal_the_plain_test():
    rng = random.Random(0)
    for _ in range(100):
        clusters = generate_clusters(rng, 1)
        assert judge_change(count_pairs(clusters)) == judge_change(count_pairs(clusters, clustered=False))


def test_results_are_plain_finite_values():
    rng = random.Random(0)
    samples = [count_pairs(generate_clusters(rng, size), size > 1) for size in (1, 6) for _ in range(50)]
    samples += [
        PairedCounts(pairs, Flips(fixed, broke))
        for pairs in range(7)
        for fixed in range(pairs + 1)
        for broke in range(pairs - fixed + 1)
    ]
    samples += [PairedCounts(0, Flips(nets={}), clusters=0), PairedCounts(9, Flips(9, 0, {9: 1}), clusters=1)]
    for counts in samples:
        change = judge_change(counts)
        fields = asdict(change)
        json.dumps(fields, allow_nan=False)
        values = [*fields.values(), *(change.range or ())]
        assert {type(value) for value in values} <= {int, float, bool, str, tuple, Verdict, type(None)}
        if counts.pairs:
            assert -1 <= change.range[0] <= change.change <= change.range[1] <= 1


def test_confidence_level_affects_only_leaning_verdicts():
    assert compute_verdict(Flips(1, 3)) == Verdict.CANT_TELL
    assert compute_verdict(Flips(1, 3), edge=0.70) == Verdict.LEANING_WORSE
    assert compute_verdict(Flips(1, 5), edge=0.95) == Verdict.CANT_TELL
    assert compute_verdict(Flips(1, 6), edge=0.95) == Verdict.WORSE


def test_p_value_at_threshold_gives_no_leaning_verdict():
    assert compute_verdict(Flips(1, 3), edge=1 - 0.1875 - 1e-12) == Verdict.CANT_TELL


def test_leaning_needs_three_flips_or_three_clusters_that_moved():
    assert compute_verdict(Flips(0, 2), edge=0.70) == Verdict.CANT_TELL
    assert compute_verdict(Flips(1, 21, {-10: 2, 0: 40}), edge=0.70) == Verdict.CANT_TELL
    assert compute_verdict(Flips(0, 21, {-10: 2, -1: 1}), edge=0.70) == Verdict.LEANING_WORSE


def test_the_near_edge_rule_can_be_switched_off():
    counts = PairedCounts(200, Flips(1, 6), near=Flips(0, 3), clear=Flips(1, 3))
    assert judge_change(counts).verdict == Verdict.CANT_TELL
    assert judge_change(counts, near_edge=False) == judge_change(PairedCounts(200, Flips(1, 6)))


def test_near_edge_flips_are_tested_by_cluster():
    one_cluster = Flips(0, 9, {-9: 1})
    change = judge_change(PairedCounts(400, one_cluster, one_cluster, Flips(nets={}), clusters=40))
    assert (change.near_edge_left_out, change.p_worse) == (9, 0.5)


def test_required_flips_and_cases_use_only_counted_flips():
    change = judge_change(PairedCounts(50, Flips(4, 7), near=Flips(4, 4), clear=Flips(0, 3)))
    assert (change.verdict, change.flips_needed, change.more_cases) == (Verdict.LEANING_WORSE, 4, 6)


def test_interval_contradicting_verdict_adds_note():
    flips, near = Flips(400, 4, {100: 4, -1: 4}), Flips(400, 0, {100: 4})
    change = judge_change(PairedCounts(10_000, flips, near, Flips(0, 4, {-1: 4}), clusters=100))
    assert change.range[0] > 0
    assert (change.verdict, change.note) == (Verdict.WORSE, "near_edge_left_out")


@pytest.mark.parametrize(("pairs", "broke", "expected"), [(0, 0, False), (50, 3, True), (50, 4, False)])
def test_reaches_zero_reports_whether_interval_includes_zero(pairs, broke, expected):
    assert judge_change(PairedCounts(pairs, Flips(0, broke))).reaches_zero is expected


@pytest.mark.parametrize(
    ("pairs", "clusters", "rough"), [(60, 29, True), (60, 30, False), (20, 20, False), (20, None, False)]
)
def test_interval_is_approximate_with_few_multi_pair_clusters(pairs, clusters, rough):
    assert judge_change(PairedCounts(pairs, Flips(), clusters=clusters)).rough is rough


def test_flips_cancelling_within_clusters_never_narrow_interval():
    clustered = judge_change(PairedCounts(100, Flips(5, 5, {0: 50}), clusters=50))
    assert clustered.range == judge_change(PairedCounts(100, Flips(5, 5))).range


@pytest.mark.parametrize("span", [(-0.02 + 1e-12, 0.1), (-0.1, -0.02 - 1e-12)])
def test_interval_ending_on_margin_is_undecided(span):
    assert assess_non_inferiority(span, 0.02) == "undecided"


def test_largest_inputs_take_under_one_cpu_second():
    rng = random.Random(0)
    samples = [PairedCounts(10**6, Flips(499_300, 500_700)), PairedCounts(10**6, Flips(1, 5))]
    for sizes in (range(1, 1400), [900_000] + [1, 2, 3] * 5000, range(9950, 10_040)):
        nets = [rng.choice((size, -size)) for size in sizes]
        fixed = sum(net for net in nets if net > 0)
        samples.append(PairedCounts(10**6, Flips(fixed, fixed - sum(nets), Counter(nets)), clusters=20_000))
    compute_p_worse(Flips(0, 1))  # Keeps the import of SciPy out of the timing.
    for counts in samples:
        start = time.thread_time()
        judge_change(counts)
        assert time.thread_time() - start < 1


def test_importing_loads_neither_numpy_nor_scipy():
    script = (
        "import sys; from eval_pipeline.statistics import holdout, paired, rates;"
        "assert not {'numpy', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
