"""Pairs two runs by case, and counts each check's transitions."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from eval_pipeline.analysis.cache import get_or_compute
from eval_pipeline.analysis.runs.clusters import CLUSTER_ID_SQL
from eval_pipeline.analysis.runs.scoring import (
    OUTCOMES,
    CheckDefinition,
    QuestionDefinition,
    build_scored_sql,
    get_checks,
)
from eval_pipeline.analysis.shards import count_by_shard
from eval_pipeline.names import compute_digest
from eval_pipeline.plans.versions import MetricDefinition, Version
from eval_pipeline.statistics.paired import Flips, PairedCounts
from eval_pipeline.store.database import DatabaseSession, quote_list
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import ALL_IDS, IdRange, IdSelection
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import build_cases_sql, build_labelled_sql


class SharedCheck(NamedTuple):
    """Each run's definition of a check that both versions have."""

    baseline: CheckDefinition
    candidate: CheckDefinition
    redefined: bool


def _scope_metric_to_snapshot(metric: MetricDefinition) -> MetricDefinition:
    """Key `metric` by its snapshot, since functions with the same key can read different data."""
    snapshot = metric.version.snapshot
    if snapshot and metric.functions:
        return dataclasses.replace(metric, key=compute_digest(metric.key, snapshot.id))
    return metric


def find_shared_checks(baseline: Version, candidate: Version) -> dict[str, SharedCheck]:
    baseline_checks = {check.lower(): definition for check, definition in get_checks(baseline).items()}
    shared = {}
    for check, new in get_checks(candidate).items():
        old = baseline_checks.get(check.lower())
        if old is not None and isinstance(new, MetricDefinition):
            # Both runs are scored with one definition, so a candidate cannot gain by changing it.
            has_same_scores = isinstance(old, MetricDefinition) and old.has_same_scores(new)
            is_same = isinstance(old, MetricDefinition) and old.is_equivalent(new)
            shared[check] = SharedCheck(
                new if has_same_scores else _scope_metric_to_snapshot(new), new, not is_same
            )
        elif isinstance(old, QuestionDefinition) and isinstance(new, QuestionDefinition):
            shared[check] = SharedCheck(old, dataclasses.replace(new, baseline=old.question), False)
    return shared


def build_shared_cases_sql(store: Store, baseline: RunContext, candidate: RunContext) -> str:
    """Return SQL for the cases with the same text in both runs, with the candidate's labels."""
    cases = build_labelled_sql(store, candidate.revision, candidate.labels)
    if baseline.revision.inputs == candidate.revision.inputs:
        return cases
    return (
        f"(SELECT * FROM {cases} SEMI JOIN {build_cases_sql(store, baseline.revision)} USING (id, content))"
    )


def build_paired_sql(
    store: Store,
    db: DatabaseSession,
    baseline: RunContext,
    candidate: RunContext,
    checks: list[SharedCheck],
    extra_columns: Mapping[str, str],
    *,
    details: Collection[str] = (),
    selection: IdSelection = ALL_IDS,
    columns: str = "*",
) -> str:
    """Return a FROM clause with each run's scored `columns`, aliased `a` and `b`."""
    cases = build_shared_cases_sql(store, baseline, candidate)
    baseline_sql, candidate_sql = (
        build_scored_sql(
            store,
            db,
            run_context,
            definitions,
            cases=cases,
            selection=selection,
            carry=extra_columns,
            details=details,
        )
        for run_context, definitions in (
            (baseline, [check.baseline for check in checks]),
            (candidate, [check.candidate for check in checks]),
        )
    )
    return (
        f"(SELECT {columns} FROM {baseline_sql}) a JOIN (SELECT {columns} "
        f"FROM {candidate_sql}) b USING (id, repeat)"
    )


