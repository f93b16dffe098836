"""The pure rules that select a gate's runs."""

from dataclasses import dataclass, replace

import pytest

from eval_pipeline.operations.gate.run_selection import (
    BaselineFacts,
    BlockedBaselineFacts,
    CandidateFacts,
    Create,
    DriftFacts,
    PartialCandidateFacts,
    RepeatFacts,
    Resume,
    Reuse,
    Unavailable,
    select_baseline,
    select_blocked_baseline,
    select_candidate,
    select_drift_baseline,
    select_partial_candidate,
    select_repeat_pair,
)


@dataclass(frozen=True)
class StubRun:
    id: str
    created: int


OLD, MIDDLE, NEW = StubRun("old", 1), StubRun("middle", 2), StubRun("new", 3)
CREATE, CREATE_FRESH = Create(fresh=False), Create(fresh=True)
BLOCKED = BlockedBaselineFacts("support@1", "tickets", "X changed")
UNAVAILABLE_PREFIX = "support@1 has no completed run on tickets, and cannot be run now: X changed. "


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (BaselineFacts(), CREATE),
        (BaselineFacts(run=OLD), Reuse(OLD)),
        (BaselineFacts(fresh=True, run=OLD), CREATE_FRESH),
        (
            BaselineFacts(run=OLD, stale_reason="expired"),
            Create(True, "Running the baseline again: expired."),
        ),
        (BaselineFacts(run=OLD, is_partial=True), Resume(OLD)),
        (BaselineFacts(run=OLD, is_partial=True, stale_reason="expired"), CREATE),
        (BaselineFacts(fresh=True, run=OLD, is_partial=True), CREATE_FRESH),
    ],
)
def test_select_baseline(facts, expected):
    assert select_baseline(facts) == expected


def test_blocked_baseline_reuses_stored_run():
    expected = Reuse(OLD, "It is not run again, because X changed.")
    assert select_blocked_baseline(replace(BLOCKED, run=OLD)) == expected


@pytest.mark.parametrize(
    ("facts", "expected_remedy"),
    [
        (BLOCKED, "Run it from where its own files and target are."),
        (
            replace(BLOCKED, drift_check_set="smoke"),
            "Restore that, or pass a drift check: `evalpipe gate support@1 --set smoke`.",
        ),
        (
            replace(BLOCKED, lacks_snapshot=True, drift_check_set="smoke"),
            "Check out its code, and run `evalpipe run support@1 tickets`.",
        ),
    ],
)
def test_blocked_baseline_without_run_is_unavailable(facts, expected_remedy):
    assert select_blocked_baseline(facts) == Unavailable(UNAVAILABLE_PREFIX + expected_remedy)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (CandidateFacts(), CREATE),
        (CandidateFacts(run=OLD), Reuse(OLD)),
        (CandidateFacts(fresh=True, run=OLD), CREATE_FRESH),
        (CandidateFacts(run=OLD, has_newer_early_decision=True), CREATE),
        (CandidateFacts(run=OLD, model_change="v2"), Create(True, "Running the candidate again: v2.")),
    ],
)
def test_select_candidate(facts, expected):
    assert select_candidate(facts) == expected


@pytest.mark.parametrize(
    ("facts", "default", "expected"),
    [
        (PartialCandidateFacts(), CREATE, CREATE),
        (PartialCandidateFacts(OLD), CREATE, Resume(OLD)),
        (PartialCandidateFacts(OLD, is_decisive=True), CREATE, Reuse(OLD)),
        (PartialCandidateFacts(OLD, is_decisive=True), CREATE_FRESH, CREATE_FRESH),
    ],
)
def test_select_partial_candidate(facts, default, expected):
    assert select_partial_candidate(facts, default) == expected


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (DriftFacts(), CREATE_FRESH),
        (DriftFacts((NEW, MIDDLE), (NEW, MIDDLE), (NEW, MIDDLE, OLD)), Reuse(NEW)),
        (DriftFacts((), (NEW, MIDDLE), (NEW, MIDDLE, OLD)), Reuse(MIDDLE)),
        (DriftFacts((), (), (NEW, MIDDLE, OLD)), Reuse(OLD)),
    ],
)
def test_select_drift_baseline(facts, expected):
    assert select_drift_baseline(facts) == expected


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (RepeatFacts(), (CREATE_FRESH, CREATE_FRESH)),
        (RepeatFacts((NEW, MIDDLE, OLD), NEW), (Reuse(MIDDLE), Reuse(NEW))),
        (RepeatFacts((NEW,), NEW), (Reuse(NEW), CREATE_FRESH)),
        (RepeatFacts((NEW, OLD)), (Reuse(NEW), CREATE_FRESH)),
        (RepeatFacts((), NEW, fallback_run=OLD), (Reuse(OLD), CREATE_FRESH)),
    ],
)
def test_select_repeat_pair(facts, expected):
    assert select_repeat_pair(facts) == expected
