"""Each slice's sums, for one run or for the change from one run to another."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from eval_pipeline.analysis.diagnostics.dimensions import (
    LABEL_DIMENSION,
    TAG_DIMENSION,
    SliceDimension,
    build_dimension_sql,
)
from eval_pipeline.analysis.gate.pairing import SharedCheck, build_paired_sql, build_transition_sql
from eval_pipeline.analysis.runs.clusters import CLUSTER_ID_SQL, build_moments_sql, is_clustered
from eval_pipeline.analysis.runs.scoring import CheckDefinition, QuestionDefinition, build_scored_sql
from eval_pipeline.analysis.shards import list_shards
from eval_pipeline.statistics.clusters import ClusterMoments
from eval_pipeline.store.database import DatabaseSession, scan_parquet
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdRange
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import build_label_lookup_sql

# Only this many of a dimension's largest slices are kept.
MAX_SLICES = 200
USAGE_COLUMNS = ("latency_ms", "cost_usd")


class SliceCounts(NamedTuple):
    """Of a check: scored and missed, or pairs, broke and fixed. Of an amount: measured, and over median."""

    n: int
    bad: int
    good: int


class SliceSums(NamedTuple):
    dimension: str
    value: str
    cases: int
    cluster_size: float
    # One for each check, then one for each amount.
    tallies: list[SliceCounts]
    amounts: list[float | None]


class SliceTable:
    """The visible cases in a temporary file, so that they are scored once for all slices."""

    def __init__(
        self,
        store: Store,
        db: DatabaseSession,
        run_context: RunContext,
        baseline: RunContext | None,
        checks: Sequence[SharedCheck],
        dimensions: Sequence[SliceDimension],
    ) -> None:
        self._db, self._dimensions, self._check_count = db, dimensions, len(checks)
        self._clustered = is_clustered(run_context)
        extra_columns = {"unit": CLUSTER_ID_SQL} | {
            name: f"CASE WHEN a.error IS NULL THEN a.{name} END" for name in USAGE_COLUMNS
        }
        columns = [f"b.{name}" for name in ("id", *extra_columns)]
        extra_columns |= {
            f"written{index}": _build_slice_label_sql(check.candidate) for index, check in enumerate(checks)
        }
        for index in range(len(checks)):
            scored = f"b.k{index}.outcome = 'scored'"
            conditions = [scored, f'{scored} AND NOT b.k{index}."right"', "false"]
            conditions = (
                [build_transition_sql(transition, index) for transition in ("pairs", "broke", "fixed")]
                if baseline
                else conditions
            )
            columns += [
                f"({condition})::TINYINT AS {name}{index}"
                for name, condition in zip(SliceCounts._fields, conditions, strict=True)
            ]
            columns.append(f"coalesce(b.k{index}.label, b.written{index}) AS label{index}")
        columns += [f"d.d{index}" for index in range(len(dimensions))]

        def write_shard(id_range: IdRange) -> Path:
            if baseline:
                rows = build_paired_sql(
                    store, db, baseline, run_context, list(checks), extra_columns, selection=id_range
                )
            else:
                definitions = [check.candidate for check in checks]
                rows = f"""{
                    build_scored_sql(
                        store, db, run_context, definitions, selection=id_range, carry=extra_columns
                    )
                } b"""
            if dimensions:
                rows += (
                    f" JOIN "
                    f"{build_dimension_sql(store, db, run_context, dimensions, id_range)} d ON d.id = b.id"
                )
            return db.write_parquet(f"SELECT {', '.join(columns)} FROM {rows} WHERE NOT b.held_out")

        stored = scan_parquet(*map(write_shard, list_shards(run_context)))
        medians = db.fetch_row(
            f"SELECT {', '.join(f'coalesce(median({name}), 0)' for name in USAGE_COLUMNS)} FROM {stored}"
        )
        above = ", ".join(
            (
                f"({name} NOT NULL)::INT AS n{index}, ({name} > {median} "
                f"IS TRUE)::INT AS bad{index}, 0 AS good{index}"
            )
            for index, (name, median) in enumerate(zip(USAGE_COLUMNS, medians, strict=True), len(checks))
        )
        self._rows = f"(SELECT *, {above} FROM {stored})"
        self._measures = range(len(checks) + len(USAGE_COLUMNS))

    def compute_totals(self) -> SliceSums | None:
        return next(self._iter_sums("", "''"), None)

    def compute_moments(self) -> list[ClusterMoments] | None:
        """Return the moments of each tally, or None if the cases are not clustered."""
        if not self._clustered:
            return None
        sums = ", ".join(
            f"sum(n{index}) AS n{index}, sum(bad{index}) AS bad{index}" for index in self._measures
        )
        moments = ", ".join(build_moments_sql(f"n{index}", f"bad{index}") for index in self._measures)
        row = self._db.fetch_row(f"SELECT {moments} FROM (SELECT {sums} FROM {self._rows} GROUP BY unit)")
        return [ClusterMoments(*values) for values in row]

    def iter_slices(self, *, labels: bool) -> Iterator[SliceSums]:
        for index, dimension in enumerate(self._dimensions):
            yield from self._iter_sums(
                dimension.name, f"unnest(d{index})" if dimension.name == TAG_DIMENSION else f"d{index}"
            )
        for index in range(self._check_count * labels):
            yield from self._iter_sums(LABEL_DIMENSION, f"label{index}", only=index)

    def _iter_sums(self, dimension: str, value: str, only: int | None = None) -> Iterator[SliceSums]:
        measures = [index for index in self._measures if only in (None, index) or index >= self._check_count]
        names = [*USAGE_COLUMNS, *(f"{name}{index}" for index in measures for name in SliceCounts._fields)]
        sums = ", ".join(f"sum({name}) AS {name}" for name in names)
        rows = f"(SELECT {value} AS value, 1 AS cases, 1 AS size, * FROM {self._rows})"
        if self._clustered:
            rows = f"""(SELECT value, count(DISTINCT id) AS cases, count(*) AS size, {sums}
                FROM {rows} GROUP BY value, unit)"""
        for name, cases, size, latency, cost, *counts in self._db.fetch_rows(
            f"""SELECT value, sum(cases), sum(size::DOUBLE * size) / sum(size), {sums} FROM {rows}
            WHERE value IS NOT NULL GROUP BY value ORDER BY 2 DESC, 1 LIMIT {MAX_SLICES}"""
        ):
            by_measure = {
                index: SliceCounts(*counts[3 * offset : 3 * offset + 3])
                for offset, index in enumerate(measures)
            }
            tallies = [by_measure.get(index, SliceCounts(0, 0, 0)) for index in self._measures]
            yield SliceSums(dimension, name, cases, size, tallies, [latency, cost])


def _build_slice_label_sql(check: CheckDefinition) -> str:
    """Return SQL for a metric's label. NULL for a question, whose label the scorer parses."""
    if isinstance(check, QuestionDefinition) or not check.label_keys:
        return "NULL::VARCHAR"
    return f"left({build_label_lookup_sql(check.label_keys)}, 200)"
