"""Updates stored scores and verdicts for the latest labels. Nothing here can call a target."""

import tempfile
from pathlib import Path

import msgspec

from eval_pipeline.analysis.runs.summary import RunSummary, summarise_run
from eval_pipeline.analysis.runs.usage import compute_total_spend
from eval_pipeline.errors import NoEvidenceError
from eval_pipeline.names import compute_digest
from eval_pipeline.operations.gate.run_comparison import (
    build_baseline_scoring_work,
    compute_verified_comparison,
)
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.reports.formats.formatting import GATES, VERDICT_LABELS
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.runner.batch import run_batch
from eval_pipeline.runner.pending_work import PendingWork
from eval_pipeline.runtime.sessions import open_session
from eval_pipeline.statistics.paired import Verdict
from eval_pipeline.store import events
from eval_pipeline.store.events import AlertEvent
from eval_pipeline.store.runs import attempts, comparisons, logs, records
from eval_pipeline.store.runs.comparisons import ComparisonMaterialization
from eval_pipeline.store.runs.control import RunControl, RunProgress
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import build_label_lookup_sql, build_labelled_sql

SCORING_STATE_FILE = "scored.json"


class ScoringState(msgspec.Struct, frozen=True):
    """The inputs of a run's materialised scores."""

    labels_revision: int
    labels: str
    basis: str
    # How many re-scores in a row left a judge's call failed.
    failed_tries: int = 0


def compute_labels_fingerprint(workspace: Workspace, run_context: RunContext) -> str:
    """Return a hash of the clusters and of the labels that the run's checks read."""
    plan = run_context.version.plan
    label_expressions = [
        build_label_lookup_sql(plan.get_label_keys(check))
        for check in plan.checks
        if plan.get_label_keys(check)
    ]
    with workspace.store.open_database() as db:
        cases = build_labelled_sql(workspace.store, run_context.revision, run_context.labels)
        # The hash of a list is linear in its parts, so two cases that swap labels would cancel out.
        row = f"to_json([id::VARCHAR, {', '.join(['cluster', *label_expressions])}])::VARCHAR"
        return str(db.fetch_row(f"SELECT bit_xor(hash({row})) FROM {cases}")[0])


def score_outputs(workspace: Workspace, work: PendingWork, billed_run: Run) -> int:
    """Compute missing scores within the spend cap of `billed_run`. Return the number of failures."""
    store, run = workspace.store, work.run_context.run
    if not work.metrics:
        return 0
    with store.open_database() as db:
        batches = work.count_items(db).batches
        progress = RunProgress(spent=compute_total_spend(store, db, billed_run)) if batches else RunProgress()
    if not batches:
        return 0
    for metric in work.metrics:
        metric.require_files()
    options = attempts.read_attempt(store, billed_run).options
    with (
        attempts.lock_scoring(store, run),
        tempfile.TemporaryDirectory(prefix="evalpipe-") as directory,
        open_session(store, work.metrics[0].version),
    ):
        control = RunControl(Path(directory))
        control.set_progress(progress)
        results = [run_batch(work, batch, workspace.settings, options, control) for batch in batches]
    if any(result.unfinished for result in results):
        reason = results[-1].stop.reason if results[-1].stop else "The judge did not answer."
        raise NoEvidenceError(f"Some outputs of {run.id} could not be scored. {reason}")
    return sum(result.failed for result in results)


def rescore_run(workspace: Workspace, run: Run) -> RunSummary:
    store, run_context = workspace.store, workspace.get_run_context(run)
    failed = score_outputs(
        workspace,
        PendingWork(store, run_context, list(run_context.version.metrics.values()), calls_target=False),
        run,
    )
    summary, labels = summarise_run(store, run_context), compute_labels_fingerprint(workspace, run_context)
    cache_key = compute_digest(labels, *logs.list_part_names(store, run))
    previous = records.read_cache_entry(store, run, SCORING_STATE_FILE, ScoringState)
    previous_failures = previous.failed_tries if previous and previous.labels == labels else 0
    state = ScoringState(run_context.labels.number, labels, cache_key, previous_failures + 1 if failed else 0)
    records.write_cache_entry(store, run, SCORING_STATE_FILE, state)
    events.record_activity(store)
    return summary


def compute_verdict_cache_key(workspace: Workspace, baseline: Run, candidate: Run) -> str | None:
    """Return a hash of the verdicts' inputs, or None until both runs' scores are materialised."""
    states = [
        records.read_cache_entry(workspace.store, run, SCORING_STATE_FILE, ScoringState)
        for run in (baseline, candidate)
    ]
    if None in states:
        return None
    settings = workspace.settings.get_plan(candidate.plan).model_dump_json(include={"gate", "near_edge"})
    return compute_digest(
        settings,
        str(workspace.settings.get_confidence_level(candidate.plan)),
        *(state.basis for state in states if state),
    )


def materialise_verdicts(workspace: Workspace, baseline: Run, candidate: Run) -> Comparison:
    store, cache_key = workspace.store, compute_verdict_cache_key(workspace, baseline, candidate)
    score_outputs(workspace, build_baseline_scoring_work(workspace, baseline, candidate), candidate)
    comparison = compute_verified_comparison(workspace, baseline, candidate)
    current = ComparisonMaterialization(
        cache_key or "",
        comparison.gate,
        {check: result.verdict for check, result in comparison.checks.items()},
    )
    pair = comparisons.find_pair(store, baseline.id, candidate.id)
    if (
        pair
        and (previous := pair.materialised)
        and (previous.gate, previous.verdicts) != (current.gate, current.verdicts)
    ):
        events.record_event(store, _build_change_event(comparison, previous, current))
    comparisons.record_materialization(store, baseline.id, candidate.id, current)
    return comparison


def _build_change_event(
    comparison: Comparison, previous: ComparisonMaterialization, current: ComparisonMaterialization
) -> AlertEvent:
    changes = [
        f"{comparison.checks[check].title} went from {VERDICT_LABELS[Verdict(old)]} "
        f"to {VERDICT_LABELS[Verdict(new)]}"
        for check, new in current.verdicts.items()
        if (old := previous.verdicts.get(check, new)) != new
    ]
    if previous.gate != current.gate:
        changes.append(f"the gate went from {GATES[previous.gate]} to {GATES[current.gate]}")
    return AlertEvent(
        key=f"verdict {comparison.a} {comparison.b} {comparison.labels_revision} {previous} {current}",
        kind="verdict_changed",
        text=f"A verdict on {comparison.run_b.plan} changed. {comparison.subject}, with the labels of "
        f"revision {comparison.labels_revision}: {'; '.join(changes)}.",
        next=f"evalpipe compare {comparison.a} {comparison.b}",
        plan=comparison.run_b.plan,
        runs=(comparison.a, comparison.b),
    )
