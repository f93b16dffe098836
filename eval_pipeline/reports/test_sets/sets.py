"""Test sets as results and as blocks."""

from collections.abc import Iterator

import msgspec

from eval_pipeline.analysis.test_sets.set_contents import (
    LabelCounts,
    LabelHistoryEntry,
    SetDiff,
    format_label_column,
    format_label_name,
)
from eval_pipeline.reports.formats.blocks import Block, HeadingBlock, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import (
    format_count,
    format_fields,
    format_timestamp,
    join_with_and,
    truncate_text,
)
from eval_pipeline.store.test_sets.revisions import HoldoutExport, Revision
from eval_pipeline.store.test_sets.staging import ImportCounts
from eval_pipeline.test_sets.cases import Case


class SetSaveResult(ImportCounts, kw_only=True):
    set: str
    revision: int
    cases: int
    held_out: int
    new_revision: bool


class SetInfo(msgspec.Struct, kw_only=True):
    set: str
    revision: int
    cases: int
    held_out: int
    fields: list[str]
    checks: list[str]
    created: str
    author: str
    summary: str


class SetDetails(SetInfo, kw_only=True):
    # Counts exclude held-out cases.
    labels: dict[str, LabelCounts]
    first_cases: list[Case]
    recent_revisions: list[SetInfo]
    holdout_exports: list[HoldoutExport]


class DeletionResult(msgspec.Struct, kw_only=True):
    set: str
    revisions: list[int]
    runs: list[str]
    comparisons: int
    deleted: bool = False


def build_set_info(revision: Revision) -> SetInfo:
    return SetInfo(
        set=revision.set,
        revision=revision.number,
        cases=revision.cases,
        held_out=revision.held_out,
        fields=list(revision.layout.fields),
        checks=list(revision.layout.checks),
        created=revision.created,
        author=revision.author,
        summary=revision.summary,
    )


def _format_set_size(cases: int, held_out: int) -> str:
    return format_count(cases, "case") + (f", {held_out:,} held out" if held_out else "")


def format_set_saved(saved: SetSaveResult) -> str:
    name, size = f"{saved.set}@{saved.revision}", _format_set_size(saved.cases, saved.held_out)
    if not saved.new_revision:
        return f"Nothing changed, so {name} is still the newest: {size}."
    counts = {"added": saved.added, "updated": saved.updated, "dropped": saved.dropped}
    changes = [f"{number:,} {label}" for label, number in counts.items() if number]
    changes += [f"{format_count(saved.labels_changed, 'label')} changed"] * bool(saved.labels_changed)
    return f"Saved {name}: {size}." + (f" This revision: {', '.join(changes)}." if saved.revision > 1 else "")


def list_import_notes(counts: ImportCounts) -> Iterator[str]:
    if counts.labels_kept:
        kept = "; ".join(
            f"{label.reference} {format_label_name(label.check)} stays {truncate_text(label.kept, 40)!r}, "
            f"not {truncate_text(label.in_file, 40)!r}"
            for label in counts.kept_examples[:5]
        )
        yield (
            f"Kept {format_count(counts.labels_kept, 'label')} that the file would have undone"
            f"{f': {kept}' if kept else ''}. `evalpipe set import --overwrite` takes the file's side."
        )
    if counts.held_out_kept:
        held_out = format_count(counts.held_out_kept, "held-out case")
        yield f"The file has none of the {held_out}, so it is taken as an export and they stay."
    if counts.dropped_with_fixes:
        examples = join_with_and(counts.dropped_with_fixes_examples)
        yield (
            f"Dropped {format_count(counts.dropped_with_fixes, 'case')} with a label fix"
            f"{f' ({examples})' if examples else ''}. The previous revision has them."
        )


def build_sets_table(sets: list[SetInfo]) -> TableBlock:
    rows = [
        [
            f"{info.set}@{info.revision}",
            f"{info.cases:,}",
            f"{info.held_out:,}",
            format_timestamp(info.created),
            info.author,
            info.summary,
        ]
        for info in sets
    ]
    return TableBlock(
        ["Revision", "Cases", "Held out", "Saved", "By", "From"], rows, figures=["Cases", "Held out"]
    )


