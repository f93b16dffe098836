"""Fixing labels, and their history."""

from collections.abc import Mapping

from eval_pipeline.analysis.test_sets import set_contents
from eval_pipeline.analysis.test_sets.set_contents import LabelHistoryEntry
from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.operations.test_sets.sets import RevisionDraft
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.questions import normalize_label
from eval_pipeline.reports.test_sets.sets import SetSaveResult
from eval_pipeline.store.plans import versions
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.store.test_sets.label_fixes import draft_label_fix, read_visible_labels
from eval_pipeline.store.test_sets.revisions import ChangeSource, Revision
from eval_pipeline.store.test_sets.staging import ImportCounts
from eval_pipeline.test_sets.cases import ANY_CHECK, MAX_CASE_BYTES


class LabelConflictError(InputError):
    """Another user changed the label after it was read."""

    def __init__(self, check: str, value: str, author: str) -> None:
        super().__init__(f"{author} has just changed {check} to {value!r}. Look again before you change it.")
        self.check, self.value, self.author = check, value, author


def fix_labels(
    workspace: Workspace,
    name: str,
    reference: str,
    values: Mapping[str, str],
    source: ChangeSource = "label",
    seen: Mapping[str, str | None] | None = None,
) -> SetSaveResult:
    """Set labels to `values`. An empty value clears a label, and an unchanged value confirms it.

    `seen` holds the labels that the user last saw, to detect a concurrent change.
    """
    store = workspace.store
    if "@" in name:
        raise InputError(f"{name} is frozen. Name the set alone: a fix makes its next revision.")
    initial_revision = workspace.get_revision(name)
    if any(len(value.encode(errors="replace")) > MAX_CASE_BYTES for value in values.values()):
        raise InputError(f"The label is over {MAX_CASE_BYTES // 10**6} MB, the limit for a case. Shorten it.")
    plans = [workspace.get_version(plan).plan for plan in versions.list_plan_names(store)]
    fixes = {
        _resolve_label_key(initial_revision, plans, check): value.strip().encode(errors="replace").decode()
        for check, value in values.items()
    }
    with revisions.lock_test_set(store, name), store.open_database() as db:
        previous = workspace.get_revision(name)
        current = read_visible_labels(store, db, previous, reference.strip())
        for check, value in (seen or {}).items():
            key = _resolve_label_key(initial_revision, plans, check)
            # The page shows the bare label where the check has none of its own.
            current_label = current.labels.get(key) or (current.labels.get(ANY_CHECK, "") if value else "")
            if normalize_label(current_label) not in (
                normalize_label(value or ""),
                normalize_label(fixes.get(key, current_label)),
            ):
                history = set_contents.query_label_history(store, db, previous, reference.strip())
                raise LabelConflictError(
                    check, current_label, history[0].author if history else previous.author
                )
        revision = draft_label_fix(store, db, previous, current, fixes, source)
        changed = sum(
            value != current.labels.get(key, "") or key in current.unconfirmed for key, value in fixes.items()
        )
        counts = ImportCounts(updated=min(changed, 1), labels_changed=changed)
        saved = RevisionDraft(workspace, revision, revision is not previous, counts).save_revision()
    checks = [check.lower() for plan in plans for check in plan.checks]
    for key, value in fixes.items():
        if checks and key not in (ANY_CHECK, *checks, *initial_revision.layout.checks):
            hint = format_suggestion(key, dict.fromkeys(checks), "checks")
            workspace.notify(f"No plan has a check {key!r}, so this label changes no score. {hint}")
        questions = [
            question for plan in plans for check, question in plan.questions.items() if check.lower() == key
        ]
        if (
            value
            and questions
            and not any(normalize_label(value) in question.spellings for question in questions)
        ):
            hint = format_suggestion(value, questions[0].answers, "options")
            workspace.notify(
                f"{value!r} names no option of {key}, so this case is not checked for it. {hint}"
            )
    return saved


def _resolve_label_key(revision: Revision, plans: list[Plan], check: str) -> str:
    key = check.strip().lower().removeprefix("expected.")
    if key in ("expected", ANY_CHECK):
        return ANY_CHECK
    known_checks = [*revision.layout.checks, *(other.lower() for plan in plans for other in plan.checks)]
    # A set with a bare `expected` column, or none yet, gives no names to check against.
    if key not in known_checks and revision.layout.checks and ANY_CHECK not in revision.layout.checks:
        hint = format_suggestion(key, dict.fromkeys(known_checks), "checks")
        raise InputError(f"Neither {revision.set} nor any plan has a check {check!r}. {hint}")
    return key


def list_label_history(
    workspace: Workspace, argument: str, reference: str | None = None, limit: int | None = None
) -> list[LabelHistoryEntry]:
    revision = workspace.get_revision(argument)
    with workspace.store.open_database() as db:
        return set_contents.query_label_history(workspace.store, db, revision, reference, limit)
