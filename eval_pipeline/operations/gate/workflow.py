"""The `gate` operation: creates any missing baseline or candidate run, and compares the two."""

import dataclasses
from contextlib import ExitStack
from pathlib import Path

from eval_pipeline.errors import InputError
from eval_pipeline.names import is_file_argument
from eval_pipeline.operations.drafts import read_draft_at_ref, retry_on_mismatch
from eval_pipeline.operations.gate.baselines import (
    find_rerun_obstacle,
    list_evidence_pairs,
    list_retitled_pairs,
)
from eval_pipeline.operations.gate.evidence import check_gate_settings, find_edited_file, has_been_live
from eval_pipeline.operations.gate.executor import GateExecutor, NoRunPairError
from eval_pipeline.operations.gate.publication import find_earlier_failure
from eval_pipeline.operations.gate.run_comparison import compute_verified_comparison, prepare_pair
from eval_pipeline.operations.plans import resolve_version
from eval_pipeline.operations.runs import preflight
from eval_pipeline.operations.runs.lifecycle import validate_and_save_inputs
from eval_pipeline.operations.runs.run_options import RunOptions
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.plans.snapshot import Observation
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.formats.formatting import join_with_and
from eval_pipeline.reports.gate.findings import Comparison, NoComparison
from eval_pipeline.snapshots.matching import has_modified_files
from eval_pipeline.snapshots.refs import is_settings_path, list_ignored_inputs
from eval_pipeline.store import events
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import comparisons
from eval_pipeline.test_sets.reading import ReadOptions


def gate_plan(
    workspace: Workspace,
    launcher: JobLauncher,
    plan: str,
    test_set: str,
    reading: ReadOptions,
    options: RunOptions,
    *,
    against: str | None = None,
    against_ref: str | None = None,
    fresh: bool = False,
    early_stop: bool = False,
) -> Comparison | NoComparison:
    if against_ref is not None and against is not None:
        raise InputError("--against and --against-ref both name the baseline. Keep one.")
    if against_ref is not None and not is_file_argument(plan):
        raise InputError(
            f"--against-ref reads the plan's file at that ref, and {plan} is no file. Give its path."
        )

    def attempt_gate(spent_usd: float) -> Comparison | NoComparison:
        with ExitStack() as resources:
            candidate = resolve_version(workspace, plan)
            if against_ref is not None:
                baseline: Version | None = read_draft_at_ref(workspace, Path(plan), against_ref, resources)
            elif against:
                baseline = resolve_version(workspace, against, candidate.directory)
            else:
                baseline = workspace.get_live_version(candidate.plan.name)
            if baseline is None:
                return NoComparison(
                    f"No version of {candidate.plan.name} is live, so there is nothing to compare with. Give "
                    f"--against OLD, or make a first version live with `evalpipe publish {plan} --first`."
                )
            if candidate.lacks_snapshot and candidate.digest != baseline.digest:
                return NoComparison(
                    f"{candidate} was saved by eval-pipeline 0.1.0, which kept no record of what its "
                    "functions import, so no run of it is evidence. Gate the plan's file instead."
                )
            _check_versions(workspace, baseline, candidate, options, is_at_ref=against_ref is not None)
            baseline_root = baseline.root
            (baseline, candidate), revision = validate_and_save_inputs(
                workspace, [baseline, candidate], test_set, reading
            )
        baseline = _isolate_baseline(workspace, baseline, candidate)
        needs_copy = against_ref is not None or _shares_version_only(baseline, candidate, baseline_root)
        executor = GateExecutor(
            workspace,
            launcher,
            revision,
            options.deduct_cost(spent_usd),
            early_stop,
            is_working_tree=is_file_argument(plan),
            baseline_source=baseline_root if needs_copy else None,
        )
        result = _compare_versions(executor, baseline, candidate, fresh)
        return (
            result
            if against_ref is None
            else _check_ignored_files(workspace, result, baseline, candidate, against_ref)
        )

    return retry_on_mismatch(workspace, attempt_gate)


