"""Detection and review of suspected label errors."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from eval_pipeline.analysis.runs.scoring import get_checks
from eval_pipeline.analysis.runs.summary import summarise_run
from eval_pipeline.analysis.test_sets.label_votes import can_suggest_label
from eval_pipeline.analysis.test_sets.near_duplicates import NearDuplicateIndex
from eval_pipeline.analysis.test_sets.suspects import (
    LabelCheck,
    build_visible_labels_sql,
    get_label_checks,
    rank_suspects,
)
from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.operations.test_sets.labels import fix_labels
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.questions import ChoiceQuestion, normalize_label
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.test_sets.sets import SetSaveResult
from eval_pipeline.reports.test_sets.suspects import (
    ExampleOverlap,
    KeepLabelResult,
    SuspectReport,
    build_suspect,
    list_suspect_notes,
)
from eval_pipeline.store import files
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets import label_confirmations
from eval_pipeline.store.test_sets.label_fixes import read_visible_labels
from eval_pipeline.store.test_sets.revisions import ChangeSource, Revision


def find_suspects(
    workspace: Workspace, name: str, *, check: str | None = None, limit: int | None = None
) -> SuspectReport:
    """Rank suspected label errors from stored runs, without calling a target."""
    if limit is not None and limit < 0:
        raise InputError(f"The limit is {limit}. Give 0 or more.")
    store, revision = workspace.store, workspace.get_revision(name)
    by_version = _group_runs_by_version(workspace, revision)
    label_checks = get_label_checks(revision, [version for version, _ in by_version])
    if check is not None:
        label_checks = {check.strip().lower(): _get_subject(revision, label_checks, check)}
    contexts = (
        _find_most_complete_run(workspace, revision, version_runs)
        for version, version_runs in by_version
        if _can_vote(version, label_checks)
    )
    evidence = [run_context for run_context in contexts if run_context]
    with store.open_database() as db:
        duplicate_index = NearDuplicateIndex(store, db, revision)
        ranked, totals = rank_suspects(
            store, db, revision, list(label_checks.values()), evidence, duplicate_index, limit
        )
        holdout_duplicates = duplicate_index.count_holdout_duplicates()
        overlaps = list(
            _iter_overlaps(duplicate_index, _iter_current_versions(workspace, revision, by_version))
        )
    names = [str(run_context.version) for run_context in evidence]
    return SuspectReport(
        set=revision.set,
        revision=revision.number,
        total=sum(entry.suspected for entry in totals),
        suspects=[build_suspect(entry, label_checks[entry.check].check) for entry in ranked],
        versions=names,
        held_out_with_listed_twin=holdout_duplicates,
        examples_in_set=overlaps,
        notes=list_suspect_notes(revision.set, names, totals, holdout_duplicates, overlaps),
    )


def _group_runs_by_version(workspace: Workspace, revision: Revision) -> list[tuple[Version, list[Run]]]:
    grouped = defaultdict(list)
    for run in records.read_all_runs(workspace.store):
        if run.set == revision.set:
            grouped[run.plan, run.version].append(run)
    return [(versions.read_version(workspace.store, *key), grouped[key]) for key in sorted(grouped)]


def _get_subject(revision: Revision, label_checks: dict[str, LabelCheck], check: str) -> LabelCheck:
    if label_check := label_checks.get(check.strip().lower()):
        return label_check
    raise InputError(
        f"{revision.set} has no labels for {check!r}. {format_suggestion(check, label_checks, 'checks')}"
    )


def _can_vote(version: Version, label_checks: dict[str, LabelCheck]) -> bool:
    return any(
        name.lower() in label_checks and can_suggest_label(definition)
        for name, definition in get_checks(version).items()
    )


def _find_most_complete_run(
    workspace: Workspace, revision: Revision, newest_first: Sequence[Run]
) -> RunContext | None:
    """Select one run per version, so that repeated runs give a version no extra weight."""
    best, max_answered = None, 0
    for run in newest_first:
        run_context = dataclasses.replace(workspace.get_run_context(run), labels=revision)
        summary = summarise_run(workspace.store, run_context)
        if summary.is_evidence and run.inputs == revision.inputs:
            return run_context
        if summary.answered > max_answered:
            best, max_answered = run_context, summary.answered
    return best


def _iter_current_versions(
    workspace: Workspace, revision: Revision, by_version: Sequence[tuple[Version, list[Run]]]
) -> Iterator[Version]:
    """Yield the live and newest versions of each plan that ran on the test set or matches its labels."""
    plans_with_runs = {version.plan.name for version, _ in by_version}
    for name in versions.list_plan_names(workspace.store):
        newest, live = workspace.get_version(name), workspace.get_live_version(name)
        keys = {key for check in newest.plan.checks for key in newest.plan.get_label_keys(check)}
        if name in plans_with_runs or keys & set(revision.layout.checks):
            yield from [live, newest] if live and live.number != newest.number else [newest]


def _iter_examples(plan: Plan) -> Iterator[str]:
    for question in plan.questions.values():
        if isinstance(question, ChoiceQuestion):
            yield from (text for option in question.options.values() for text in option.examples)
        else:
            yield from (*question.examples.yes, *question.examples.no)


def _iter_overlaps(
    duplicate_index: NearDuplicateIndex, current: Iterator[Version]
) -> Iterator[ExampleOverlap]:
    for version in current:
        plan = version.plan
        examples, prompts = set(_iter_examples(plan)), [text for text in (plan.system, plan.prompt) if text]
        if (examples or prompts) and any(counts := duplicate_index.count_quoted_cases(examples, prompts)):
            yield ExampleOverlap(str(version), *counts)


def confirm_label(
    workspace: Workspace, name: str, reference: str, check: str, label: str | None = None
) -> KeepLabelResult:
    """Record that the label is correct. `label` is the value that the user saw."""
    store, revision, reference = workspace.store, workspace.get_revision(name), reference.strip()
    run_versions = [version for version, _ in _group_runs_by_version(workspace, revision)]
    label_check = _get_subject(revision, get_label_checks(revision, run_versions), check)
    with store.open_database() as db:
        case_id = read_visible_labels(store, db, revision, reference).id
        rows = db.fetch_rows(
            f"SELECT content, given FROM {build_visible_labels_sql(store, revision, [label_check])} "
            f"WHERE id = {case_id}"
        )
    if not rows:
        raise InputError(
            f"{reference} has no label for {label_check.check} to keep. `evalpipe label` gives it one."
        )
    [(content, stored_label)] = rows
    if label is not None and normalize_label(label) != normalize_label(stored_label):
        raise InputError(
            f"{label_check.check} has just been changed to {stored_label!r}. Look again before you keep it."
        )
    confirmation = label_confirmations.LabelConfirmation(
        case_id, content, label_check.check.lower(), stored_label, files.get_author(), files.get_timestamp()
    )
    label_confirmations.record_confirmation(store, revision.set, confirmation)
    return KeepLabelResult(revision.set, reference, label_check.check, stored_label)


def accept_suspect(
    workspace: Workspace,
    name: str,
    reference: str,
    check: str,
    label: str,
    suggested: str,
    source: ChangeSource = "app",
) -> SetSaveResult:
    """Change `label` to `suggested` and confirm it, so that the reverse change is never suggested."""
    saved = fix_labels(workspace, name, reference, {check: suggested}, source, seen={check: label})
    if suggested.strip():
        confirm_label(workspace, f"{name}@{saved.revision}", reference, check)
    return saved
