"""Which runs are valid baselines for a version, and whether it may be rerun as one."""

from collections import defaultdict

from eval_pipeline.operations.gate.early_evidence import is_decided_early
from eval_pipeline.operations.gate.evidence import (
    find_unavailable_file,
    has_been_live,
    list_completed_runs,
    list_current_runs,
    list_version_runs,
)
from eval_pipeline.operations.gate.run_comparison import compute_comparison
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.snapshots.dependencies import DependencyChecker, have_conflicting_dependencies
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import attempts, comparisons
from eval_pipeline.store.runs.dependencies import read_dependencies
from eval_pipeline.store.runs.records import Run


def list_published_runs(workspace: Workspace, version: Version, runs: list[Run]) -> list[Run]:
    """Return those of `runs` that `version` was published with, latest publish first."""
    by_id = {run.id: run for run in runs}
    history = reversed(versions.list_publishes(workspace.store, version.plan.name))
    return [by_id[evidence.b] for publish in history for evidence in publish.evidence if evidence.b in by_id]


def _has_passed_drift_check(workspace: Workspace, earlier: Run | None, run: Run) -> bool:
    if earlier is None:
        return False
    comparison = compute_comparison(workspace, earlier, run)
    return comparison.passes or {violation.cause for violation in comparison.objections} == {"few_pairs"}


def list_baseline_runs(workspace: Workspace, version: Version) -> list[Run]:
    """Return the completed runs that show how `version` behaved, newest first.

    A run that failed a drift check does not. Once the version has been live, neither does one with other
    dependencies than it went live with, until a drift check has passed with those.
    """
    store, runs = workspace.store, list_completed_runs(workspace, version)
    by_id = {run.id: run for run in runs}
    compared_with = {
        candidate: baseline
        for baseline, candidate in comparisons.list_pair_ids(store)
        if baseline in by_id and candidate in by_id
    }
    # Runs of store format 1 have no dependencies, and are the only ones known to be of the version's code.
    original_sets = {run.set for run in runs if version.lacks_snapshot and not read_dependencies(store, run)}
    was_live = has_been_live(workspace, version)
    references = list_published_runs(workspace, version, runs)[:1]
    accepted: dict[str, Run] = {}
    for run in reversed(runs):
        earlier_id = run.drift_against or compared_with.get(run.id)
        is_drift_check = earlier_id is not None and (
            earlier_id not in by_id or by_id[earlier_id].created < run.created
        )
        if is_drift_check and not _has_passed_drift_check(workspace, accepted.get(earlier_id or ""), run):
            continue
        if run.set in original_sets and read_dependencies(store, run) and not is_drift_check:
            continue
        if (
            was_live
            and references
            and all(have_conflicting_dependencies(store, run, reference) for reference in references)
        ):
            if not is_drift_check and run not in references:
                continue
            references.append(run)
        references = references or [run]
        accepted[run.id] = run
    return list(reversed(accepted.values()))


def find_dependency_obstacle(workspace: Workspace, baseline: Version) -> str | None:
    """Describe the dependency that has changed since the latest run of `baseline`, if any."""
    checker = DependencyChecker(workspace.store, baseline)
    changes = [checker.find_change(run) for run in list_baseline_runs(workspace, baseline)[:1]]
    return changes[0] if changes else None


def find_rerun_obstacle(workspace: Workspace, baseline: Version, candidate: Version) -> str | None:
    """Return the reason why running `baseline` now would not execute its code, if any."""
    if baseline.lacks_snapshot:
        return "it was saved by eval-pipeline 0.1.0, which kept no record of what its functions import"
    if path := find_unavailable_file(workspace, baseline):
        return f"the file behind {path!r} has changed, and no copy is stored"
    baseline_target, candidate_target = baseline.plan.target, candidate.plan.target
    if baseline_target.endpoint and candidate_target.endpoint:
        # A chat server tells models apart by name; any other URL is one deploy.
        is_same_service = baseline_target.endpoint == candidate_target.endpoint or (
            baseline_target.is_single_deployment
            and baseline_target.endpoint[0] == candidate_target.endpoint[0]
        )
    else:
        # A function's `release` marks a change outside its files.
        is_same_function = (
            bool(baseline_target.functions) and baseline_target.functions == candidate_target.functions
        )
        is_same_service = is_same_function and baseline.directory == candidate.directory
    return (
        "its target now serves another release"
        if is_same_service and baseline_target.release != candidate_target.release
        else None
    )


def list_evidence_pairs(
    workspace: Workspace, live: Version, candidate: Version
) -> dict[str, list[tuple[Run, Run]]]:
    """Return run pairs by test set, oldest first.

    Each run is paired with the other version's latest earlier run, or else with its first run.
    """
    baselines = {run.id: run for run in list_baseline_runs(workspace, live)}
    current = list_current_runs(workspace, candidate, list_version_runs(workspace, candidate))
    completed = [run for run in current if attempts.read_attempt(workspace.store, run).status == "completed"]
    sides = [(run, side) for side, runs in enumerate((baselines.values(), completed)) for run in runs]
    seen: dict[tuple[str, str], tuple[list[Run], list[Run]]] = defaultdict(lambda: ([], []))
    pairs: dict[str, list[tuple[Run, Run]]] = defaultdict(list)
    for run, side in sorted(sides, key=lambda entry: entry[0].created):
        same_side, other_side = seen[run.set, run.inputs][side], seen[run.set, run.inputs][1 - side]
        for partner in other_side[-1:] if same_side else other_side:
            pairs[run.set].append((partner, run) if side else (run, partner))
        same_side.append(run)
    # A run that stopped early is evidence only against the baseline that set the order of its cases.
    for run in current:
        if run.early_against in baselines and is_decided_early(workspace, run):
            pairs[run.set].append((baselines[run.early_against], run))
    return {
        name: sorted(set_pairs, key=lambda pair: max(run.created for run in pair))
        for name, set_pairs in pairs.items()
    }


def list_retitled_pairs(
    workspace: Workspace, live: Version, candidate: Version
) -> dict[str, list[tuple[Run, Run]]]:
    """Return the pairs of the versions that differ from `candidate` only in `description` and titles."""
    store, name = workspace.store, candidate.plan.name
    saved = (
        versions.read_version(store, name, number) for number in versions.list_version_numbers(store, name)
    )
    retitled = {other.digest: other for other in saved if other.behavior_digest == candidate.behavior_digest}
    pairs: dict[str, list[tuple[Run, Run]]] = defaultdict(list)
    for other in retitled.values():
        if other.digest not in (candidate.digest, live.digest):
            for test_set, set_pairs in list_evidence_pairs(workspace, live, other).items():
                pairs[test_set] += set_pairs
    return pairs
