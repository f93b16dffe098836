"""Suspect labels, with the reason for each."""

from collections.abc import Sequence

import msgspec

from eval_pipeline.analysis.test_sets.suspects import SuspectCounts, SuspectEvidence
from eval_pipeline.reports.formats.blocks import Block, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import (
    MIN_RELIABLE_CASES,
    format_count,
    format_fields,
    format_percent,
    join_with_and,
    share,
    truncate_text,
)
from eval_pipeline.store.test_sets.case_rows import decode_context, decode_fields
from eval_pipeline.test_sets.cases import Context

_HIGH_DISPUTE_RATE = 0.2


class SuspectLabel(msgspec.Struct, kw_only=True, gc=False):
    reference: str
    check: str
    label: str
    suggested: str
    reason: str
    # A ranking score from 0 to 1, not a probability.
    score: float
    case_id: str
    fields: dict[str, str]
    context: Context | None


class ExampleOverlap(msgspec.Struct):
    """Counts of the cases whose text appears in a version's examples or prompts."""

    version: str
    listed: int
    held_out: int


class SuspectReport(msgspec.Struct, kw_only=True):
    set: str
    revision: int
    total: int
    suspects: list[SuspectLabel]
    # The versions whose answers are the evidence.
    versions: list[str]
    held_out_with_listed_twin: int
    examples_in_set: list[ExampleOverlap]
    notes: list[str]


class KeepLabelResult(msgspec.Struct):
    set: str
    reference: str
    check: str
    label: str


def build_suspect(evidence: SuspectEvidence, check: str) -> SuspectLabel:
    return SuspectLabel(
        reference=evidence.reference,
        check=check,
        label=evidence.label,
        suggested=evidence.suggested,
        reason=_format_reason(evidence),
        score=evidence.score,
        case_id=f"{evidence.id:016x}",
        fields=decode_fields(evidence.fields),
        context=decode_context(evidence.context),
    )


def _format_reason(evidence: SuspectEvidence) -> str:
    parts, suggested = [], truncate_text(evidence.suggested, 60)
    if evidence.with_probability:
        subject = f"On average, {evidence.with_probability} versions give"
        subject = subject if evidence.with_probability > 1 else "One version gives"
        label, other = (
            format_percent(evidence.label_probability),
            format_percent(evidence.suggested_probability),
        )
        parts.append(f"{subject} the label {label} and {suggested} {other}.")
    if evidence.backers and evidence.versions > evidence.with_probability:
        verb = "answers" if evidence.backers == 1 else "answer"
        parts.append(
            f"{evidence.backers} of {format_count(evidence.versions, 'version')} {verb} {suggested}."
        )
    if evidence.twin is not None:
        nearly = "" if evidence.same else "nearly "
        parts.append(
            f"{truncate_text(evidence.twin, 60)} has {nearly}the same text and is labelled {suggested}."
        )
    return " ".join(parts)


def list_suspect_notes(
    set_name: str,
    versions: Sequence[str],
    totals: Sequence[SuspectCounts],
    holdout_duplicates: int,
    overlaps: Sequence[ExampleOverlap],
) -> list[str]:
    if not versions:
        notes = [
            "No run has answers to set against these labels, so the only evidence is equal or nearly equal "
            f"texts. `evalpipe run PLAN {set_name}` adds more."
        ]
    elif len(versions) == 1:
        notes = [
            f"Only {versions[0]} gives evidence. Fixing labels only where one version disagrees favours that "
            "version in every comparison, so run the other versions first."
        ]
    else:
        notes = [
            f"The evidence of {join_with_and(versions)} counts alike. "
            f"Decide each label from its text: fixing only "
            "where one version disagrees favours that version."
        ]
    notes += [
        f"{share(counts.suspected, counts.labelled).text} of the labels "
        f"of {counts.check} are disputed. Most of "
        "those are probably the versions' own mistakes."
        for counts in totals
        if versions and counts.suspected >= max(MIN_RELIABLE_CASES, _HIGH_DISPUTE_RATE * counts.labelled)
    ]
    if holdout_duplicates:
        notes.append(
            f"Duplicates straddle the holdout: a listed case has the same or nearly the same text as "
            f"{format_count(holdout_duplicates, 'held-out case')}, "
            f"so tuning on the listed cases reaches that far into it."
        )
    notes += [
        f"The examples or prompts of {overlap.version} hold the text of "
        f"{format_count(overlap.listed, 'listed case')} and "
        f"{format_count(overlap.held_out, 'held-out case')}, which "
        "flatters it. Take examples from outside the set."
        for overlap in overlaps
    ]
    return notes


def build_suspects_blocks(report: SuspectReport) -> list[Block]:
    name = f"{report.set}@{report.revision}"
    if not report.total:
        return [StyledText(f"No listed label of {name} is suspect.")]
    rows = [
        [
            suspect.reference,
            suspect.check,
            format_fields(suspect.fields, 90),
            truncate_text(suspect.label, 60),
            truncate_text(suspect.suggested, 60),
            suspect.reason,
        ]
        for suspect in report.suspects
    ]
    truncation_note = f" These are the first {len(rows):,}; --limit shows more." * (len(rows) < report.total)
    return [
        StyledText(f"{name} has {format_count(report.total, 'suspect label')}.{truncation_note}"),
        TableBlock(["Reference", "Check", "Case", "Label", "Suggested", "Reason"], rows),
        StyledText(f"To change one: evalpipe label {report.set} REFERENCE CHECK=VALUE"),
        StyledText(f"To keep one: evalpipe keep {report.set} REFERENCE CHECK"),
    ]


def build_label_kept_blocks(result: KeepLabelResult) -> list[Block]:
    label = f"{result.check}={truncate_text(result.label, 60)} for {result.reference}"
    return [StyledText(f"Kept {label}. It is not suspected again unless the label or the text changes.")]
