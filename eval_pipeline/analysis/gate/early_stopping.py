"""Decides whether the cases answered so far determine the gate, and otherwise which to run next.

Stateless: the decision is computed from the stored answers and the latest labels.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from eval_pipeline.analysis.gate.pairing import SharedCheck, build_paired_sql, build_transition_sql
from eval_pipeline.analysis.runs.counts import MAX_MISSING_FRACTION
from eval_pipeline.statistics.early_stopping import EarlyStopRule
from eval_pipeline.statistics.paired import Flips, PairedCounts, judge_change
from eval_pipeline.statistics.power import compute_detectable_drop
from eval_pipeline.store.database import DatabaseSession, quote_literal, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext


@dataclass
class EarlyStopDecision:
    """With neither `settled` nor `next_cases`, only the complete run can decide."""

    is_decided: bool = False
    # If `settled`: the checks whose verdict on the complete run would be Worse.
    worse: list[str] = field(default_factory=list)
    # For a pass: each check's detectable drop on the complete run, at the projected flip rate.
    detectable_drops: dict[str, float | None] = field(default_factory=dict)
    # A relation of case ids.
    next_cases: str | None = None


def decide_early_stop(
    store: Store,
    db: DatabaseSession,
    baseline: RunContext,
    candidate: RunContext,
    checks: Mapping[str, SharedCheck],
    *,
    near_edge: bool,
) -> EarlyStopDecision:
    cases = _build_ordered_cases_sql(store, db, baseline, candidate, list(checks.values()))
    deciding_asked, deciding_unasked, non_deciding_count, asked, failed, lost, prefix_length = db.fetch_row(
        f"""SELECT count(*) FILTER (deciding AND asked), count(*) FILTER (deciding AND NOT asked),
            count(*) FILTER (NOT deciding), count(*) FILTER (asked), count(*) FILTER (failed),
            count(*) FILTER (failed OR lost), min(sort_rank) FILTER (NOT deciding AND NOT asked) - 1
        FROM {cases}"""
    )
    prefix_length = non_deciding_count if prefix_length is None else prefix_length
    if failed > MAX_MISSING_FRACTION * asked:
        return EarlyStopDecision()
    if not deciding_unasked or deciding_asked or prefix_length:
        rules = [
            _build_stop_rules(db, cases, index, prefix_length, near_edge) for index in range(len(checks))
        ]
        # A label fix can add an unasked deciding case; the forecast must hold for either outcome.
        worse = [check for check, pair in zip(checks, rules, strict=True) if _is_unanimous(pair, "worse")]
        if worse:
            return EarlyStopDecision(is_decided=True, worse=worse)
        if all(_is_unanimous(pair, "not_worse") for pair in rules):
            drops = {
                check: _estimate_detectable_drop(db, cases, index, prefix_length)
                for index, check in enumerate(checks)
            }
            return EarlyStopDecision(is_decided=not lost, detectable_drops=drops)
    if deciding_unasked:
        return EarlyStopDecision(next_cases=f"(SELECT id FROM {cases} WHERE deciding)")
    interim_counts = [
        math.ceil(rule.next_interim_count * non_deciding_count / rule.remaining)
        for rule, _ in rules
        if rule.forecast is None
    ]
    last_rank = max(min(interim_counts), prefix_length + 1)
    return EarlyStopDecision(
        next_cases=f"(SELECT id FROM {cases} WHERE NOT deciding AND sort_rank <= {last_rank})"
    )


def _is_unanimous(rules: tuple[EarlyStopRule, EarlyStopRule], forecast: str) -> bool:
    return all(rule.forecast == forecast for rule in rules)


def _estimate_detectable_drop(
    db: DatabaseSession, cases: str, index: int, prefix_length: int
) -> float | None:
    pairs, flips, non_deciding_count, observed_count, breaks = db.fetch_row(
        f"""SELECT count(*), count(*) FILTER (deciding AND (fixed{index} OR broke{index})),
            count(*) FILTER (NOT deciding), count(*) FILTER (NOT deciding AND sort_rank <= {prefix_length}),
            count(*) FILTER (NOT deciding AND sort_rank <= {prefix_length} AND broke{index})
        FROM {cases} WHERE labelled{index}"""
    )
    # If no drop is detectable, report the maximum: even that could be missed.
    return (
        (
            compute_detectable_drop(
                pairs, (flips + breaks * non_deciding_count / max(observed_count, 1)) / pairs
            )
            or 1
        )
        if pairs
        else None
    )


def _build_ordered_cases_sql(
    store: Store, db: DatabaseSession, baseline: RunContext, candidate: RunContext, checks: list[SharedCheck]
) -> str:
    """Return the visible labelled cases. `deciding` means baseline not correct, or near the threshold."""

    def build_any_check_sql(condition: str) -> str:
        conditions = (condition.replace("#", str(index)) for index in range(len(checks)))
        return "(" + " OR ".join(f"({expression})" for expression in conditions) + ")"

    labelled = "a.k#.outcome != 'without_expected'"
    safe = """a.k#.outcome = 'scored' AND a.k#."right" AND NOT a.k#.near"""
    per_check = ", ".join(
        f"""{labelled.replace("#", str(index))} AS labelled{index}, a.k{index}."right" AS right{index},
            {
            ", ".join(
                f"{build_transition_sql(transition, index)} AS {transition}{index}"
                for transition in ("fixed", "broke", "near")
            )
        }"""
        for index in range(len(checks))
    )
    query = (
        f"""
        SELECT id, {build_any_check_sql(f"{labelled} AND NOT ({safe})")} AS deciding,
            NOT {build_any_check_sql("b.k#.outcome = 'not_run'")} AS asked,
            {build_any_check_sql("b.k#.outcome = 'failed'")} AS failed,
            {
            build_any_check_sql("a.k#.outcome = 'scored' AND b.k#.outcome IN ('unsure', 'without_expected')")
        } AS lost,
            row_number() OVER (PARTITION BY deciding ORDER BY md5(id || """
        f"""{quote_literal(candidate.run.id)})) AS sort_rank,
            {per_check}
        FROM {build_paired_sql(store, db, baseline, candidate, checks, {})} WHERE """
        f"""NOT b.held_out AND {build_any_check_sql(labelled)}"""
    )
    return scan_parquet(db.write_parquet(query))


