"""Workspace status and the events that need attention."""

from collections.abc import Iterator
from difflib import get_close_matches

from eval_pipeline.analysis.runs.summary import summarise_run
from eval_pipeline.operations.gate.evidence import find_unavailable_file, has_been_live, list_version_runs
from eval_pipeline.operations.gate.run_comparison import compute_comparison
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.reports.status import PlanStatus, WorkspaceStatus, build_verdict_status
from eval_pipeline.store import events, files
from eval_pipeline.store.events import AlertEvent
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import attempts, comparisons, records
from eval_pipeline.store.runs.attempts import RunAttempt
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets import revisions

# How long a recorded event is included in the status.
_RECENT_SECONDS = 7 * 86_400


def list_open_runs(workspace: Workspace) -> list[Run]:
    """Return the open runs, newest first."""
    runs = (
        records.find_run(workspace.store, run_id) for run_id in attempts.list_open_run_ids(workspace.store)
    )
    return sorted(filter(None, runs), key=lambda run: run.created, reverse=True)


def get_status(workspace: Workspace) -> WorkspaceStatus:
    store = workspace.store
    runs_by_id = {run.id: run for run in records.read_all_runs(store)}
    unfinished = {run: attempts.read_attempt(store, run) for run in list_open_runs(workspace)}
    active = [run for run, attempt in unfinished.items() if attempt.status in attempts.ACTIVE_STATUSES]
    pairs = [
        (runs_by_id[pair.a], runs_by_id[pair.b])
        for pair in comparisons.list_pairs(store)
        if pair.a in runs_by_id and pair.b in runs_by_id
    ]
    attention = [
        event
        for run, attempt in unfinished.items()
        if run not in active and (event := _build_stopped_event(workspace, run, attempt))
    ]
    plans = []
    for name in versions.list_plan_names(store):
        newest, live = workspace.get_version(name), workspace.get_live_version(name)
        live_runs = set(list_version_runs(workspace, live)) if live else set()
        plan_pairs = [
            (baseline, candidate)
            for baseline, candidate in pairs
            if candidate.plan == name and (live is None or live_runs & {baseline, candidate})
        ]
        attention += _list_untested_events(
            workspace, newest, live, list(runs_by_id.values()), set(unfinished), plan_pairs
        )
        inactive_pair = next((pair for pair in plan_pairs if not set(active) & set(pair)), None)
        comparison = compute_comparison(workspace, *inactive_pair) if inactive_pair else None
        attention += _list_unscored_events(comparison, {run.id for run in unfinished}) if comparison else []
        verdict = build_verdict_status(comparison) if comparison else None
        plans.append(PlanStatus(name, live.number if live else None, newest.number, verdict))
    attention += _iter_misspelt_plan_events(workspace, [plan.plan for plan in plans])
    recent = [
        event
        for event in events.list_recorded_events(store)
        if files.compute_age_seconds(event.time) < _RECENT_SECONDS
    ]
    return WorkspaceStatus(
        attention=attention, plans=plans, active_runs=[run.id for run in active], events=recent
    )


def _build_stopped_event(workspace: Workspace, run: Run, attempt: RunAttempt) -> AlertEvent | None:
    run_context = workspace.get_run_context(run)
    summary = summarise_run(workspace.store, run_context)
    if summary.is_evidence:
        return None
    if attempt.status == "completed":
        text = f"Run {run.id} completed, but too many of its cases failed for it to be evidence."
    else:
        remaining = run.calls - summary.answered
        cases = f" with {remaining:,} of {run.calls:,} cases left" if remaining else ""
        text = f"Run {run.id} stopped{cases}: it is {attempt.status}. {attempt.reason}"
    path = find_unavailable_file(workspace, run_context.version)
    return AlertEvent(
        key=f"stopped {run.id} {attempt.number}",
        kind="run_stopped",
        text=text + (f" It cannot be resumed, because {path!r} has changed." if path else ""),
        next=f"evalpipe {'delete' if path else 'resume'} {run.id}",
        plan=run.plan,
        runs=(run.id,),
    )


def _list_unscored_events(comparison: Comparison, reported: set[str]) -> list[AlertEvent]:
    """Return events for completed runs with unscored outputs, as when a label fix needs the judge again."""
    if all(violation.cause != "missing" for violation in comparison.objections):
        return []
    return [
        AlertEvent(
            key=f"unscored {run.run} {run.labels_revision}",
            kind="run_unscored",
            text=f"Run {run.run} has outputs to score with the labels of revision {run.labels_revision}.",
            next=f"evalpipe resume {run.run}",
            plan=run.plan,
            runs=(run.run,),
        )
        for run in (comparison.run_a, comparison.run_b)
        if run.run not in reported and any(counts.not_run for counts in run.checks.values())
    ]


def _list_untested_events(
    workspace: Workspace,
    newest: Version,
    live: Version | None,
    all_runs: list[Run],
    unfinished: set[Run],
    pairs_with_live: list[tuple[Run, Run]],
) -> list[AlertEvent]:
    store, plan = workspace.store, newest.plan.name
    sets = revisions.list_set_names(store)
    if has_been_live(workspace, newest) or any(
        comparisons.is_gate_locked(store, plan, set_name) for set_name in sets
    ):
        return []
    version_runs = list_version_runs(workspace, newest)
    finished_runs = [run for run in version_runs if run not in unfinished]
    used_sets = [run.set for run in (*finished_runs, *all_runs) if run.plan == plan]
    test_set = used_sets[0] if used_sets else sets[0] if len(sets) == 1 else "SET"
    command = f"evalpipe gate {newest} --set {test_set}" if live else f"evalpipe run {newest} {test_set}"
    if not version_runs:
        kind, text = "version_untested", f"{newest} is waiting to be tested."
    elif finished_runs and live and not any(set(version_runs) & set(pair) for pair in pairs_with_live):
        kind, text = "version_uncompared", f"{newest} is waiting to be compared with the live version."
    else:
        return []
    return [AlertEvent(key=f"{kind} {newest}", kind=kind, text=text, next=command, plan=plan)]


def _iter_misspelt_plan_events(workspace: Workspace, saved: list[str]) -> Iterator[AlertEvent]:
    """Yield events only for close matches, since settings may be written before their plan is saved."""
    plan_settings = workspace.settings.plans
    without_settings = [plan for plan in saved if plan not in plan_settings]
    for name in sorted(plan_settings.keys() - set(saved)):
        for close_match in get_close_matches(name, without_settings, n=1, cutoff=0.8):
            text = (
                f"{workspace.settings_file.name} has settings for {name!r}, which is no saved plan, "
                f"and none for {close_match!r}. Check the spelling."
            )
            yield AlertEvent(key=f"settings {name}", kind="settings", text=text, plan=close_match)
