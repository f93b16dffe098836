"""Rescores a Yes/No question's visible cases with alternative cutoffs."""

import dataclasses

import msgspec

from eval_pipeline.analysis.diagnostics.check_details import ProbabilityPoint, sample_points
from eval_pipeline.analysis.runs.counts import OptionStatistics, build_counts_sql, count_checks
from eval_pipeline.analysis.runs.scoring import QuestionDefinition, build_scored_sql
from eval_pipeline.plans.questions import YES, YesNoLens
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.run_context import RunContext

_SWEEP_CUTOFFS = [step / 20 for step in range(1, 20)]


class CutoffCounts(msgspec.Struct):
    yes_at: float
    no_at: float | None
    scored: int
    right: int
    unsure: int
    # Precision, recall and F1 of yes.
    yes: OptionStatistics


class CutoffAnalysis(msgspec.Struct, kw_only=True):
    run: str
    check: str
    title: str
    # The version's own cutoffs, and those being tried.
    lens: CutoffCounts
    trial: CutoffCounts
    # Single cutoffs, from low to high.
    sweep: list[CutoffCounts]
    # Right or wrong at the trial.
    points: list[ProbabilityPoint]


def analyze_cutoffs(
    store: Store, run_context: RunContext, check: QuestionDefinition, trial: YesNoLens
) -> CutoffAnalysis:
    current_lens = check.question.lens
    assert isinstance(current_lens, YesNoLens)
    lenses = [current_lens, trial, *(YesNoLens(yes_at=cutoff) for cutoff in _SWEEP_CUTOFFS)]
    checks = [
        dataclasses.replace(check, question=check.question.model_copy(update={"lens": lens}))
        for lens in lenses
    ]
    with store.open_database() as db:
        counts = count_checks(
            db,
            run_context,
            checks,
            f"({build_counts_sql(build_scored_sql(store, db, run_context, checks), len(checks))})",
        )
        (points,) = sample_points(store, db, run_context, checks[1:2])
    current_counts, trial_counts, *sweep = (
        CutoffCounts(
            lens.yes_at,
            lens.no_at,
            lens_counts.scored,
            lens_counts.right,
            lens_counts.unsure,
            lens_counts.options[YES],
        )
        for lens, lens_counts in zip(lenses, counts, strict=True)
    )
    return CutoffAnalysis(
        run=run_context.run.id,
        check=check.check,
        title=counts[0].title,
        lens=current_counts,
        trial=trial_counts,
        sweep=sweep,
        points=points,
    )
