"""Checks that reject a plan incompatible with a test set before the first call."""

import re
from collections.abc import Sequence

from eval_pipeline.analysis.test_sets.label_checks import LabelValidation, find_label_leak, validate_labels
from eval_pipeline.errors import InputError, NoEvidenceError, format_suggestion
from eval_pipeline.metrics.building import build_metric, find_label_error
from eval_pipeline.operations.gate.evidence import find_unavailable_file
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.functions import list_functions
from eval_pipeline.plans.mode_fields import GOAL, TURNS
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.prompts import PromptBuilder
from eval_pipeline.plans.templates import to_variable_name
from eval_pipeline.plans.versions import Version
from eval_pipeline.runtime.sessions import open_session
from eval_pipeline.snapshots.dependencies import DependencyChecker
from eval_pipeline.snapshots.outputs import invalidate_outputs
from eval_pipeline.store.plans import versions
from eval_pipeline.store.runs import records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.store.test_sets.revisions import Revision
from eval_pipeline.targets.factory import open_target
from eval_pipeline.targets.prices import CostCalculator
from eval_pipeline.test_sets.writing import SetSchema

_RESERVED_COLUMNS = ("reference", "id", "group", "tags", "cluster")
_SINGLE_BRACES = re.compile(r"(?<!\{)\{ *(\w+) *\}(?!\})")


def require_files(workspace: Workspace, version: Version) -> None:
    version.require_files()
    if path := find_unavailable_file(workspace, version):
        raise InputError(
            f"{version} cannot be run again: {path} has changed or gone since it was saved, and no copy is "
            "stored. Its earlier runs stay valid. Restore the file, or run the plan's file to make a "
            "new version."
        )


def require_same_dependencies(workspace: Workspace, version: Version, run: Run, kinds: Sequence[str]) -> None:
    """Raise if a dependency of `kinds` has changed, since continuing would mix two behaviors in `run`."""
    if change := DependencyChecker(workspace.store, version).find_change(run, kinds):
        raise NoEvidenceError(
            f"{run.id} cannot go on: since it began, {change}. Restore that, or make a new run."
        )


def _invalidate_stale_outputs(workspace: Workspace, version: Version) -> None:
    """Invalidate the outputs that a run cached, if that run's dependencies have changed."""
    store, snapshot = workspace.store, version.snapshot
    if not (snapshot and version.root):
        return
    plan_runs = [run for run in records.read_all_runs(store) if run.plan == version.plan.name]
    saved = (
        versions.read_version(store, version.plan.name, number)
        for number in {run.version for run in plan_runs}
    )
    numbers = {other.number for other in saved if other.snapshot and other.snapshot.id == snapshot.id}
    checker = DependencyChecker(store, version)
    if any(checker.find_change(run) for run in plan_runs if run.version in numbers):
        invalidate_outputs(store, snapshot, version.root)


def check_version(workspace: Workspace, version: Version, max_cost: float | None = None) -> None:
    """Check that the files, API keys, functions and prices that `version` needs are available."""
    plan = version.plan
    require_files(workspace, version)
    _invalidate_stale_outputs(workspace, version)
    with open_session(workspace.store, version) as session:
        for group in list_functions(plan):
            session.get_pool(group)
        for role, spec in plan.roles.items():
            # A target holds no connection before its first call, so there is nothing to close.
            open_target(spec, plan.questions if role == "target" else {}, session, role)
            if max_cost is not None and not CostCalculator(spec).is_price_known:
                raise InputError(
                    f"A spend cap needs prices, and that of the {role} {spec.model_name!r} is unknown. "
                    f"Add `price: {{input: …, output: …}}` to it, in USD per million tokens."
                )
        for metric in plan.metrics.values():
            build_metric(metric, session)


