"""Run diagnosis: triage, bottlenecks, themes and per-check details."""

from collections.abc import Sequence

import msgspec
from pydantic import ValidationError

from eval_pipeline.analysis.diagnostics import check_details as details
from eval_pipeline.analysis.diagnostics import cutoffs, themes
from eval_pipeline.analysis.diagnostics.check_details import CheckDetail
from eval_pipeline.analysis.diagnostics.slices import SliceAnalysis, analyze_slices
from eval_pipeline.analysis.gate.pairing import SharedCheck, find_shared_checks
from eval_pipeline.analysis.runs.scoring import QuestionDefinition, get_checks
from eval_pipeline.analysis.runs.summary import RunSummary, summarise_run
from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.operations.gate.run_comparison import compute_comparison, get_paired_contexts, prepare_pair
from eval_pipeline.operations.runs.queries import show_run
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.plans.questions import YesNoLens
from eval_pipeline.reports.diagnostics.diagnosis import RunDiagnosis
from eval_pipeline.reports.diagnostics.triage import list_next_steps, triage_run
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.reports.runs.summary import BIASED_SAMPLE_NOTE
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.attempts import read_attempt
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext


def get_unbiased_run(workspace: Workspace, argument: str) -> Run:
    """Return the run that `argument` names. Raise `InputError` if its sample is biased."""
    run = workspace.get_run(argument)
    if run.early_against and summarise_run(workspace.store, workspace.get_run_context(run)).skewed:
        raise InputError(
            f"{run.id} was stopped early. {BIASED_SAMPLE_NOTE} `evalpipe resume {run.id}` finishes it."
        )
    return run


def _get_unbiased_context(workspace: Workspace, run: str) -> RunContext:
    return workspace.get_run_context(get_unbiased_run(workspace, run))


def _resolve_check_names(run_context: RunContext, check: str | None) -> list[str]:
    check_names = {name.lower(): name for name in run_context.version.plan.checks}
    if check is None:
        return list(check_names.values())
    if check.lower() not in check_names:
        raise InputError(
            f"{run_context.run.id} has no check {check!r}. {format_suggestion(check, check_names, 'checks')}"
        )
    return [check_names[check.lower()]]


def score_and_compare(
    workspace: Workspace, launcher: JobLauncher | None, baseline: Run, candidate: Run
) -> Comparison:
    """Compare the runs. With `launcher`, first score the baseline with the candidate's metrics it lacks."""
    if launcher:
        prepare_pair(workspace, launcher, baseline, candidate)
    return compute_comparison(workspace, baseline, candidate)


def find_previous_summary(workspace: Workspace, run: Run) -> RunSummary | None:
    """Return the summary of the last completed run of the same plan and test set before `run`."""
    for other in records.read_all_runs(workspace.store):
        is_earlier = (other.plan, other.set) == (run.plan, run.set) and other.created < run.created
        if is_earlier and read_attempt(workspace.store, other).status == "completed":
            return summarise_run(workspace.store, workspace.get_run_context(other))
    return None


def compute_details_by_check(
    workspace: Workspace, run: str, *, check: str | None = None
) -> dict[str, CheckDetail]:
    run_context = _get_unbiased_context(workspace, run)
    counts = summarise_run(workspace.store, run_context).checks
    return details.compute_check_details(
        workspace.store,
        run_context,
        {name: counts[name] for name in _resolve_check_names(run_context, check)},
    )


def explore_cutoff(
    workspace: Workspace, run: str, check: str, yes_at: float | None = None, no_at: float | None = None
) -> cutoffs.CutoffAnalysis:
    """Analyze the cutoffs, by default those of the question's lens. `yes_at` alone has no Unsure band."""
    run_context = _get_unbiased_context(workspace, run)
    definition = get_checks(run_context.version)[_resolve_check_names(run_context, check)[0]]
    question = details.get_yes_no_question(definition)
    if question is None or not isinstance(definition, QuestionDefinition):
        raise InputError(f"{check} is not a Yes/No question, and only those have a cutoff to explore.")
    trial_lens = question.lens
    if yes_at is not None or no_at is not None:
        yes_at = trial_lens.yes_at if yes_at is None else yes_at
        try:
            trial_lens = YesNoLens(yes_at=yes_at, no_at=no_at)
        except ValidationError:
            cutoff_text = f"yes from {yes_at:g}" + ("" if no_at is None else f" and no to {no_at:g}")
            raise InputError(
                f"Cannot try {cutoff_text}. Give cutoffs from 0 to 1, with no at or below yes."
            ) from None
    result = cutoffs.analyze_cutoffs(workspace.store, run_context, definition, trial_lens)
    if not result.points:
        raise InputError(
            f"No labelled case of {check} has a probability in {run_context.run.id}, so no cutoff matters. "
            "Set `logprobs: true` on a chat target, or have the target give the probability of yes."
        )
    return result


def find_slices(
    workspace: Workspace,
    run: str,
    *,
    by: Sequence[str] = (),
    check: str | None = None,
    against: str | None = None,
) -> SliceAnalysis:
    """Analyze slices. With `against`, find those in which the change from that run is concentrated."""
    run_context = _get_unbiased_context(workspace, run)
    names, baseline = _resolve_check_names(run_context, check), None
    if against:
        baseline, run_context = get_paired_contexts(
            workspace, get_unbiased_run(workspace, against), run_context.run
        )
    shared = find_shared_checks((baseline or run_context).version, run_context.version)
    checks: dict[str, SharedCheck] = {name: shared[name] for name in names if name in shared}
    return analyze_slices(workspace.store, run_context, checks, by, baseline)


def find_themes(workspace: Workspace, run: str, *, check: str | None = None) -> themes.ThemeAnalysis:
    run_context = _get_unbiased_context(workspace, run)
    checks = get_checks(run_context.version)
    return themes.find_themes(
        workspace.store, run_context, [checks[name] for name in _resolve_check_names(run_context, check)]
    )


def diagnose_run(
    workspace: Workspace,
    run: str,
    *,
    by: Sequence[str] = (),
    against: str | None = None,
    check: str | None = None,
    themes: bool = True,
    launcher: JobLauncher | None = None,
) -> RunDiagnosis:
    target_run, baseline = (
        get_unbiased_run(workspace, run),
        get_unbiased_run(workspace, against) if against else None,
    )
    bottlenecks = find_slices(workspace, target_run.id, by=by, check=check)
    comparison = score_and_compare(workspace, launcher, baseline, target_run) if baseline else None
    summary = show_run(workspace, target_run.id)
    theme_analysis = find_themes(workspace, target_run.id, check=check) if themes else None
    previous = comparison.run_a if comparison else find_previous_summary(workspace, target_run)
    filtered_summary = msgspec.structs.replace(
        summary,
        checks={
            name: summary.checks[name]
            for name in _resolve_check_names(workspace.get_run_context(target_run), check)
        },
    )
    findings = triage_run(
        filtered_summary,
        workspace.settings.get_plan(target_run.plan).gate,
        previous,
        bottlenecks,
        theme_analysis,
    )
    return RunDiagnosis(
        run=target_run.id,
        findings=findings,
        next_steps=list_next_steps(findings),
        bottlenecks=bottlenecks,
        themes=theme_analysis,
        detail=next(iter(compute_details_by_check(workspace, target_run.id, check=check).values()))
        if check
        else None,
        comparison=comparison,
        regression=find_slices(workspace, target_run.id, by=by, check=check, against=baseline.id)
        if baseline
        else None,
        summary=summary,
    )
