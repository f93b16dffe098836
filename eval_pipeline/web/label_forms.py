"""Form fields for editing labels."""

from collections.abc import Iterable
from typing import NamedTuple

from eval_pipeline.operations import plans
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.questions import ChoiceQuestion, YesNoQuestion, normalize_label
from eval_pipeline.test_sets.cases import Case


class LabelField(NamedTuple):
    # The key in `Case.labels`.
    key: str
    value: str
    # None for free text.
    options: tuple[str, ...] | None
    # The option that `value` matches, if any.
    option: str | None
    unconfirmed: bool


def build_label_field(case: Case, key: str, question: ChoiceQuestion | YesNoQuestion | None) -> LabelField:
    value = case.labels.get(key, "")
    options, option = (
        (question.answers, question.spellings.get(normalize_label(value))) if question else (None, None)
    )
    return LabelField(key, value, options, option, key in (case.unconfirmed or ()))


def build_check_label_field(case: Case, plan: Plan, check: str) -> LabelField | None:
    """Return the label field for `check`, or None if the check reads no label."""
    if not (keys := plan.get_label_keys(check)):
        return None
    key = next((key for key in keys if key in case.labels), keys[0])
    return build_label_field(case, key, plan.questions.get(check))


def build_set_label_fields(workspace: Workspace, case: Case, keys: Iterable[str]) -> list[LabelField]:
    """Return a field per key in `keys`, with options only if all plans with that question agree on them."""
    saved_plans = [workspace.get_version(info.plan).plan for info in plans.list_plans(workspace)]
    label_fields = []
    for key in keys:
        questions_by_options = {
            question.answers: question
            for plan in saved_plans
            for check, question in plan.questions.items()
            if check.lower() == key
        }
        label_fields.append(
            build_label_field(
                case,
                key,
                next(iter(questions_by_options.values())) if len(questions_by_options) == 1 else None,
            )
        )
    return label_fields
