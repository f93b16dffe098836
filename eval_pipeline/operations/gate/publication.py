"""Publication of a version, based on stored evidence."""

from typing import NamedTuple

import msgspec

from eval_pipeline.analysis.gate.rules import GateOutcome
from eval_pipeline.errors import InputError
from eval_pipeline.operations.gate.baselines import (
    find_dependency_obstacle,
    find_rerun_obstacle,
    list_evidence_pairs,
    list_retitled_pairs,
)
from eval_pipeline.operations.gate.evidence import (
    explain_stale_runs,
    find_edited_file,
    has_been_live,
    list_completed_runs,
)
from eval_pipeline.operations.gate.run_comparison import compute_comparison, compute_verified_comparison
from eval_pipeline.operations.plans import ensure_saved, resolve_version
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.gate.findings import (
    Comparison,
    format_detectable_drop,
    format_gate_reason,
    format_suggested_fix,
)
from eval_pipeline.reports.plans import PublishResult
from eval_pipeline.store import events, files
from eval_pipeline.store.events import AlertEvent
from eval_pipeline.store.plans import versions
from eval_pipeline.store.plans.versions import PublishEvidence, PublishRecord
from eval_pipeline.store.runs.records import Run

_GATES_BY_SEVERITY: tuple[GateOutcome, ...] = ("block", "review", "no_evidence", "pass")


class PublishAssessment(msgspec.Struct):
    gate: GateOutcome
    passes: bool
    sentences: list[str]
    comparisons: list[Comparison]


class _PublishFinding(NamedTuple):
    gate: GateOutcome
    passes: bool
    text: str


def publish_version(
    workspace: Workspace, plan: str, *, first: bool = False, force: bool = False, reason: str = ""
) -> PublishResult:
    if force and not reason.strip():
        raise InputError("--force needs --reason TEXT, which is kept in the plan's history.")
    candidate = ensure_saved(workspace, resolve_version(workspace, plan))
    name = candidate.plan.name
    with versions.lock_plan(workspace.store, name):
        live = workspace.get_live_version(name)
        result = PublishResult(plan=name, version=candidate.number, live=live.number if live else None)
        if live is None and first:
            result.how = "first"
        elif live is None:
            result.gate = "no_evidence"
            result.sentences = [
                f"No version of {name} is live, so nothing shows that this one is no worse. "
                "If it is the first, add --first."
            ]
        elif live.number == candidate.number:
            result.headline = f"Version {live.number} is already live."
            return result
        elif has_been_live(workspace, candidate):
            result.how, result.sentences = "back", ["It has been live before, so it needs no new evidence."]
        else:
            assessment = assess_candidate(workspace, live, candidate)
            result.gate, result.sentences = assessment.gate, assessment.sentences
            result.evidence = [
                PublishEvidence(comparison.set, comparison.a, comparison.b, msgspec.to_builtins(comparison))
                for comparison in assessment.comparisons
            ]
            result.how = "gate" if assessment.passes else "forced" if force else None
        _apply_publish(workspace, result, reason.strip())
    if result.published and (path := find_edited_file(workspace, candidate)):
        workspace.notify(f"The file behind {path!r} no longer matches {candidate}. Deploy the one that does.")
    return result


def _apply_publish(workspace: Workspace, result: PublishResult, reason: str) -> None:
    if result.how is None:
        result.headline = f"Keep version {result.live} live." if result.live else "Nothing was published."
        return
    record = PublishRecord(
        plan=result.plan,
        version=result.version,
        previous=result.live,
        how=result.how,
        gate=result.gate,
        reason=reason,
        sentences=result.sentences,
        evidence=result.evidence,
        author=files.get_author(),
        time=files.get_timestamp(),
    )
    versions.record_publish(workspace.store, record)
    by_force = ", by force" if result.how == "forced" else ""
    result.published, result.live = True, result.version
    result.headline = f"Version {result.version} of {result.plan} is live{by_force}."
    text = f"{result.headline} {record.author} published it{f': {reason}' if reason else '.'}"
    key = f"published {result.plan} {record.time}"
    events.record_event(workspace.store, AlertEvent(key=key, kind="published", text=text, plan=result.plan))


