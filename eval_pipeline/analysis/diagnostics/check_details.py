"""The distribution of each check's scores and probabilities over the visible cases."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from eval_pipeline.analysis.runs.counts import CheckCounts
from eval_pipeline.analysis.runs.scoring import (
    CheckDefinition,
    QuestionDefinition,
    build_scored_sql,
    build_unpivot_sql,
    get_checks,
)
from eval_pipeline.plans.questions import YES, YesNoQuestion
from eval_pipeline.statistics.numeric import TOLERANCE
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext

BIN_COUNT = 10
# A strip plot draws at most this many cases of each label.
MAX_POINTS_PER_LABEL = 150


class HistogramBin(msgspec.Struct):
    low: float
    high: float
    cases: int
    mean: float
    # Those that were right; for a Yes/No question, those labelled yes.
    hits: int


class ProbabilityPoint(msgspec.Struct):
    reference: str
    label: str
    probability: float
    # None for Unsure.
    right: bool | None


class CheckDetail(msgspec.Struct, kw_only=True):
    check: str
    counts: CheckCounts
    # Of a metric's score, a Choice's probability of its answer, or a Yes/No question's probability of yes.
    bins: list[HistogramBin]
    # The mean difference between a bin's probability and its hit rate.
    calibration_error: float | None = None
    yes_at: float | None = None
    no_at: float | None = None
    points: list[ProbabilityPoint] = []


def get_yes_no_question(check: CheckDefinition) -> YesNoQuestion | None:
    question = check.question if isinstance(check, QuestionDefinition) else None
    return question if isinstance(question, YesNoQuestion) else None


def _build_scores_sql(
    store: Store, db: DatabaseSession, run_context: RunContext, checks: Sequence[CheckDefinition]
) -> str:
    scored = build_scored_sql(store, db, run_context, checks, carry={"reference": "c.reference"})
    usable = "NOT held_out AND score IS NOT NULL AND outcome IN ('scored', 'unsure')"
    return f"(SELECT * FROM {build_unpivot_sql(scored, len(checks))} WHERE {usable})"


def sample_points(
    store: Store, db: DatabaseSession, run_context: RunContext, checks: Sequence[CheckDefinition]
) -> list[list[ProbabilityPoint]]:
    """Sample each check's cases with the lowest ids. Ids are hashes, so this is unbiased and stable."""
    points: list[list[ProbabilityPoint]] = [[] for _ in checks]
    for check_index, label, sample in db.fetch_rows(
        f"""SELECT k, label, min_by((reference, score, CASE WHEN outcome = 'scored' THEN "right" END),
            (id, repeat), {MAX_POINTS_PER_LABEL})
        FROM {_build_scores_sql(store, db, run_context, checks)} GROUP BY ALL ORDER BY 1, 2"""
    ):
        points[check_index] += [
            ProbabilityPoint(reference, label, score, correct) for reference, score, correct in sample
        ]
    return points


def compute_check_details(
    store: Store, run_context: RunContext, counts: Mapping[str, CheckCounts]
) -> dict[str, CheckDetail]:
    """Return the details of each check in `counts`."""
    checks = [check for name, check in get_checks(run_context.version).items() if name in counts]
    yes_no_questions = {
        index: question for index, check in enumerate(checks) if (question := get_yes_no_question(check))
    }
    bins = defaultdict(list)
    with store.open_database() as db:
        for check_index, bin_index, cases, mean, hits in db.fetch_rows(
            f"""SELECT k, least(floor(score * {BIN_COUNT} + {TOLERANCE}), {BIN_COUNT - 1}), count(*),
                round(avg(score), 9),
                count(*) FILTER (if(k IN {list(yes_no_questions)}::INT[], label = '{YES}', "right"))
            FROM {_build_scores_sql(store, db, run_context, checks)} GROUP BY ALL ORDER BY 1, 2"""
        ):
            bins[check_index].append(
                HistogramBin(bin_index / BIN_COUNT, (bin_index + 1) / BIN_COUNT, cases, mean, hits)
            )
        points = (
            sample_points(store, db, run_context, [checks[index] for index in yes_no_questions])
            if yes_no_questions
            else []
        )
    details = [
        CheckDetail(check=c.check, counts=counts[c.check], bins=bins[index]) for index, c in enumerate(checks)
    ]
    for (index, question), sample in zip(yes_no_questions.items(), points, strict=True):
        details[index].yes_at, details[index].no_at, details[index].points = (
            question.lens.yes_at,
            question.lens.no_at,
            sample,
        )
    for check, detail in zip(checks, details, strict=True):
        if isinstance(check, QuestionDefinition) and detail.bins:
            gaps = sum(
                abs(histogram_bin.hits - histogram_bin.mean * histogram_bin.cases)
                for histogram_bin in detail.bins
            )
            detail.calibration_error = gaps / sum(histogram_bin.cases for histogram_bin in detail.bins)
    return {detail.check: detail for detail in details}
