"""Text and tables for a judge's agreement with human marks."""

import dataclasses

import msgspec

from eval_pipeline.analysis.diagnostics.judge_checks import (
    MIN_MARKS,
    JudgeAssessment,
    Proportion,
    count_agreement,
    count_sample_agreement,
)
from eval_pipeline.analysis.diagnostics.judged_rows import JudgedRows, MarkedRow
from eval_pipeline.plans.versions import MetricDefinition
from eval_pipeline.reports.formats.blocks import Block, HeadingBlock, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import (
    format_count,
    format_fields,
    format_percent,
    share,
    truncate_text,
)
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs import marks
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets import revisions

_MAX_DISAGREEMENTS = 50


class JudgeNote(msgspec.Struct):
    check: str
    checked: bool
    marked: int
    sentence: str


class MarkImportResult(msgspec.Struct):
    run: str
    check: str
    saved: int
    unchanged: int
    left_out: int


def list_judge_notes(store: Store, run_context: RunContext) -> list[JudgeNote]:
    """Return the validation status of each judge in the run. Run no query if there are no marks."""
    return [
        _build_judge_note(store, run_context, run_context.version.metrics[check])
        for check in run_context.version.plan.judged
    ]


def _build_judge_note(store: Store, run_context: RunContext, metric: MetricDefinition) -> JudgeNote:
    marked_rows, run_id = _select_marks(store, run_context, metric)
    agreement, title = count_agreement(marked_rows), run_context.version.plan.title(metric.check)
    total, command = sum(agreement), _format_sample_command(run_context.run.id, metric.check)
    checked = total >= MIN_MARKS
    if checked:
        run_note = "" if run_id == run_context.run.id else f" in {run_id}"
        sampling_note = (
            "" if sum(count_sample_agreement(marked_rows)) == total else ", on rows not all drawn at random"
        )
        agreement_rate = share(agreement.agreed_count, total).text
        sentence = (
            f"The judge of {title} has been checked{run_note}: "
            f"it agrees with {agreement_rate} of the marks{sampling_note}."
        )
    else:
        shortfall_note = (
            f": it has {format_count(total, 'mark')} of the {MIN_MARKS} that takes" if total else ""
        )
        sentence = (
            f"The judge of {title} has not been checked against people{shortfall_note}. "
            f"{command} draws rows to mark."
        )
    return JudgeNote(metric.check, checked, total, sentence)


def _select_marks(
    store: Store, run_context: RunContext, metric: MetricDefinition
) -> tuple[list[MarkedRow], str]:
    """Return marked rows and their run id. Below `MIN_MARKS`, try other runs with the same judge."""
    runs = marks.list_marked_runs(store, run_context.run.set, metric.key)
    if not runs:
        return [], run_context.run.id
    with store.open_database() as db:
        current_rows = JudgedRows(store, db, run_context, metric).list_marked_rows()
        for run in runs if sum(count_agreement(current_rows)) < MIN_MARKS else ():
            revision = revisions.read_revision(store, run.set, run.revision)
            other_rows = JudgedRows(
                store, db, dataclasses.replace(run_context, run=run, revision=revision), metric
            ).list_marked_rows()
            if sum(count_agreement(other_rows)) >= MIN_MARKS:
                return other_rows, run.id
    return current_rows, run_context.run.id


def _format_sample_command(run_id: str, check: str) -> str:
    return f"`evalpipe judge sample {run_id} --check {check} --output marks.csv`"


def build_marks_blocks(saved: MarkImportResult) -> list[Block]:
    unchanged_note = f"; {saved.unchanged:,} more were there already" if saved.unchanged else ""
    command = f"`evalpipe judge show {saved.run} --check {saved.check}`"
    return [
        StyledText(f"Saved {format_count(saved.saved, 'mark')}{unchanged_note}. {command} gives the result.")
    ]


