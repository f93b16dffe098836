"""Assesses a judge's reliability against human marks."""

from collections.abc import Sequence

import msgspec

from eval_pipeline.analysis.diagnostics.judged_rows import JudgeDisagreement, JudgedRows, MarkedRow
from eval_pipeline.plans.versions import MetricDefinition
from eval_pipeline.statistics.agreement import (
    AgreementCounts,
    estimate_corrected_rate,
    estimate_kappa,
    find_best_threshold,
)
from eval_pipeline.statistics.rates import compute_rate, compute_wilson_interval
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext

# The minimum marks needed to count as a review, to correct a rate or to suggest a threshold.
MIN_MARKS = 20
# A sample may have one row in this many left blank.
_MIN_ROWS_PER_GAP = 10


class Proportion(msgspec.Struct):
    count: int
    of: int
    rate: float | None
    range: tuple[float, float] | None


class KappaEstimate(msgspec.Struct):
    value: float
    range: tuple[float, float]


class CorrectedRate(msgspec.Struct):
    rate: float
    range: tuple[float, float]
    # Rows of the random sample that were skipped or left blank.
    unmarked: int


class ThresholdSuggestion(msgspec.Struct):
    threshold: float
    agreed: int


class JudgeAssessment(msgspec.Struct, kw_only=True):
    """A judge's assessment on a run's visible rows."""

    run: str
    check: str
    title: str
    threshold: float
    # Rows marked pass or fail, and how many of them belong to the random sample.
    marked: int
    sampled: int
    agreement: Proportion
    kappa: KappaEstimate | None
    # Of the rows that people failed, and of those that they passed.
    wrongly_passes: Proportion
    wrongly_fails: Proportion
    # None unless another threshold agrees with more of the marks.
    suggested: ThresholdSuggestion | None
    judged: Proportion
    corrected: CorrectedRate | None
    disagreements: list[JudgeDisagreement]


def count_agreement(rows: Sequence[MarkedRow]) -> AgreementCounts:
    return AgreementCounts.from_verdicts(
        (row.passed, row.mark == "pass") for row in rows if row.mark != "skip"
    )


def infer_sample_size(marked: Sequence[MarkedRow]) -> int:
    """Return the length of the marked prefix of the random order. Other marks are not a random sample."""
    ends = (
        row.rank for rank, row in enumerate(marked, 1) if (row.rank - rank) * _MIN_ROWS_PER_GAP <= row.rank
    )
    return max(ends, default=0)


def count_sample_agreement(marked: Sequence[MarkedRow]) -> AgreementCounts:
    size = infer_sample_size(marked)
    return count_agreement([row for row in marked if row.rank <= size])


def assess_judge(
    store: Store, db: DatabaseSession, run_context: RunContext, metric: MetricDefinition
) -> JudgeAssessment:
    rows = JudgedRows(store, db, run_context, metric)
    marked = rows.list_marked_rows()
    all_counts, sample, judged = (
        count_agreement(marked),
        count_sample_agreement(marked),
        _compute_proportion(*rows.count_verdicts()),
    )
    kappa = estimate_kappa(all_counts)
    return JudgeAssessment(
        run=run_context.run.id,
        check=metric.check,
        title=run_context.version.plan.title(metric.check),
        threshold=metric.spec.threshold,
        marked=sum(all_counts),
        sampled=sum(sample),
        agreement=_compute_proportion(all_counts.agreed_count, sum(all_counts)),
        kappa=KappaEstimate(*kappa) if kappa else None,
        wrongly_passes=_compute_proportion(
            all_counts.wrongly_passed, all_counts.wrongly_passed + all_counts.both_fail
        ),
        wrongly_fails=_compute_proportion(
            all_counts.wrongly_failed, all_counts.wrongly_failed + all_counts.both_pass
        ),
        suggested=_suggest_threshold(marked, metric, all_counts.agreed_count),
        judged=judged,
        corrected=_compute_corrected_rate(
            judged, sample, *rows.count_verdicts(first=infer_sample_size(marked))
        ),
        disagreements=rows.list_disagreements(),
    )


def _compute_proportion(count: int, total: int) -> Proportion:
    return Proportion(count, total, compute_rate(count, total), compute_wilson_interval(count, total))


def _suggest_threshold(
    marked: Sequence[MarkedRow], metric: MetricDefinition, agreed: int
) -> ThresholdSuggestion | None:
    scores = [(row.score, row.mark == "pass") for row in marked if row.mark != "skip"]
    if len(scores) < MIN_MARKS:
        return None
    best = ThresholdSuggestion(
        *find_best_threshold(scores, metric.spec.threshold, passes_below=metric.spec.passes_below)
    )
    return best if best.agreed > agreed else None


def _compute_corrected_rate(
    judged: Proportion, sample: AgreementCounts, sample_passed: int, sample_size: int
) -> CorrectedRate | None:
    if not judged.of or sum(sample) < min(MIN_MARKS, judged.of):
        return None
    unmarked = sample_size - sum(sample)
    unmarked_passed = sample_passed - sample.both_pass - sample.wrongly_passed
    estimate = estimate_corrected_rate(
        judged.count, judged.of, sample, unmarked_passed, unmarked - unmarked_passed
    )
    return CorrectedRate(*estimate, unmarked)
