"""Starting, resuming and cancelling runs."""

import time
from collections.abc import Sequence
from contextlib import nullcontext

import msgspec

from eval_pipeline.analysis.runs.summary import RunSummary, summarise_run
from eval_pipeline.errors import InputError, NoEvidenceError, SnapshotMismatchError
from eval_pipeline.names import is_file_argument
from eval_pipeline.operations.drafts import retry_on_mismatch
from eval_pipeline.operations.gate.evidence import find_edited_file
from eval_pipeline.operations.plans import ensure_saved, resolve_version
from eval_pipeline.operations.runs import preflight, run_state
from eval_pipeline.operations.runs.batch_prefetch import enable_prefetch
from eval_pipeline.operations.runs.rescoring import rescore_run
from eval_pipeline.operations.runs.run_options import RunOptions
from eval_pipeline.operations.test_sets.sets import open_argument_draft
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.runs.summary import format_run_start
from eval_pipeline.reports.test_sets.sets import format_set_saved
from eval_pipeline.runner.pending_work import PendingWork
from eval_pipeline.runner.reuse import reuse_answers
from eval_pipeline.runtime.sessions import keep_sessions, open_session, release_session
from eval_pipeline.snapshots.dependencies import ALL_KINDS
from eval_pipeline.store.runs import attempts, records
from eval_pipeline.store.runs.attempts import ACTIVE_STATUSES
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.revisions import Revision
from eval_pipeline.test_sets.reading import ReadOptions

_POLL_SECONDS = 0.1


def validate_and_save_inputs(
    workspace: Workspace, drafts: Sequence[Version], test_set: str, reading: ReadOptions
) -> tuple[list[Version], Revision]:
    """Validate `drafts` against `test_set`, then save those that were provided as files."""
    if reading != ReadOptions() and not is_file_argument(test_set):
        raise InputError(
            f"{test_set} is a saved set. Give the options for its columns to `evalpipe set import`."
        )
    with open_argument_draft(workspace, test_set, reading) as draft:
        notes = [
            note
            for version in drafts
            for note in preflight.check_compatibility(workspace, version, draft.revision)
        ]
        saved = draft.save_revision()
    if saved.new_revision:
        workspace.notify(format_set_saved(saved))
    versions = [ensure_saved(workspace, version) for version in drafts]
    for note in dict.fromkeys(notes):
        workspace.notify(note)
    return versions, draft.revision


def run_plan(
    workspace: Workspace,
    launcher: JobLauncher,
    plan: str,
    test_set: str,
    reading: ReadOptions,
    options: RunOptions,
) -> RunSummary:
    def attempt_run(spent_usd: float) -> Run:
        draft, remaining_options = resolve_version(workspace, plan), options.deduct_cost(spent_usd)
        preflight.check_version(workspace, draft, options.calls.max_cost)
        (version,), revision = validate_and_save_inputs(workspace, [draft], test_set, reading)
        return start_run(workspace, launcher, version, revision, remaining_options)

    return summarise_run(
        workspace.store, workspace.get_run_context(retry_on_mismatch(workspace, attempt_run))
    )


def start_run(
    workspace: Workspace, launcher: JobLauncher, version: Version, revision: Revision, options: RunOptions
) -> Run:
    """Create and execute a run. `version` must have passed the preflight checks."""
    store = workspace.store
    concurrency = options.calls.concurrency or workspace.settings.calls.concurrency
    run = records.build_run(
        version,
        revision,
        repeats=options.repeats,
        reuse=options.reuse,
        concurrency=concurrency,
        batch_size=options.batch_size
        or workspace.settings.compute_batch_size(revision.cases * options.repeats),
    )
    run = msgspec.structs.replace(
        run, early_against=options.early_against, drift_against=options.drift_against
    )
    known_mismatches = version.snapshot.get_paths("mismatch") if version.snapshot else set()
    if path := find_edited_file(workspace, version):
        workspace.notify(f"{version} runs from its stored files, since {path} has changed.")
    with run_state.AttemptLocks(store, run) as locks:
        # Deleting a set takes this lock, and then sees the run.
        with revisions.lock_test_set(store, revision.set):
            workspace.get_revision(str(revision))
            locks.acquire_launch_lock()
            locks.start_attempt(options.calls, for_daemon=launcher.uses_daemon)
            records.commit_run(store, run)
        context, token = _prepare_attempt(workspace, run)
        locks.release_to_steps()
        _execute_attempt(workspace, launcher, context, token)
    if version.snapshot and (paths := version.snapshot.get_paths("mismatch") - known_mismatches):
        _abandon_run(workspace, run, min(paths))
    return run


