"""Merges an imported case with the stored one. An import never silently reverts a label change."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eval_pipeline.test_sets.cases import Case


@dataclass(frozen=True)
class MergeRule:
    # The file is the complete set: anything that it lacks is deleted.
    replace: bool = False
    # The file also overrides stale values and manual label fixes.
    overwrite: bool = False
    # The file's unconfirmed labels are a model's answers, which only fill gaps.
    fill_missing_only: bool = False


class PastLabelChange(NamedTuple):
    check: str
    old: str | None
    new: str | None
    is_manual: bool


@dataclass
class MergeResult:
    case: Case
    # Check, old value and new value. They are equal where a label was confirmed.
    changes: list[tuple[str, str | None, str | None]] = field(default_factory=list)
    # Check, the value kept and the file's value.
    kept: list[tuple[str, str | None, str | None]] = field(default_factory=list)


def merge_case(
    stored: Case, imported: Case, history: Sequence[PastLabelChange], rule: MergeRule
) -> MergeResult:
    """Merge `imported` into `stored`. `history` is the case's label changes, oldest first."""
    base = Case(reference=stored.reference, fields={}) if rule.replace else stored
    merged = MergeResult(
        Case(
            reference=stored.reference,
            fields=base.fields | imported.fields,
            labels=dict(stored.labels),
            context=base.context if imported.context is None else imported.context,
            group=base.group if imported.group is None else imported.group,
            cluster=base.cluster if imported.cluster is None else imported.cluster,
            tags=base.tags if imported.tags is None else imported.tags,
        )
    )
    unconfirmed = set(stored.unconfirmed or ())
    for check in stored.labels | imported.labels:
        old, new = stored.labels.get(check), imported.labels.get(check) or None
        is_unconfirmed = check in (imported.unconfirmed or ())
        if (new is None and not rule.replace) or (
            rule.fill_missing_only and is_unconfirmed and old is not None
        ):
            continue
        if new == old:
            if check in unconfirmed and imported.unconfirmed is not None and not is_unconfirmed:
                unconfirmed.remove(check)
                merged.changes.append((check, old, new))
        elif not rule.overwrite and _would_undo(
            [change for change in history if change.check == check], old, new, rule
        ):
            merged.kept.append((check, old, new))
        else:
            merged.changes.append((check, old, new))
            merged.case.labels[check] = new or ""
            unconfirmed = unconfirmed | {check} if is_unconfirmed and old is None else unconfirmed - {check}
    merged.case.unconfirmed = sorted(unconfirmed)
    return merged


def _would_undo(
    history: Sequence[PastLabelChange], old: str | None, new: str | None, rule: MergeRule
) -> bool:
    if rule.replace:
        return bool(history) and history[-1].is_manual and history[-1].new == old
    previous_labels = {
        change.old.lower() for change in history if change.old is not None and change.old != change.new
    }
    return new is not None and new.lower() in previous_labels
