"""Bottlenecks are found when they are there, and not when they are not."""

import random

import pytest
from scipy.stats import hypergeom

import eval_pipeline
from eval_pipeline.statistics.slices import compute_fisher_p
from tests.diagnostics.support import run_recorded
from tests.project import build_tickets, get_team, get_wrong_team


def build_varied_cases(count, rng):
    cases = build_tickets(count)
    for case in cases:
        case["text"] += " and" * rng.randrange(20)
        case["group"] = rng.choice(["email"] * 6 + ["chat", "phone"])
        case["tags"] = rng.sample("abcdefgh", rng.randrange(3))
        case["persona"] = f"p{rng.randrange(20)}"
        case["amount"] = str(rng.randrange(1000))
    return cases


def build_answers(probabilities, rng):
    return [
        {"team": get_wrong_team(index) if rng.random() < p else get_team(index)}
        for index, p in enumerate(probabilities)
    ]


def list_flagged_slices(result):
    return [(entry["dimension"], entry["value"]) for entry in result["slices"] if entry["stands_out"]]


def test_injected_weak_slice_ranks_first_in_run_and_regression(project):
    rng = random.Random(5)
    cases = build_varied_cases(2000, rng)
    before = build_answers([0.1] * 2000, rng)
    worse = build_answers([0.4] * 2000, rng)
    after = [worse[index] if case["persona"] == "p7" else before[index] for index, case in enumerate(cases)]
    baseline, candidate = (
        run_recorded(project, cases, before)["run"],
        run_recorded(project, cases, after)["run"],
    )

    assert list_flagged_slices(project.json("diagnose", baseline, "--no-themes")["bottlenecks"]) == []
    entry = project.json("diagnose", candidate, "--against", baseline, "--no-themes")
    assert (
        list_flagged_slices(entry["bottlenecks"])
        == list_flagged_slices(entry["regression"])
        == [("persona", "p7")]
    )
    assert entry["bottlenecks"]["slices"][0]["value"] == "p7"
    assert entry["findings"][0]["headline"] == "Routing team is weak where the persona is “p7”."

    visible_cases = [int(reference[2:]) for reference in project.list_visible_references()]
    tagged = [index for index in visible_cases if "c" in cases[index]["tags"]]
    row = eval_pipeline.slices(candidate, "tag").set_index("value").loc["c"]
    assert (row.cases, row.misses) == (
        len(tagged),
        sum(after[index]["team"] != get_team(index) for index in tagged),
    )
    quarters = eval_pipeline.slices(candidate, "amount")
    assert (len(quarters), quarters.cases.sum()) == (4, len(visible_cases))
    assert "Did you mean 'persona'?" in project.cli("diagnose", candidate, "--by", "person", code=2).err


def test_errors_correlated_within_clusters_do_not_flag_a_slice(project):
    def cases(clustered):
        rows = [case | {"group": f"g{index // 40}"} for index, case in enumerate(build_tickets(400))]
        return [row | {"cluster": f"c{index // 20}"} for index, row in enumerate(rows)] if clustered else rows

    outputs = [
        {"team": get_wrong_team(index) if index // 20 in (0, 1, 7, 12, 17) else get_team(index)}
        for index in range(400)
    ]
    for clustered in (False, True):
        run_recorded(project, cases(clustered), outputs)
        entry = project.json("diagnose", "latest", "--by", "group", "--no-themes")["bottlenecks"]
        assert bool(list_flagged_slices(entry)) != clustered


def test_fisher_p_value_matches_scipy():
    rng = random.Random(0)
    for _ in range(200):
        total = rng.choice([30, 2000, 1_000_000])
        size, hits = rng.randrange(1, total), rng.randrange(1, total)
        inside = min(size, hits, size * hits // total + rng.randrange(1, 30))
        expected = hypergeom.sf(inside - 1, total, hits, size)
        assert compute_fisher_p(inside, size, hits, total) == pytest.approx(expected, rel=1e-6)