def assess_candidate(workspace: Workspace, live: Version, candidate: Version) -> PublishAssessment:
    """Assess from stored runs whether `candidate` may replace `live`."""
    settings = workspace.settings.get_plan(candidate.plan.name).gate
    pairs = list_evidence_pairs(workspace, live, candidate)
    findings: list[_PublishFinding] = []
    too_small: list[str] = []
    comparisons = []
    for name, (*earlier_pairs, latest_pair) in sorted(pairs.items()):
        comparison = compute_verified_comparison(workspace, *latest_pair)
        comparisons.append(comparison)
        # A small test set without a regression is inconclusive.
        if name not in settings.required_sets and {
            violation.cause for violation in comparison.objections
        } == {"few_pairs"}:
            too_small.append(format_gate_reason(comparison))
        else:
            detail = (
                format_detectable_drop(comparison, settings)
                if comparison.passes
                else format_suggested_fix(comparison)
            )
            if comparison.passes and comparison.early:
                detail += (
                    " Its run stopped early, and later gates need a full one as their baseline: "
                    f"`evalpipe resume {comparison.b}` makes it, until its target or dependencies change."
                )
            text = f"{format_gate_reason(comparison)} {detail}".rstrip()
            findings.append(_PublishFinding(comparison.gate, comparison.passes, text))
        if not _is_regression(comparison) and (failure := find_earlier_failure(workspace, earlier_pairs)):
            findings.append(_PublishFinding("review", False, failure))
    for retitled_pairs in list_retitled_pairs(workspace, live, candidate).values():
        if failure := find_earlier_failure(workspace, retitled_pairs):
            findings.append(
                _PublishFinding(
                    "review", False, f"Only descriptions differ from an earlier version. {failure}"
                )
            )
    for name in settings.required_sets:
        if name not in pairs:
            text = f"{name} is required. {_explain_missing_pair(workspace, live, candidate, name)}"
            findings.append(_PublishFinding("no_evidence", False, text))
    if not findings:
        text = "Use a larger set." if too_small else _explain_missing_pair(workspace, live, candidate, None)
        findings.append(_PublishFinding("no_evidence", False, text))
    findings.sort(key=lambda finding: (finding.passes, _GATES_BY_SEVERITY.index(finding.gate)))
    worst = findings[0]
    return PublishAssessment(
        worst.gate, worst.passes, too_small + [finding.text for finding in findings], comparisons
    )


def _is_regression(comparison: Comparison) -> bool:
    """Return whether `comparison` fails for a reason other than missing evidence."""
    return not comparison.passes and any(
        violation.gate != "no_evidence" for violation in comparison.objections
    )


def find_earlier_failure(workspace: Workspace, earlier_pairs: list[tuple[Run, Run]]) -> str | None:
    for pair in earlier_pairs:
        if _is_regression(comparison := compute_comparison(workspace, *pair)):
            text = f"An earlier pair of these versions ({comparison.a} and {comparison.b}) does not pass."
            return f"{text} {format_gate_reason(comparison)} {format_suggested_fix(comparison)}".rstrip()
    return None


def _explain_missing_pair(
    workspace: Workspace, live: Version, candidate: Version, test_set: str | None
) -> str:
    live_runs, candidate_runs = (
        [run for run in list_completed_runs(workspace, version) if test_set in (None, run.set)]
        for version in (live, candidate)
    )
    plan = "PLAN_FILE" if candidate.lacks_snapshot else candidate
    command = f"gate {plan} --set {test_set or next((run.set for run in candidate_runs + live_runs), 'SET')}"
    if live_runs and (
        find_rerun_obstacle(workspace, live, candidate) or find_dependency_obstacle(workspace, live)
    ):
        # The live version cannot be rerun, so the candidate must run on the older revision.
        command = f"gate {plan} --set {live_runs[0].set}@{live_runs[0].revision}"
    if staleness := explain_stale_runs(workspace, candidate, candidate_runs):
        return f"{staleness} `evalpipe {command}` makes a new run."
    return (
        f"Versions {live.number} and {candidate.number} have no completed runs on the same cases. "
        f"`evalpipe {command}` makes them."
    )