def _check_versions(
    workspace: Workspace, baseline: Version, candidate: Version, options: RunOptions, *, is_at_ref: bool
) -> None:
    """Reject invalid drafts before anything is saved. A draft at a git ref cannot run until it is saved."""
    check_gate_settings(workspace, baseline, candidate)
    if not candidate.number:
        preflight.check_version(workspace, candidate, options.calls.max_cost)
    elif path := find_edited_file(workspace, candidate):
        workspace.notify(f"This tests {candidate} as it was saved. {path} has changed since.")
    if not (baseline.number or is_at_ref or find_rerun_obstacle(workspace, baseline, candidate)):
        preflight.check_version(workspace, baseline, options.calls.max_cost)


def _isolate_baseline(workspace: Workspace, baseline: Version, candidate: Version) -> Version:
    """Record the candidate's checkout as an alias, and use it as the baseline's root if that is missing."""
    if baseline.digest == candidate.digest:
        return candidate
    if not (baseline.snapshot and baseline.root and candidate.root) or baseline.root == candidate.root:
        return baseline
    baseline.snapshot.refresh()
    baseline.snapshot.add_observation(Observation("alias", str(candidate.root)))
    if not baseline.root.is_dir():
        directory = candidate.root / baseline.snapshot.record.plan_directory
        baseline = dataclasses.replace(baseline, directory=directory, root=candidate.root)
        versions.write_locations(workspace.store, baseline)
    return baseline


def _shares_version_only(baseline: Version, candidate: Version, baseline_root: Path | None) -> bool:
    """Return whether both are one version from different trees, which may differ in an unobserved file."""
    if not (baseline.snapshot and baseline_root and baseline.digest == candidate.digest):
        return False
    return baseline_root != candidate.root or has_modified_files(baseline.snapshot, baseline_root)


def _check_ignored_files(
    workspace: Workspace, result: Comparison | NoComparison, baseline: Version, candidate: Version, ref: str
) -> Comparison | NoComparison:
    """Reject a pass that used a git-ignored file, which may have been built from the candidate's code."""
    if not (isinstance(result, Comparison) and result.passes and baseline.snapshot):
        return result
    paths = list_ignored_inputs(baseline.snapshot)
    declared = candidate.snapshot.record.declared_paths if candidate.snapshot else []
    if generated_paths := [path for path in paths if path not in declared and not is_settings_path(path)]:
        text = (
            f"The baseline used {generated_paths[0]} of the working tree, "
            f"as git ignores it and {ref} has no copy. "
            "If both versions should share it, list it under `files`. If it is built from the code, build it "
            "in a second checkout and use --against."
        )
        return NoComparison(text, a=result.a, b=result.b)
    if paths:
        workspace.notify(
            f"Both versions used the working tree's {join_with_and(paths[:5])}, which git ignores."
        )
    return result


def _compare_versions(
    executor: GateExecutor, baseline: Version, candidate: Version, fresh: bool
) -> Comparison | NoComparison:
    workspace, launcher, revision = executor.workspace, executor.launcher, executor.revision
    store, name = workspace.store, candidate.plan.name
    live = workspace.get_live_version(name)
    if comparisons.is_gate_locked(store, name, revision.set):
        workspace.notify(f"Waiting for another gate of {name} on {revision.set}, whose runs may serve.")
    with comparisons.lock_gate(store, name, revision.set):
        try:
            if baseline.digest != candidate.digest:
                baseline_run, candidate_run = executor.execute_pair(baseline, candidate, fresh)
            elif live and live.digest == candidate.digest:
                baseline_run, candidate_run = executor.execute_drift_pair(candidate)
            else:
                baseline_run, candidate_run = executor.execute_repeat_pair(candidate, fresh)
        except NoRunPairError as error:
            return error.result
        finally:
            events.record_activity(store)
        comparisons.record_pair(store, baseline_run.id, candidate_run.id)
        if launcher.uses_daemon:
            prepare_pair(workspace, launcher, baseline_run, candidate_run)
        else:
            launcher.execute_comparison(baseline_run, candidate_run)
        comparison = compute_verified_comparison(workspace, baseline_run, candidate_run)
    if (
        comparison.passes
        and live
        and live.digest == baseline.digest
        and not has_been_live(workspace, candidate)
    ):
        earlier_pairs = list_evidence_pairs(workspace, live, candidate).get(revision.set, [])[:-1]
        earlier_pairs += list_retitled_pairs(workspace, live, candidate).get(revision.set, [])
        if failure := find_earlier_failure(workspace, earlier_pairs):
            workspace.notify(f"`evalpipe publish` will refuse this version. {failure}")
    return comparison
