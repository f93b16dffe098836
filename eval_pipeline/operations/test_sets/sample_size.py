"""Sample size estimation."""

from collections.abc import Iterator, Sequence

from eval_pipeline.analysis.test_sets.sample_size import (
    PowerEstimate,
    SampleSizeAnalysis,
    estimate_observed_power,
    estimate_power,
)
from eval_pipeline.errors import InputError
from eval_pipeline.operations.diagnostics.diagnoses import get_unbiased_run
from eval_pipeline.operations.test_sets.sets import ensure_revision_saved
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.attempts import read_attempt
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets.revisions import Revision

_MIN_CHANGE = 0.0001
_TYPICAL_FLIP_RATES = (0.02, 0.06, 0.2)


def estimate_set_size(
    workspace: Workspace,
    name: str,
    *,
    change: float | None = None,
    flip_rate: float | None = None,
    between: Sequence[str] | None = None,
) -> SampleSizeAnalysis:
    """Estimate the sample size from `flip_rate`, the runs in `between`, or the test set's newest pair."""
    if change is not None and not _MIN_CHANGE <= change < 1:
        raise InputError(
            f"The change is {change:g}. Give a fraction from {_MIN_CHANGE} to under 1: 0.02 is 2 points."
        )
    if flip_rate is not None and not 0 <= flip_rate <= 1:
        raise InputError(f"The flip rate is {flip_rate:g}. Give a fraction from 0 to 1: 0.06 is 6%.")
    if between and flip_rate is not None:
        raise InputError("The two runs give the flip rate. Drop --flip-rate or --between.")
    revision = ensure_revision_saved(workspace, name)

    def build_analysis(
        checks: list[PowerEstimate], baseline: str | None = None, candidate: str | None = None
    ) -> SampleSizeAnalysis:
        return SampleSizeAnalysis(
            set=revision.set,
            revision=revision.number,
            cases=revision.cases,
            a=baseline,
            b=candidate,
            change=change,
            checks=checks,
        )

    for baseline, candidate in _iter_run_pairs(workspace, revision, between) if flip_rate is None else ():
        if checks := estimate_observed_power(
            workspace.store,
            workspace.get_run_context(baseline),
            workspace.get_run_context(candidate),
            revision,
            change,
        ):
            return build_analysis(checks, baseline.id, candidate.id)
    if between:
        raise InputError(
            "The two runs scored no listed case in common, so they show no flip rate. Name others."
        )
    if flip_rate is None:
        workspace.notify(
            f"{revision.set} has no two completed runs that show a flip rate, so these are assumed."
        )
    if revision.layout.cluster:
        workspace.notify("This takes the cases as independent. With their clusters, more will be needed.")
    rates = _TYPICAL_FLIP_RATES if flip_rate is None else (flip_rate,)
    return build_analysis(
        [estimate_power(revision, change, rate, revision.cases - revision.held_out) for rate in rates]
    )


def _iter_run_pairs(
    workspace: Workspace, revision: Revision, between: Sequence[str] | None
) -> Iterator[tuple[Run, Run]]:
    if between:
        baseline, candidate = (get_unbiased_run(workspace, run) for run in between)
        if baseline.id == candidate.id or {baseline.set, candidate.set} != {revision.set}:
            raise InputError(f"Name two different runs on {revision.set}. `evalpipe runs` lists them.")
        yield baseline, candidate
        return
    store = workspace.store
    completed_runs = [
        run
        for run in records.read_all_runs(store)
        if run.set == revision.set and read_attempt(store, run).status == "completed"
    ]
    for index, candidate in enumerate(completed_runs[:-1]):
        # Two versions of a plan flip as its next change will; two runs of one version flip less.
        yield (
            min(
                completed_runs[index + 1 :],
                key=lambda baseline: (baseline.plan != candidate.plan, baseline.version == candidate.version),
            ),
            candidate,
        )
