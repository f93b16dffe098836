"""Queries that gather the facts for `run_selection`. None of them starts, resumes or waits for a run."""

from dataclasses import dataclass, replace

from eval_pipeline.analysis.runs.summary import RunSummary, summarise_run
from eval_pipeline.operations.gate.baselines import (
    find_dependency_obstacle,
    find_rerun_obstacle,
    list_baseline_runs,
)
from eval_pipeline.operations.gate.early_evidence import is_decided_early, is_stopped_early
from eval_pipeline.operations.gate.evidence import (
    explain_stale_runs,
    has_been_live,
    list_current_runs,
    list_version_runs,
)
from eval_pipeline.operations.gate.run_comparison import compute_comparison
from eval_pipeline.operations.gate.run_selection import (
    BaselineFacts,
    BlockedBaselineFacts,
    CandidateFacts,
    PartialCandidateFacts,
    RepeatFacts,
)
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.formats.formatting import format_age
from eval_pipeline.store import files
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import attempts, records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets.revisions import Revision

_SECONDS_PER_DAY = 86_400


def is_run_completed(workspace: Workspace, run: Run) -> bool:
    return attempts.read_attempt(workspace.store, run).status == "completed"


def read_run_summary(workspace: Workspace, run: Run) -> RunSummary:
    return summarise_run(workspace.store, workspace.get_run_context(run))


def find_model_change(workspace: Workspace, run: Run) -> str | None:
    """Describe the change, if the newest run on the endpoint of `run` was served by another model."""
    store = workspace.store

    def read_endpoint(stored_run: Run) -> tuple[str, str] | None:
        return versions.read_version(store, stored_run.plan, stored_run.version).plan.target.endpoint

    endpoint = read_endpoint(run)
    for newer_run in records.read_all_runs(store) if endpoint else ():
        if newer_run.created > run.created and read_endpoint(newer_run) == endpoint:
            current_models = read_run_summary(workspace, newer_run).served_models
            previous_models = read_run_summary(workspace, run).served_models
            if current_models and previous_models:
                new_models = [model for model in current_models if model not in previous_models]
                return f"the server now names the model {new_models[0]!r}" if new_models else None
    return None


def _find_stale_reason(workspace: Workspace, run: Run) -> str | None:
    age_seconds = files.compute_age_seconds(run.created)
    if age_seconds > workspace.settings.get_plan(run.plan).gate.baseline_days * _SECONDS_PER_DAY:
        return f"{run.id} was made {format_age(age_seconds)}"
    return find_model_change(workspace, run)


@dataclass(frozen=True)
class RunQueries:
    """Queries for one test set revision. A fact that cannot affect the selection is not computed."""

    workspace: Workspace
    revision: Revision
    repeats: int

    def list_matching_runs(self, version: Version) -> list[Run]:
        """Return the runs on the revision's inputs with at least `repeats` repeats, newest first."""
        return [
            run
            for run in list_version_runs(self.workspace, version)
            if (run.set, run.inputs) == (self.revision.set, self.revision.inputs)
            and run.repeats >= self.repeats
        ]

    def list_test_set_baselines(self, version: Version) -> list[Run]:
        return [run for run in list_baseline_runs(self.workspace, version) if run.set == self.revision.set]

    def filter_baseline_runs(self, version: Version, completed_runs: list[Run]) -> list[Run]:
        return [run for run in list_baseline_runs(self.workspace, version) if run in completed_runs]

    def find_candidate_run(
        self, version: Version, completed_runs: list[Run]
    ) -> tuple[Run | None, str | None]:
        """Return the newest current run or, if all `completed_runs` are stale, a message that says why."""
        if current_runs := list_current_runs(self.workspace, version, completed_runs):
            return current_runs[0], None
        return None, explain_stale_runs(self.workspace, version, completed_runs)

    def find_obstacle(self, baseline: Version, candidate: Version, fresh: bool) -> str | None:
        """Return the reason why `baseline` must not be run now, if any."""
        if obstacle := find_rerun_obstacle(self.workspace, baseline, candidate):
            return obstacle
        # A version that was never live has no environment of its own, beyond that of a stored run.
        if has_been_live(self.workspace, baseline) or (not fresh and self.list_test_set_baselines(baseline)):
            return find_dependency_obstacle(self.workspace, baseline)
        return None

    def get_baseline_facts(self, version: Version, completed_run: Run | None, fresh: bool) -> BaselineFacts:
        if fresh:
            return BaselineFacts(fresh=True)
        run = completed_run or self._find_partial_run(version)
        if run is None:
            return BaselineFacts()
        stale_reason = _find_stale_reason(self.workspace, run)
        return BaselineFacts(run=run, is_partial=completed_run is None, stale_reason=stale_reason)

    def get_blocked_baseline_facts(
        self, version: Version, completed_run: Run | None, obstacle: str
    ) -> BlockedBaselineFacts:
        run = completed_run or next(iter(self.list_test_set_baselines(version)), None)
        facts = BlockedBaselineFacts(str(version), self.revision.set, obstacle, run, version.lacks_snapshot)
        if run or version.lacks_snapshot:
            return facts
        other_runs = list_baseline_runs(self.workspace, version)
        if other_runs and obstacle == find_dependency_obstacle(self.workspace, version):
            return replace(facts, drift_check_set=other_runs[0].set)
        return facts

    def get_candidate_facts(self, version: Version, completed_run: Run | None, fresh: bool) -> CandidateFacts:
        """Leave `model_change` unset, because the baseline's run may yet reveal one."""
        has_newer_early_decision = completed_run is not None and any(
            run.created > completed_run.created and is_decided_early(self.workspace, run)
            for run in list_current_runs(self.workspace, version, self.list_matching_runs(version))
        )
        return CandidateFacts(fresh, completed_run, has_newer_early_decision)

    def get_partial_candidate_facts(
        self, version: Version, baseline_run: Run, *, fresh: bool, early_stop: bool
    ) -> PartialCandidateFacts:
        run = None if fresh else self._find_partial_run(version)
        if run is None:
            return PartialCandidateFacts()
        is_decisive = early_stop and bool(compute_comparison(self.workspace, baseline_run, run).early)
        return PartialCandidateFacts(run, is_decisive)

    def get_repeat_facts(
        self, version: Version, baseline_runs: list[Run], candidate_run: Run | None
    ) -> RepeatFacts:
        is_blocked = not baseline_runs and self.find_obstacle(version, version, fresh=False)
        fallback_run = next(iter(self.list_test_set_baselines(version)), None) if is_blocked else None
        return RepeatFacts(tuple(baseline_runs), candidate_run, fallback_run)

    def _find_partial_run(self, version: Version) -> Run | None:
        stopped_runs = [
            run
            for run in self.list_matching_runs(version)
            if is_stopped_early(self.workspace, run) and not run.drift_against
        ]
        return next(iter(list_current_runs(self.workspace, version, stopped_runs)), None)
