"""Executes a gate's run selections. Only this module starts or resumes its runs and tracks the spend cap."""

import dataclasses
from pathlib import Path

import msgspec

from eval_pipeline.errors import SnapshotMismatchError
from eval_pipeline.operations.gate.baselines import list_published_runs
from eval_pipeline.operations.gate.early_evidence import find_early_stop_obstacle, is_stopped_early
from eval_pipeline.operations.gate.evidence import find_edited_file
from eval_pipeline.operations.gate.run_facts import (
    RunQueries,
    find_model_change,
    is_run_completed,
    read_run_summary,
)
from eval_pipeline.operations.gate.run_selection import (
    Create,
    DriftFacts,
    Resume,
    Reuse,
    Unavailable,
    select_baseline,
    select_blocked_baseline,
    select_candidate,
    select_drift_baseline,
    select_partial_candidate,
    select_repeat_pair,
)
from eval_pipeline.operations.runs import preflight
from eval_pipeline.operations.runs.lifecycle import resume_run, start_run, wait_for_run
from eval_pipeline.operations.runs.run_options import RunOptions
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.formats.formatting import format_age
from eval_pipeline.reports.gate.findings import NoComparison
from eval_pipeline.snapshots.dependencies import DependencyChecker
from eval_pipeline.snapshots.outputs import invalidate_outputs
from eval_pipeline.store import files
from eval_pipeline.store.runs import attempts
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets.revisions import Revision


@dataclasses.dataclass
class NoRunPairError(Exception):
    result: NoComparison


def _require_available(selection: Reuse | Unavailable) -> Reuse:
    if isinstance(selection, Unavailable):
        raise NoRunPairError(NoComparison(selection.reason))
    return selection


def _require_completed(workspace: Workspace, run: Run) -> Run:
    attempt = attempts.read_attempt(workspace.store, run)
    if attempt.status != "completed":
        text = f"Run {run.id} is {attempt.status}. {attempt.reason} `evalpipe resume {run.id}` finishes it."
        raise NoRunPairError(NoComparison(text, a=run.id))
    return run


def _report_baseline(workspace: Workspace, run: Run, reason: str | None = None) -> None:
    text = f"The baseline is {run.id}, made {format_age(files.compute_age_seconds(run.created))}."
    workspace.notify(f"{text} {reason}" if reason else text)