def _build_stop_rules(
    db: DatabaseSession, cases: str, index: int, prefix_length: int, near_edge: bool
) -> tuple[EarlyStopRule, EarlyStopRule]:
    """Return one check's rules for the worst and the best outcome of the unasked deciding cases."""
    counts: tuple[Any, ...] = db.fetch_row(
        f"""SELECT count(*) FILTER (deciding AND fixed{index}), count(*) FILTER (deciding AND broke{index}),
            count(*) FILTER (deciding AND fixed{index} AND near{index}),
            count(*) FILTER (deciding AND broke{index} AND near{index}),
            count(*) FILTER (deciding AND NOT asked AND labelled{index} AND NOT right{index}),
            count(*) FILTER (deciding AND NOT asked AND labelled{index} AND right{index}),
            count(*) FILTER (NOT deciding AND labelled{index}), count(*)
        FROM {cases}"""
    )
    fixed, broke, near_fixed, near_broke, may_fix, may_break, remaining, total = counts
    clear = Flips(fixed - near_fixed, broke - near_broke)
    paired = PairedCounts(total, Flips(fixed, broke), Flips(near_fixed, near_broke), clear)
    if judge_change(paired, near_edge=near_edge).near_edge_left_out:
        fixed, broke = clear.fixed, clear.broke
    rules = (
        EarlyStopRule(fixed, broke + may_break, remaining),
        EarlyStopRule(fixed + may_fix, broke, remaining),
    )
    observed_filter = f"NOT deciding AND labelled{index} AND sort_rank <= {prefix_length}"
    for (did_break,) in db.stream_rows(
        f"SELECT broke{index} FROM {cases} WHERE {observed_filter} ORDER BY sort_rank"
    ):
        if None not in [rule.add_case(did_break) for rule in rules]:
            break
    return rules