def _abandon_run(workspace: Workspace, run: Run, path: str) -> None:
    """The caller starts again, so this run is not left for anyone to resume."""
    run_state.abandon_run(workspace.store, run)
    error = SnapshotMismatchError(
        f"{run.plan}@{run.version} uses {path}, which has changed since it was saved."
    )
    error.spent_usd = summarise_run(workspace.store, workspace.get_run_context(run)).cost_usd.total or 0
    raise error


def _prepare_attempt(workspace: Workspace, run: Run) -> tuple[RunContext, str]:
    """Copy reusable answers, and return the run's context and the attempt's token.

    The caller holds the launch lock, so that a daemon cannot request the answers being copied.
    """
    store, context = workspace.store, workspace.get_run_context(run)
    attempt = attempts.read_attempt(store, run)
    work = PendingWork(
        store, context, list(context.version.metrics.values()), calls_target=True, launch=attempt.number
    )
    with store.open_database() as db:
        reused = reuse_answers(work, db) if run.reuse else None
        workspace.notify(format_run_start(context, work.count_items(db), reused))
    return context, attempt.token


def _execute_attempt(workspace: Workspace, launcher: JobLauncher, context: RunContext, token: str) -> None:
    store, run, version = workspace.store, context.run, context.version
    # Batches in this process share the workers that the checks started. Two runs never do.
    with nullcontext() if launcher.uses_daemon or workspace.settings.celery else open_session(store, version):
        release_session(store, version)
        with enable_prefetch(store, run, token):
            launcher.execute_run(run)


def resume_run(
    workspace: Workspace, launcher: JobLauncher, argument: str | None, calls: CallOptions
) -> RunSummary:
    store = workspace.store
    run = workspace.get_run(argument) if argument else _find_resumable_run(workspace)
    run_context = workspace.get_run_context(run)
    with keep_sessions(), run_state.AttemptLocks(store, run) as locks:
        locks.acquire_launch_lock()
        attempt = attempts.read_attempt(store, run)
        if attempt.is_claimed:
            locks.release_launch_lock()
            workspace.notify(f"Another process is working on {run.id}.")
            if not launcher.uses_daemon:
                wait_for_run(workspace, run)
        elif (
            has_pending := summarise_run(store, run_context).has_cases_left
        ) or attempt.status != "completed":
            try:
                if has_pending:
                    preflight.check_version(
                        workspace, run_context.version, calls.merge_with_defaults(attempt.options).max_cost
                    )
                    preflight.require_same_dependencies(workspace, run_context.version, run, ALL_KINDS)
            except InputError, NoEvidenceError:
                # A label fix can leave outputs to judge again, which does not need the target.
                if attempt.status != "completed" or not _has_unscored_outputs(workspace, run_context):
                    raise
                locks.release_launch_lock()
                workspace.notify(
                    f"The target of {run_context.version} cannot be called, so only its outputs are scored."
                )
                return rescore_run(workspace, run)
            locks.start_attempt(calls, for_daemon=launcher.uses_daemon)
            context, token = _prepare_attempt(workspace, run)
            locks.release_to_steps()
            _execute_attempt(workspace, launcher, context, token)
        else:
            workspace.notify(f"{run.id} has no cases left.")
    return summarise_run(store, workspace.get_run_context(run))


def _has_unscored_outputs(workspace: Workspace, run_context: RunContext) -> bool:
    with workspace.store.open_database() as db:
        return (
            PendingWork(
                workspace.store, run_context, list(run_context.version.metrics.values()), calls_target=False
            )
            .count_items(db)
            .items
            > 0
        )


def _find_resumable_run(workspace: Workspace) -> Run:
    store = workspace.store
    for run in records.read_all_runs(store):
        completed = attempts.read_attempt(store, run).status == "completed"
        if not completed or summarise_run(store, workspace.get_run_context(run)).has_cases_left:
            return run
    raise InputError("No run has cases left. `evalpipe runs` lists the runs.")


def wait_for_run(workspace: Workspace, run: Run, seconds: float = float("inf")) -> None:
    deadline = time.monotonic() + seconds
    while (
        attempts.read_attempt(workspace.store, run).status in ACTIVE_STATUSES and time.monotonic() < deadline
    ):
        time.sleep(_POLL_SECONDS)


def cancel_run(workspace: Workspace, argument: str, by: str) -> RunSummary:
    """Request cancellation, and wait while the run stores the results of calls in flight."""
    store, run = workspace.store, workspace.get_run(argument)
    status = run_state.cancel_if_active(store, run, f"{by} cancelled it.")
    if status not in ACTIVE_STATUSES:
        workspace.notify(f"{run.id} is already {status}.")
    wait_for_run(workspace, run, seconds=30)
    return summarise_run(store, workspace.get_run_context(run))