# Transition conditions for one check. `#a` and `#b` are placeholders for each run's result.
_IS_PAIRED_SQL = "#a.outcome = 'scored' AND #b.outcome = 'scored'"
_IS_LABELLED_SQL = "#a.outcome != 'without_expected' AND #b.outcome != 'without_expected'"
TRANSITION_CONDITIONS = {
    "pairs": _IS_PAIRED_SQL,
    "right_a": f'{_IS_PAIRED_SQL} AND #a."right"',
    "fixed": f'{_IS_PAIRED_SQL} AND #b."right" AND NOT #a."right"',
    "broke": f'{_IS_PAIRED_SQL} AND #a."right" AND NOT #b."right"',
    "near": f"{_IS_PAIRED_SQL} AND #a.near AND #b.near",
    "changed": f'{_IS_PAIRED_SQL} AND (#a.answer IS DISTINCT FROM #b.answer OR #a."right" != #b."right")',
    "labelled": _IS_LABELLED_SQL,
    "usable_a": "#a.outcome = 'scored'",
    # A label that only the candidate can parse is not a gained answer, and must not offset a lost one.
    "usable_b": "#b.outcome = 'scored' AND (#a.outcome != 'without_expected' OR #b.label IS NULL)",
    "missing_a": f"{_IS_LABELLED_SQL} AND #a.outcome IN ('failed', 'not_run')",
    "missing_b": f"{_IS_LABELLED_SQL} AND #b.outcome IN ('failed', 'not_run')",
}
# A case's transitions for a check are a bit mask, to limit memory at a million rows.
_TRANSITION_BITS = {name: 1 << index for index, name in enumerate(TRANSITION_CONDITIONS)}
_TRANSITION_MASKS = _TRANSITION_BITS | {
    f"near_{name}": _TRANSITION_BITS["near"] | _TRANSITION_BITS[name] for name in ("fixed", "broke")
}


def build_transition_sql(transition: str, index: int) -> str:
    return (
        "("
        + TRANSITION_CONDITIONS[transition].replace("#a", f"a.k{index}").replace("#b", f"b.k{index}")
        + ")"
    )


@dataclass
class _FlipCounter:
    fixed: int = 0
    broke: int = 0
    nets: Counter[int] = field(default_factory=Counter)

    def add_clusters(self, fixed: int, broke: int, clusters: int) -> None:
        self.fixed += fixed * clusters
        self.broke += broke * clusters
        if fixed != broke:
            self.nets[fixed - broke] += clusters

    def to_flips(self, clustered: bool) -> Flips:
        return Flips(self.fixed, self.broke, dict(self.nets) if clustered else None)


@dataclass
class TransitionCounts:
    """One check's counts, for either the visible or the held-out cases."""

    clustered: bool
    totals: Counter[str] = field(default_factory=Counter)
    clusters: int = 0
    _all: _FlipCounter = field(default_factory=_FlipCounter)
    _near_threshold: _FlipCounter = field(default_factory=_FlipCounter)
    _outside_threshold: _FlipCounter = field(default_factory=_FlipCounter)
    _usable: _FlipCounter = field(default_factory=_FlipCounter)

    def add_clusters(self, counts: Mapping[str, int], clusters: int) -> None:
        """Add `clusters` clusters, each of which has `counts`."""
        self.totals.update({name: count * clusters for name, count in counts.items()})
        self.clusters += clusters * (counts["pairs"] > 0)
        self._all.add_clusters(counts["fixed"], counts["broke"], clusters)
        self._near_threshold.add_clusters(counts["near_fixed"], counts["near_broke"], clusters)
        self._outside_threshold.add_clusters(
            counts["fixed"] - counts["near_fixed"], counts["broke"] - counts["near_broke"], clusters
        )
        self._usable.add_clusters(
            counts["usable_b"] - counts["pairs"], counts["usable_a"] - counts["pairs"], clusters
        )

    @property
    def paired_counts(self) -> PairedCounts:
        all_flips, near, clear = (
            counter.to_flips(self.clustered)
            for counter in (self._all, self._near_threshold, self._outside_threshold)
        )
        return PairedCounts(
            self.totals["pairs"], all_flips, near, clear, self.clusters if self.clustered else None
        )

    @property
    def usable_flips(self) -> Flips:
        """Cases answered only by the candidate count as fixed; only by the baseline, as broke."""
        return self._usable.to_flips(self.clustered)


