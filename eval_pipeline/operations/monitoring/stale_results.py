"""Finds stale Dagster partitions for the re-scoring sensor."""

from dataclasses import dataclass, field

import msgspec

from eval_pipeline.operations.runs.rescoring import (
    SCORING_STATE_FILE,
    ScoringState,
    compute_labels_fingerprint,
    compute_verdict_cache_key,
)
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store import files
from eval_pipeline.store.runs import attempts, comparisons, records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets import revisions

_JOB_GRACE_SECONDS = 60
# After this many judge failures only `resume` retries, since each attempt is a billed call.
_MAX_ATTEMPTS = 5


@dataclass
class StalePartitions:
    # Each with a key that names the state that it should reach.
    runs: list[tuple[Run, str]] = field(default_factory=list)
    pairs: list[tuple[Run, Run, str]] = field(default_factory=list)
    # Whether more may turn stale with no further change to the store.
    has_deferred: bool = False


def find_stale_partitions(workspace: Workspace) -> StalePartitions:
    store, stale = workspace.store, StalePartitions()
    latest_revisions = {name: workspace.get_revision(name) for name in revisions.list_set_names(store)}
    current_runs: dict[str, Run] = {}
    fingerprints: dict[object, str] = {}
    for run in records.read_all_runs(store):
        state, labels = (
            records.read_cache_entry(store, run, SCORING_STATE_FILE, ScoringState),
            latest_revisions.get(run.set),
        )
        if labels is None:
            continue
        should_retry = state is not None and 0 < state.failed_tries < _MAX_ATTEMPTS
        if state and state.labels_revision == labels.number and not should_retry:
            current_runs[run.id] = run
            continue
        attempt = attempts.read_attempt(store, run)
        if state is None and attempt.status != "completed":
            continue
        is_debounced = files.compute_age_seconds(labels.created) >= workspace.settings.sensors.quiet
        # A run that has just completed is about to be scored by its own job.
        is_scoring_pending = (
            state is None
            and files.compute_age_seconds(attempt.finished or attempt.requested) < _JOB_GRACE_SECONDS
        )
        if not is_debounced or is_scoring_pending or attempts.is_run_in_use(store, run):
            stale.has_deferred = True
            continue
        run_context = workspace.get_run_context(run)
        labels_key = (
            run.set,
            run.revision,
            *map(run_context.version.plan.get_label_keys, run_context.version.plan.checks),
        )
        if labels_key not in fingerprints:
            fingerprints[labels_key] = compute_labels_fingerprint(workspace, run_context)
        if state and state.labels == fingerprints[labels_key] and not should_retry:
            records.write_cache_entry(
                store,
                run,
                SCORING_STATE_FILE,
                msgspec.structs.replace(state, labels_revision=run_context.labels.number),
            )
            current_runs[run.id] = run
        else:
            stale.runs.append((run, f"{run.id} {run_context.labels.number}"))
    for pair in comparisons.list_pairs(store):
        baseline, candidate = current_runs.get(pair.a), current_runs.get(pair.b)
        cache_key = (
            compute_verdict_cache_key(workspace, baseline, candidate) if baseline and candidate else None
        )
        if (
            baseline
            and candidate
            and cache_key
            and (pair.materialised is None or pair.materialised.basis != cache_key)
        ):
            if attempts.is_run_in_use(store, baseline) or attempts.is_run_in_use(store, candidate):
                stale.has_deferred = True
            else:
                stale.pairs.append((baseline, candidate, f"{baseline.id} {candidate.id} {cache_key}"))
    return stale