def build_set_list_blocks(sets: list[SetInfo]) -> list[Block]:
    return [
        build_sets_table(sets)
        if sets
        else StyledText("No test sets yet. `evalpipe set import NAME FILE` makes one.")
    ]


def build_labels_table(labels: dict[str, LabelCounts]) -> TableBlock:
    rows = [
        [
            format_label_column(check),
            f"{counts.labelled:,}",
            f"{counts.unconfirmed:,}",
            ", ".join(f"{truncate_text(value, 30)} ({cases:,})" for value, cases in counts.commonest.items())
            + (
                f" and {counts.distinct - len(counts.commonest):,} more"
                if counts.distinct > len(counts.commonest)
                else ""
            ),
        ]
        for check, counts in labels.items()
    ]
    columns = ["Labels", "Listed cases", "Unconfirmed", "Commonest"]
    return TableBlock(columns, rows, figures=columns[1:3]).without_empty_columns()


def build_set_blocks(details: SetDetails) -> list[Block]:
    blocks: list[Block] = [
        HeadingBlock(
            f"{details.set}@{details.revision}: {_format_set_size(details.cases, details.held_out)}"
        ),
        StyledText(f"Fields: {', '.join(details.fields) or 'none'}."),
    ]
    for export in details.holdout_exports[-1:]:
        export_count = format_count(len(details.holdout_exports), "time")
        blocks.append(
            StyledText(
                f"The holdout has been exported {export_count}, "
                f"last by {export.author} on {format_timestamp(export.time)}.",
                "warning",
            )
        )
    blocks.append(build_labels_table(details.labels) if details.labels else StyledText("It has no labels."))
    checks = details.checks[:6]
    rows = [
        [
            case.reference,
            format_fields(case.fields),
            *(truncate_text(case.labels.get(check), 40) for check in checks),
        ]
        for case in details.first_cases
    ]
    if rows:
        blocks.append(
            TableBlock(
                ["Reference", "Case", *map(format_label_column, checks)], rows, "The first listed cases"
            )
        )
    return [*blocks, build_sets_table(details.recent_revisions)]


def build_set_diff_blocks(diff: SetDiff) -> list[Block]:
    holdout = diff.holdout
    blocks: list[Block] = [
        HeadingBlock(
            f"{diff.a} to {diff.b}: {diff.added:,} added, {diff.removed:,} removed, {diff.changed:,} changed"
        )
    ]
    if holdout.added or holdout.removed or holdout.changed:
        blocks.append(
            StyledText(
                f"Held out: {holdout.added:,} added, {holdout.removed:,} removed, "
                f"{holdout.changed:,} changed."
            )
        )
    rows = []
    for case in diff.cases:
        cells = list(case.columns.items())
        # One cell is enough to identify an added or removed case.
        for column, (old, new) in cells if case.change == "changed" else cells[:1]:
            rows.append([case.reference, case.change, column, truncate_text(old, 80), truncate_text(new, 80)])
    if rows:
        blocks.append(TableBlock(["Reference", "Change", "Column", "Before", "After"], rows))
    if (omitted_count := diff.added + diff.removed + diff.changed - len(diff.cases)) > 0:
        blocks.append(
            StyledText(f"{omitted_count:,} more are not shown. Raise --limit to see them.", "quiet")
        )
    return blocks


def build_label_history_blocks(history: list[LabelHistoryEntry]) -> list[Block]:
    if not history:
        return [StyledText("No label of a listed case has changed.")]
    rows = [
        [
            str(entry.revision),
            entry.reference,
            format_label_name(entry.check),
            truncate_text(entry.old, 40),
            truncate_text(entry.new, 40),
            entry.author,
            entry.source,
            format_timestamp(entry.time),
        ]
        for entry in history
    ]
    return [
        TableBlock(
            ["Revision", "Reference", "Check", "Old", "New", "By", "Through", "When"],
            rows,
            figures=["Revision"],
        )
    ]


def format_deletion(deletion: DeletionResult) -> str:
    parts = [f"{format_count(len(deletion.revisions), 'revision')} of {deletion.set}"] * bool(
        deletion.revisions
    )
    if deletion.runs:
        parts.append(f"{format_count(len(deletion.runs), 'run')} ({join_with_and(deletion.runs)})")
    if deletion.comparisons:
        parts.append(format_count(deletion.comparisons, "comparison"))
    return join_with_and(parts)