def build_judge_check_blocks(result: JudgeAssessment) -> list[Block]:
    heading = HeadingBlock(f"The judge of {result.title} in {result.run}")
    if not result.marked:
        return [
            heading,
            StyledText(f"No row is marked. {_format_sample_command(result.run, result.check)} draws some."),
        ]
    blocks: list[Block] = [heading, _build_agreement_table(result), *_build_advice_blocks(result)]
    if result.disagreements:
        blocks.append(_build_disagreements_table(result))
    return blocks


def _format_judge_interval(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(format_percent, interval)) if interval else "–"


def _build_agreement_table(result: JudgeAssessment) -> TableBlock:
    def build_row(name: str, proportion: Proportion) -> list[str | StyledText]:
        return [name, share(proportion.count, proportion.of), _format_judge_interval(proportion.range)]

    kappa, corrected = result.kappa, result.corrected
    rows = [
        build_row("Agrees with the marks", result.agreement),
        ["Kappa", *((f"{kappa.value:.2f}", "{:.2f} to {:.2f}".format(*kappa.range)) if kappa else "––")],
        build_row("Wrongly passes, of rows marked fail", result.wrongly_passes),
        build_row("Wrongly fails, of rows marked pass", result.wrongly_fails),
        build_row("Pass rate by the judge", result.judged),
    ]
    if corrected:
        rows.append(
            [
                "Pass rate, corrected",
                StyledText(format_percent(corrected.rate), "strong"),
                _format_judge_interval(corrected.range),
            ]
        )
    return TableBlock(["Listed rows", "Figure", "95% range"], rows, figures=["Figure", "95% range"])


def _build_advice_blocks(result: JudgeAssessment) -> list[StyledText]:
    sentences = []
    if result.marked >= MIN_MARKS and result.kappa and result.kappa.range[0] <= 0:
        sentences.append(StyledText("These marks do not show that the judge does better than chance.", "bad"))
    if unsampled := result.marked - result.sampled:
        sentences.append(
            StyledText(
                f"Not drawn at random: {unsampled:,} of the {format_count(result.marked, 'mark')}. Such "
                f"marks count "
                "towards the agreement and the errors, which may then not hold for the whole run, and never "
                "towards the corrected pass rate.",
                "warning",
            )
        )
    if not result.corrected:
        command = _format_sample_command(result.run, result.check)
        requirement = (
            f"{min(MIN_MARKS, result.judged.of)} marks in the random sample, which has {result.sampled}"
        )
        sentences.append(
            StyledText(
                f"A corrected pass rate takes {requirement}. {command} draws the next rows.", "warning"
            )
        )
    elif result.corrected.unmarked:
        rows = format_count(result.corrected.unmarked, "sampled row")
        sentences.append(StyledText(f"The corrected range is wider for {rows} skipped or left blank."))
    if suggestion := result.suggested:
        sentences.append(
            StyledText(
                f"A threshold of {suggestion.threshold:g} would agree with "
                f"{suggestion.agreed:,} of the marks, where "
                f"{result.threshold:g} agrees with {result.agreement.count:,}. It is fitted to these "
                "marks, so expect a smaller gain on other rows."
            )
        )
    elif result.marked >= MIN_MARKS:
        sentences.append(
            StyledText(f"Keep the threshold at {result.threshold:g}: no other agrees with more marks.")
        )
    return sentences


def _build_disagreements_table(result: JudgeAssessment) -> TableBlock:
    rows = [
        [
            row.reference if row.repeat == 1 else f"{row.reference} (repeat {row.repeat})",
            format_fields(row.fields, 60),
            truncate_text(row.output, 80),
            f"{row.mark} ({row.author})",
            f"{'fail' if row.mark == 'pass' else 'pass'} ({row.score:g})",
            truncate_text(row.reasoning, 100),
        ]
        for row in result.disagreements[:_MAX_DISAGREEMENTS]
    ]
    truncation_note = f": the first {len(rows)} of {len(result.disagreements):,}" * (
        len(rows) < len(result.disagreements)
    )
    return TableBlock(
        ["Reference", "Case", "Output", "Mark", "Judge", "Reasoning"], rows, f"Disagreements{truncation_note}"
    )