def count_transitions(
    store: Store, baseline: RunContext, candidate: RunContext
) -> dict[str, tuple[TransitionCounts, TransitionCounts]]:
    """Return the visible and the held-out transition counts of each shared check."""
    checks = find_shared_checks(baseline.version, candidate.version)
    clustered = (
        min(baseline.run.repeats, candidate.run.repeats) > 1
        or candidate.revision.layout.cluster
        or candidate.labels.layout.cluster
    )
    results = [(TransitionCounts(clustered), TransitionCounts(clustered)) for _ in checks]

    def fetch_counts() -> list[list[int]]:
        with store.open_database() as db:
            query = partial(
                _build_transition_counts_sql, store, db, baseline, candidate, list(checks.values()), clustered
            )
            return [
                list(row)
                for row in db.fetch_rows(
                    f"FROM {count_by_shard(store, db, [candidate, baseline], 'moves', query)}"
                )
            ]

    rows = (
        get_or_compute(store, [candidate, baseline], "moves", list[list[int]], fetch_counts) if checks else []
    )
    for check_index, held_out, *counts, clusters in rows:
        results[check_index][held_out].add_clusters(
            dict(zip(_TRANSITION_MASKS, counts, strict=True)), clusters
        )
    return dict(zip(checks, results, strict=True))


def _build_pack_sql(result: str) -> str:
    """Pack what `TRANSITION_CONDITIONS` reads of `result`, except the answer, into six bits.

    Joining packed results takes far less memory.
    """
    outcome = " ".join(
        f"WHEN '{name}' THEN {8 * index}" for index, name in reversed(list(enumerate(OUTCOMES)))
    )
    flags = f'4 * {result}."right"::INT + 2 * {result}.near::INT + ({result}.label IS NULL)::INT'
    return f"(CASE {result}.outcome {outcome} END + {flags})::UTINYINT"


def _build_unpack_sql(bits: str, answer: str) -> str:
    return f"""{{'outcome': ({quote_list(OUTCOMES)})[({bits}) // 8 + 1], 'right': ({bits}) & 4 > 0,
        'near': ({bits}) & 2 > 0, 'label': CASE WHEN ({bits}) & 1 = 0 THEN '' END, 'answer': {answer}}}"""


def _build_transition_counts_sql(
    store: Store,
    db: DatabaseSession,
    baseline: RunContext,
    candidate: RunContext,
    checks: list[SharedCheck],
    clustered: bool,
    id_range: IdRange,
) -> str:
    """Return SQL whose rows are: check index, held-out flag, one count per mask, cluster count."""
    indices, unit = range(len(checks)), "unit," * clustered
    results = ", ".join(
        f"{_build_pack_sql(f'k{index}')} AS bits{index}, k{index}.answer AS answer{index}"
        for index in indices
    )
    extra_columns, columns = (
        {"unit": CLUSTER_ID_SQL} if clustered else {},
        f"id, repeat, held_out, {unit} {results}",
    )
    # A state is both results and whether the answers differ. Its transitions are computed once.
    states = ", ".join(
        (
            f"a.bits{index}::INT * 128 + b.bits{index} * 2 + (a.answer{index} "
            f"IS DISTINCT FROM b.answer{index})::INT"
        )
        for index in indices
    )
    code = " + ".join(
        f"({condition.replace('#', 'in_')})::INT * {_TRANSITION_BITS[name]}"
        for name, condition in TRANSITION_CONDITIONS.items()
    )
    codes = (
        f"""SELECT state, {code} AS code FROM (SELECT range::INT AS state,
        {_build_unpack_sql("range // 128", "0")} AS in_a, """
        f"""{_build_unpack_sql("range % 128 // 2", "range % 2")} AS in_b
        FROM range({8 * len(OUTCOMES) * 128}))"""
    )
    paired = build_paired_sql(
        store, db, baseline, candidate, checks, extra_columns, selection=id_range, columns=columns
    )
    cases = f"""(SELECT b.held_out::INT AS held_out, {"b.unit," * clustered} unnest({list(indices)}) AS k,
        unnest([{states}]) AS state FROM {paired})
        JOIN ({codes}) USING (state)"""
    conditions = [f"(code & {mask} = {mask})::INTEGER" for mask in _TRANSITION_MASKS.values()]
    if not clustered:
        return (
            f"SELECT k, held_out, {', '.join(conditions)}, count(*) FROM {cases} GROUP BY k, held_out, code"
        )
    sums = ", ".join(f"sum({condition})::INTEGER" for condition in conditions)
    units = f"(SELECT k, held_out, {sums} FROM {cases} GROUP BY k, held_out, unit)"
    return f"SELECT *, count(*) FROM {units} GROUP BY ALL"