def check_fields(version: Version, layout: SetSchema, source: str) -> set[str]:
    """Validate the fields and return those sent to the target. `source` names the test set in errors."""
    plan, fields = version.plan, list(layout.fields)
    prompt_builder = PromptBuilder(plan, fields)
    variable_fields = {to_variable_name(field): field for field in fields}
    missing = [
        (f"The {key}", name)
        for key, template in prompt_builder.templates.items()
        for name in template.unknown
    ]
    missing += [
        ("The target's body", name) for name in sorted(plan.target.required_fields - variable_fields.keys())
    ]
    if missing:
        location, name = missing[0]
        detail = " Labels never reach the target." if name.lower().startswith("expected") else ""
        if name.lower() in _RESERVED_COLUMNS:
            detail = f" A column named {name.lower()!r} is not a field; copy it under another name."
        hint = format_suggestion(name, variable_fields, "fields")
        raise InputError(
            f"{location} of {plan.name} names the field {name!r}, which {source} lacks.{detail} {hint}"
        )
    if not layout.context:
        if any(template.uses_context for template in prompt_builder.templates.values()):
            raise InputError(
                f"The prompt of {plan.name} names 'context', which {source} lacks. Add that column."
            )
        context_metrics = [check for check, metric in plan.metrics.items() if metric.needs_context]
        if context_metrics and not plan.target.can_return_context:
            raise InputError(
                f"The metric {context_metrics[0]!r} needs context, which {source} lacks. "
                "Add a 'context' column."
            )
    if plan.is_multi_turn and not (
        TURNS in fields or plan.prompt or (plan.simulated_user and GOAL in fields)
    ):
        raise InputError(
            f"multi_turn needs a {TURNS!r} column in {source}, "
            f"or a {GOAL!r} column and a 'simulated_user' in the plan."
        )
    sent_fields = plan.target.get_sent_fields(prompt_builder.fields_used)
    if sent_fields is None:
        return set(fields)
    if not sent_fields and not plan.target.is_recording:
        _reject_single_braces(plan, variable_fields)
    return {variable_fields.get(name, name) for name in sent_fields}


def _reject_single_braces(plan: Plan, fields: dict[str, str]) -> None:
    for location, template in (("prompt", plan.prompt), ("target's body", plan.target.body_template)):
        for name in _SINGLE_BRACES.findall(str(template)):
            if name.lower() in fields:
                raise InputError(
                    f"The {location} of {plan.name} has {{{name}}}, which would be sent as it is, so no case "
                    f"would reach the target. Write {{{{ {name} }}}}."
                )


def check_compatibility(workspace: Workspace, version: Version, revision: Revision) -> list[str]:
    """Raise if `version` and `revision` are incompatible. Otherwise return warnings for the user."""
    plan, store = version.plan, workspace.store
    sent_fields = check_fields(version, revision.layout, revision.set)
    with store.open_database() as db:
        validations = validate_labels(store, db, version, revision)
        leak = find_label_leak(store, db, version, revision, sent_fields, validations)
    if leak:
        raise InputError(
            f"The field {leak.field!r} of {revision.set} holds the labels of {leak.check}, and would "
            f"reach the target. Make it a label, with `--expected {leak.check}={leak.field}` or the header "
            f"expected.{leak.check}, or remove it. A saved set needs `set import --replace`."
        )
    if validations and not any(validation.readable for validation in validations.values()):
        check, validation = max(validations.items(), key=lambda entry: entry[1].unreadable)
        suggested_fix = (
            _format_unreadable_labels(version, check, validation)
            if validation.unreadable
            else f"Confirm them with `evalpipe label {revision.set} REFERENCE {check}=VALUE`."
            if revision.layout.unconfirmed
            else f"Add a column expected.{check}, or name their column: `--expected {check}=COLUMN`."
        )
        state = "confirmed" if revision.layout.unconfirmed else "usable"
        raise InputError(f"{revision.set} has no {state} label for any check of {plan.name}. {suggested_fix}")
    notes = [
        _format_unreadable_labels(version, check, validation)
        for check, validation in validations.items()
        if validation.unreadable
    ]
    unlabelled = [
        check
        for check, validation in validations.items()
        if not validation.readable and not validation.unreadable
    ]
    if unlabelled:
        notes.append(f"{revision.set} has no labels for {', '.join(unlabelled)}, so nothing is scored there.")
    return notes


def _format_unreadable_labels(version: Version, check: str, validation: LabelValidation) -> str:
    examples = ", ".join(f"{label!r} ({reference})" for label, reference in validation.examples)
    examples_text = f", such as {examples}" if examples else ""
    first_label = validation.examples[0][0] if validation.examples else ""
    if spec := version.plan.metrics.get(check):
        detail = (
            f": the first {problem}"
            if first_label and (problem := find_label_error(spec, first_label))
            else ""
        )
        return (
            f"The metric {check} can read none of its labels{examples_text}{detail}. "
            "Correct them, or its type."
        )
    hint = format_suggestion(first_label, version.plan.questions[check].answers, "options")
    return (
        f"Labels of {check} that name no option, and are not checked: "
        f"{validation.unreadable:,}{examples_text}. {hint}"
    )
