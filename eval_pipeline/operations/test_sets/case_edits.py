"""Interactive edits of a single case."""

from collections.abc import Mapping

from eval_pipeline.analysis.queries.case_pages import VisibleCase, find_visible_cases
from eval_pipeline.errors import InputError
from eval_pipeline.operations.diagnostics.pages import find_case
from eval_pipeline.operations.test_sets.labels import fix_labels
from eval_pipeline.operations.test_sets.sets import save_cases
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.reports.test_sets.sets import SetSaveResult
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.test_sets.cases import ANY_CHECK, Case
from eval_pipeline.test_sets.reading import derive_reference


def _get_unchanged_case(workspace: Workspace, name: str, case_id: str, content: str) -> VisibleCase:
    latest_revision = workspace.get_revision(name)
    visible_case = find_case(workspace, latest_revision, case_id)
    if str(visible_case.content) != content:
        raise InputError(
            f"The text of {visible_case.case.reference} is different in {latest_revision}, "
            "so nothing was saved. "
            "Open the case in the test set to see it as it is now."
        )
    return visible_case


def edit_case(
    workspace: Workspace,
    name: str,
    case_id: str,
    content: str,
    labels: Mapping[str, str],
    seen: Mapping[str, str],
    cells: Case | None = None,
) -> SetSaveResult | None:
    """Save the edits to a case, or return None if there are none.

    `content` is the text hash and `seen` the labels that the user saw. `cells` holds the changed cells.
    """
    reference, saved = _get_unchanged_case(workspace, name, case_id, content).case.reference, None
    if labels:
        values = {"expected" if check == ANY_CHECK else check: value for check, value in labels.items()}
        seen_labels = {column: seen.get(check) for column, check in zip(values, labels, strict=True)}
        saved = fix_labels(workspace, name, reference, values, source="app", seen=seen_labels)
    if cells:
        cells.reference = reference
        saved = save_cases(workspace, name, [cells])
    return saved


def add_case(workspace: Workspace, name: str, case: Case) -> SetSaveResult:
    if not any(text.strip() for text in case.fields.values()) and not case.context:
        raise InputError("The case has no text. Fill in at least one field.")
    revision = workspace.get_revision(name)
    case.reference = case.reference.strip() or derive_reference(case.fields, case.context)
    with workspace.store.open_database() as db:
        if find_visible_cases(workspace.store, db, revision, [revisions.compute_case_id(case.reference)]):
            raise InputError(
                f"{name} has the case {case.reference} already. Edit it, or choose another reference."
            )
    return save_cases(workspace, name, [case])