@dataclasses.dataclass
class GateExecutor:
    """Every `execute` method may start or resume a billed run."""

    workspace: Workspace
    launcher: JobLauncher
    revision: Revision
    options: RunOptions
    early_stop: bool
    # Whether the candidate stands for the working tree, and not for a version that was named.
    is_working_tree: bool
    # For a baseline that shares the candidate's directory or version: the checkout to copy it from.
    baseline_source: Path | None
    # One cap covers all the runs that a gate makes.
    spent_usd: float = 0

    @property
    def _queries(self) -> RunQueries:
        return RunQueries(self.workspace, self.revision, self.options.repeats)

    def execute_pair(self, baseline: Version, candidate: Version, fresh: bool) -> tuple[Run, Run]:
        """Return the baseline and candidate runs for two different versions."""
        workspace, queries = self.workspace, self._queries
        stored_baseline = next(
            iter(queries.filter_baseline_runs(baseline, self._wait_for_runs(baseline))), None
        )
        obstacle = queries.find_obstacle(baseline, candidate, fresh)
        stored_candidate = None if fresh else self._wait_for_candidate(candidate)
        candidate_facts = queries.get_candidate_facts(candidate, stored_candidate, fresh)
        candidate_selection = select_candidate(candidate_facts)
        if isinstance(candidate_selection, Create):
            # Fail before the baseline's run is billed.
            preflight.check_version(workspace, candidate, self.options.calls.max_cost)

        if obstacle:
            blocked_facts = queries.get_blocked_baseline_facts(baseline, stored_baseline, obstacle)
            reuse = _require_available(select_blocked_baseline(blocked_facts))
            _report_baseline(workspace, reuse.run, reuse.reason)
            return reuse.run, self._execute_candidate(candidate, candidate_selection, reuse.run)

        baseline_run, is_reused = self._execute_baseline(baseline, stored_baseline, fresh)
        # The baseline's run may have revealed that the server's model changed.
        if isinstance(candidate_selection, Reuse) and not candidate.list_changed_files():
            model_change = find_model_change(workspace, candidate_selection.run)
            candidate_selection = select_candidate(
                dataclasses.replace(candidate_facts, model_change=model_change)
            )
        candidate_run = self._execute_candidate(candidate, candidate_selection, baseline_run)
        # So may the candidate's run.
        if is_reused and (
            is_run_completed(workspace, candidate_run) or is_stopped_early(workspace, candidate_run)
        ):
            baseline_run, is_reused = self._execute_baseline(baseline, baseline_run, fresh=False)
            # An early stop is valid only against the baseline run that ordered its cases.
            if not is_reused and not is_run_completed(workspace, candidate_run):
                self._resume_run(Resume(candidate_run))
        if is_reused:
            _report_baseline(workspace, baseline_run)
        return baseline_run, candidate_run

    def execute_drift_pair(self, live: Version) -> tuple[Run, Run]:
        """Return a reference run of the `live` version and a fresh run of it."""
        test_set_runs = self._queries.list_test_set_baselines(live)
        published_runs = list_published_runs(self.workspace, live, test_set_runs)
        current_input_runs = self._queries.filter_baseline_runs(live, self._wait_for_runs(live))
        facts = DriftFacts(tuple(published_runs), tuple(current_input_runs), tuple(test_set_runs))
        return self._execute_drift_check(live, select_drift_baseline(facts), fresh=False)

    def execute_repeat_pair(self, version: Version, fresh: bool) -> tuple[Run, Run]:
        """Return two runs of a `version` that is not live, as when a change does not affect the plan."""
        if fresh:
            return self._execute_drift_check(version, Create(fresh=True), fresh=True)
        baseline_runs = self._queries.filter_baseline_runs(version, self._wait_for_runs(version))
        facts = self._queries.get_repeat_facts(version, baseline_runs, self._wait_for_candidate(version))
        baseline_selection, candidate_selection = select_repeat_pair(facts)
        if isinstance(baseline_selection, Reuse) and isinstance(candidate_selection, Reuse):
            _report_baseline(self.workspace, baseline_selection.run)
            return baseline_selection.run, candidate_selection.run
        return self._execute_drift_check(version, baseline_selection, fresh=False)

    def _wait_for_runs(self, version: Version) -> list[Run]:
        """Wait for the newest matching run if it is active, then return the completed matching runs."""
        matching_runs = self._queries.list_matching_runs(version)
        for run in matching_runs[:1]:
            attempt = attempts.read_attempt(self.workspace.store, run)
            # A run queued for a daemon may never start, unless this gate relies on a daemon too.
            if attempt.status in attempts.ACTIVE_STATUSES and (
                self.launcher.uses_daemon or not attempt.awaits_daemon
            ):
                self.workspace.notify(f"Waiting for {run.id}, which is under way.")
                wait_for_run(self.workspace, run)
        return [run for run in matching_runs if is_run_completed(self.workspace, run)]

    def _wait_for_candidate(self, version: Version) -> Run | None:
        run, stale_message = self._queries.find_candidate_run(version, self._wait_for_runs(version))
        if stale_message:
            self.workspace.notify(stale_message)
        return run

    def _execute_drift_check(
        self, version: Version, selection: Reuse | Create, *, fresh: bool
    ) -> tuple[Run, Run]:
        queries = self._queries
        if isinstance(selection, Create) and (obstacle := queries.find_obstacle(version, version, fresh)):
            facts = queries.get_blocked_baseline_facts(version, None, obstacle)
            selection = _require_available(select_blocked_baseline(facts))
        if isinstance(selection, Reuse):
            baseline_run = selection.run
            _report_baseline(self.workspace, baseline_run)
        else:
            baseline_run = self._create_baseline_run(version, selection)
        # Answers from the application's own cache would hide any drift.
        if version.snapshot and version.root:
            invalidate_outputs(self.workspace.store, version.snapshot, version.root)
        return baseline_run, self._execute_candidate(
            version, Create(fresh=True), baseline_run, drift_against=baseline_run.id
        )

    def _execute_baseline(self, version: Version, completed_run: Run | None, fresh: bool) -> tuple[Run, bool]:
        """Return a completed baseline run, and whether it existed before this call."""
        selection = select_baseline(self._queries.get_baseline_facts(version, completed_run, fresh))
        match selection:
            case Reuse(run):
                return run, True
            case Resume(run):
                self._resume_run(selection)
                # Select again: the run may have become stale while it was resumed.
                return self._execute_baseline(version, _require_completed(self.workspace, run), fresh)
            case Create():
                return self._create_baseline_run(version, selection), False

    def _execute_candidate(
        self, version: Version, selection: Reuse | Create, baseline_run: Run, drift_against: str | None = None
    ) -> Run:
        if isinstance(selection, Reuse):
            return selection.run
        workspace = self.workspace
        if selection.reason:
            workspace.notify(selection.reason)
        # The baseline's run may have shown that a version which the two seemed to share uses more files.
        if self.is_working_tree and version.snapshot and (path := find_edited_file(workspace, version)):
            error = SnapshotMismatchError(f"{version} uses {path}, which has changed since it was saved.")
            error.spent_usd = self.spent_usd
            raise error
        early_stop, baseline = self.early_stop, workspace.get_run_context(baseline_run)
        if early_stop and (
            reason := find_early_stop_obstacle(
                workspace, baseline, version, self.revision.inputs, self.options.repeats
            )
        ):
            workspace.notify(f"The run cannot stop early, because {reason}.")
            early_stop = False

        facts = self._queries.get_partial_candidate_facts(
            version, baseline_run, fresh=selection.fresh, early_stop=early_stop
        )
        match select_partial_candidate(facts, selection):
            case Reuse(run):
                return run
            case Resume(run) as resume:
                self._resume_run(resume)
                return run
        if early_stop:
            workspace.notify("The candidate's run stops as soon as the gate's answer is settled.")
        early_against = baseline_run.id if early_stop else None
        run = self._create_run(version, selection, early_against=early_against, drift_against=drift_against)
        if early_stop and is_run_completed(workspace, run):
            workspace.notify(
                "It ran to the end: some answers failed or were Unsure, or no call could be saved."
            )
        return run

    def _create_baseline_run(self, version: Version, selection: Create) -> Run:
        if selection.reason:
            self.workspace.notify(selection.reason)
        if self.baseline_source:
            version = dataclasses.replace(version, root=self.baseline_source, is_isolated=True)
        return _require_completed(self.workspace, self._create_run(version, selection))

    def _create_run(
        self,
        version: Version,
        selection: Create,
        *,
        early_against: str | None = None,
        drift_against: str | None = None,
    ) -> Run:
        options = dataclasses.replace(
            self.options,
            calls=self._authorize_calls(version),
            reuse=self.options.reuse and not selection.fresh,
            early_against=early_against,
            drift_against=drift_against,
        )
        try:
            run = start_run(self.workspace, self.launcher, version, self.revision, options)
        except SnapshotMismatchError as error:
            error.spent_usd += self.spent_usd
            raise
        self.spent_usd += read_run_summary(self.workspace, run).cost_usd.total or 0
        if contradiction := DependencyChecker(self.workspace.store, version).find_contradiction(run):
            text = f"Another process made {run.id}, and {contradiction}. Give both one value."
            raise NoRunPairError(NoComparison(text))
        return run

    def _resume_run(self, selection: Resume) -> None:
        workspace, run = self.workspace, selection.run
        workspace.notify(selection.reason)
        calls = self._authorize_calls(workspace.get_run_context(run).version)
        previous_cost = read_run_summary(workspace, run).cost_usd.total or 0
        # A run's own cap includes what it has already spent.
        if calls.max_cost is not None:
            calls = msgspec.structs.replace(calls, max_cost=calls.max_cost + previous_cost)
        total_cost = resume_run(workspace, self.launcher, run.id, calls).cost_usd.total or 0
        self.spent_usd += total_cost - previous_cost

    def _authorize_calls(self, version: Version) -> CallOptions:
        """Run the preflight check for `version`, and return call options with the remaining spend cap."""
        calls = self.options.calls
        preflight.check_version(self.workspace, version, calls.max_cost)
        if calls.max_cost is None:
            return calls
        if self.spent_usd >= calls.max_cost:
            text = f"The cap of ${calls.max_cost:g} was spent before {version} was run. Gate again to go on."
            raise NoRunPairError(NoComparison(text))
        return msgspec.structs.replace(calls, max_cost=calls.max_cost - self.spent_usd)
