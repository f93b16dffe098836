"""A run's statistics, as `show` reports them."""

from collections.abc import Sequence

import msgspec

from eval_pipeline.analysis.cache import get_or_compute
from eval_pipeline.analysis.parallel import map_in_threads
from eval_pipeline.analysis.runs.breaches import BreachCounts, count_breaches
from eval_pipeline.analysis.runs.clusters import CLUSTER_ID_SQL, is_clustered
from eval_pipeline.analysis.runs.counts import CheckCounts, build_counts_sql, count_checks
from eval_pipeline.analysis.runs.overall import (
    EveryCheckCounts,
    build_case_key_columns,
    compute_overall_rates,
)
from eval_pipeline.analysis.runs.scoring import build_scored_sql, get_checks
from eval_pipeline.analysis.runs.usage import RunUsage, compute_run_usage
from eval_pipeline.analysis.shards import count_by_shard
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import IdRange
from eval_pipeline.store.plans.versions import find_live_number
from eval_pipeline.store.runs.attempts import RunStatus, read_attempt
from eval_pipeline.store.runs.run_context import RunContext


class RunStatistics(RunUsage, kw_only=True):
    # The mean of the checks' rates on the visible cases.
    pass_rate: float | None
    pass_range: tuple[float, float] | None
    every_check: EveryCheckCounts
    checks: dict[str, CheckCounts]
    # For a red-team run, by vulnerability.
    breaches: dict[str, BreachCounts] | None


class JudgeReviewStatus(msgspec.Struct):
    """Whether people have checked the judge of a metric."""

    check: str
    checked: bool
    sentence: str


class RunSummary(RunStatistics, kw_only=True):
    run: str
    status: RunStatus
    reason: str
    plan: str
    version: int
    live: bool
    mode: str
    model: str
    set: str
    revision: int
    labels_revision: int
    cases: int
    held_out: int
    repeats: int
    not_run: int
    created: str
    finished: str | None
    dagster_run: str | None
    # The git commit of the checkout that the plan was read from. Uncommitted edits are not in it.
    commit: str | None = None
    # A biased sample: it ran a baseline's misses first and did not finish, so it has no rates.
    skewed: bool = False
    judges: list[JudgeReviewStatus] = msgspec.field(default_factory=list)

    @property
    def partial(self) -> bool:
        return self.status != "completed"

    @property
    def has_cases_left(self) -> bool:
        sides = (side for check in self.checks.values() for side in check.sides)
        return bool(self.not_run or self.failed or any(side.not_run or side.failed for side in sides))

    @property
    def too_many_failed(self) -> bool:
        return any(check.too_many_failed for check in self.checks.values())

    @property
    def is_evidence(self) -> bool:
        return not self.partial and not self.too_many_failed


def _compute_usage(store: Store, run_context: RunContext) -> RunUsage:
    with store.open_database() as db:
        return compute_run_usage(store, db, run_context)


def _compute_statistics(store: Store, run_context: RunContext) -> RunStatistics:
    usage = get_or_compute(
        store, [run_context], "usage", RunUsage, lambda: _compute_usage(store, run_context), any_labels=True
    )
    with store.open_database() as db:
        checks, clustered = get_checks(run_context.version), is_clustered(run_context)

        def build_shard_sql(id_range: IdRange) -> str:
            extra_columns = {"unit": CLUSTER_ID_SQL} if clustered else {}
            scored = build_scored_sql(
                store, db, run_context, list(checks.values()), selection=id_range, carry=extra_columns
            )
            return build_counts_sql(
                scored, len(checks), build_case_key_columns(len(checks), clustered=clustered)
            )

        counts_sql = count_by_shard(store, db, [run_context], "tallies", build_shard_sql)
        counts = count_checks(db, run_context, list(checks.values()), counts_sql)
        return RunStatistics(
            **msgspec.structs.asdict(compute_overall_rates(db, counts_sql, counts, clustered=clustered)),
            **msgspec.structs.asdict(usage),
            checks=dict(zip(checks, counts, strict=True)),
            breaches=count_breaches(store, db, run_context) if run_context.version.plan.is_red_team else None,
        )


def _clear_rates(statistics: RunStatistics) -> None:
    statistics.pass_rate = statistics.pass_range = statistics.breaches = None
    statistics.every_check.rate = statistics.every_check.range = None
    for check in statistics.checks.values():
        check.mean_score, check.options, check.confusion = None, {}, []
        for side in check.sides:
            side.rate = side.range = None


def summarise_run(store: Store, run_context: RunContext, *, any_labels: bool = False) -> RunSummary:
    """Return the run's summary.

    `any_labels` skips the recount after a label fix, for a caller that shows no rates.
    """
    run, attempt = run_context.run, read_attempt(store, run_context.run)
    statistics = get_or_compute(
        store,
        [run_context],
        "figures",
        RunStatistics,
        lambda: _compute_statistics(store, run_context),
        any_labels=any_labels,
    )
    if is_biased_sample := run.early_against is not None and attempt.status != "completed":
        _clear_rates(statistics)
    return RunSummary(
        **msgspec.structs.asdict(statistics),
        run=run.id,
        status=attempt.status,
        reason=attempt.reason,
        plan=run.plan,
        version=run.version,
        live=find_live_number(store, run.plan) == run.version,
        mode=run_context.version.plan.mode,
        model=run_context.version.plan.target.model_name,
        set=run.set,
        revision=run.revision,
        labels_revision=run_context.labels.number,
        cases=run.cases,
        held_out=run_context.revision.held_out,
        repeats=run.repeats,
        not_run=run.calls - statistics.answered - statistics.failed,
        created=run.created,
        finished=attempt.finished,
        dagster_run=attempt.dagster_run,
        commit=run.commit,
        skewed=is_biased_sample,
    )


def summarise_runs(store: Store, runs: Sequence[RunContext]) -> list[RunSummary]:
    return map_in_threads(lambda run_context: summarise_run(store, run_context), runs)
