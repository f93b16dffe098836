"""Interactive trials, and adding reviewed trial cases to a test set."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec

from eval_pipeline.errors import InputError
from eval_pipeline.operations.test_sets.sets import open_draft
from eval_pipeline.operations.trials import add_suggested_labels, try_plan
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.prompts import PromptBuilder
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.test_sets.sets import SetSaveResult
from eval_pipeline.reports.tries import TrialSummary
from eval_pipeline.store.runs import records
from eval_pipeline.test_sets.cases import Case
from eval_pipeline.test_sets.merging import MergeRule
from eval_pipeline.test_sets.reading import read_cases
from eval_pipeline.test_sets.validation import check_typed_cases

# More than this is too many to read, and a page would wait too long for them.
MAX_REVIEW_CASES = 200


@dataclass(frozen=True)
class TrialResult:
    version: Version
    tried: TrialSummary
    # In the order of `tried.cases`. Each missing label starts from the answer, as unconfirmed.
    cases: list[Case]


def list_input_names(workspace: Workspace, version: Version) -> list[str]:
    """Return the input names: the columns that the plan last ran on, and those that it references."""
    plan = version.plan
    latest_run = next((run for run in records.read_all_runs(workspace.store) if run.plan == plan.name), None)
    layout = workspace.get_revision(latest_run.set).layout if latest_run else None
    names = list(layout.fields) if layout else []
    templates = PromptBuilder(plan, names).templates.values()
    names += sorted({name.lower() for template in templates for name in template.unknown})
    names += sorted(plan.target.required_fields - set(names))
    needs_context = (layout and layout.context) or any(template.uses_context for template in templates)
    return (names or ["turns" if plan.is_multi_turn else "text"]) + ["context"] * needs_context


def try_text(workspace: Workspace, version: Version, cells: Mapping[str, str]) -> TrialResult:
    if not any(text.strip() for text in cells.values()):
        raise InputError("There is nothing to try. Type a text, or choose a file.")
    summary = try_plan(workspace, str(version), fields=cells)
    (trial_case,) = summary.cases
    case = Case(
        reference=trial_case.reference, fields=trial_case.fields, context=cells.get("context") or None
    )
    return TrialResult(version, summary, [add_suggested_labels(version, case, trial_case)])


def try_file(workspace: Workspace, version: Version, path: Path) -> TrialResult:
    cases = list(islice(read_cases(path), MAX_REVIEW_CASES + 1))
    if len(cases) > MAX_REVIEW_CASES:
        raise InputError(
            f"{path.name} has over {MAX_REVIEW_CASES} cases, the limit here. "
            f"Split it, or use `evalpipe try {version} --file FILE --add-to SET`."
        )
    summary = try_plan(workspace, str(version), file=path)
    return TrialResult(
        version,
        summary,
        [add_suggested_labels(version, *pair) for pair in zip(cases, summary.cases, strict=True)],
    )


def add_tried_cases(
    workspace: Workspace,
    trial: TrialResult,
    name: str,
    labels_by_index: Mapping[int, Mapping[str, str]],
    *,
    confirm: bool,
) -> SetSaveResult:
    """Add the cases in `labels_by_index`. Corrected labels are confirmed; with `confirm`, all are."""
    cases = []
    for index, labels in labels_by_index.items():
        case = trial.cases[index]
        unchanged = [
            check
            for check in case.unconfirmed or ()
            if labels.get(check, case.labels[check]) == case.labels[check]
        ]
        cases.append(
            msgspec.structs.replace(
                case, labels=case.labels | dict(labels), unconfirmed=[] if confirm else unchanged
            )
        )
    if not cases:
        raise InputError("No case is ticked. Tick at least one.")
    check_typed_cases(cases)
    with open_draft(
        workspace, name, cases, MergeRule(fill_missing_only=True), "try", "cases from try"
    ) as draft:
        return draft.save_revision()
