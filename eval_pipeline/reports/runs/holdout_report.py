"""The holdout report: aggregate counts and rates, without case data."""

from statistics import fmean

from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.reports.diagnostics.documents import ReportContent
from eval_pipeline.reports.formats.blocks import (
    Block,
    Cell,
    SectionBlock,
    StatTile,
    StyledText,
    TableBlock,
    TileGroup,
)
from eval_pipeline.reports.formats.charts import get_rate_tone
from eval_pipeline.reports.formats.formatting import format_percent, format_points, share
from eval_pipeline.reports.gate import comparisons
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.reports.runs import summary
from eval_pipeline.reports.runs.run_report import INTERVAL_NOTE, format_run_subject, format_run_subtitle

_HOLDOUT_NOTE = (
    "About one case in five is held out: it is asked and scored, but never shown, so nobody can tune to it. "
    "A rate well under that of the listed cases means that the plan has been fitted to those."
)


def _build_holdout_gap_table(run: RunSummary) -> TableBlock:
    rows: list[list[Cell]] = []
    for check in run.checks.values():
        if (holdout := check.holdout) and holdout.rate is not None and check.rate is not None:
            rates = [share(check.right, check.scored), share(holdout.right, holdout.scored)]
            is_disjoint = holdout.range and check.range and holdout.range[1] < check.range[0]
            rows.append(
                [
                    check.title,
                    *rates,
                    StyledText(format_points(holdout.rate - check.rate), "bad" if is_disjoint else "plain"),
                ]
            )
    columns = ["Check", "Listed", "Held out", "Gap in points"]
    return TableBlock(columns, rows, figures=columns[1:])


def build_holdout_content(run: RunSummary, comparison: Comparison | None) -> ReportContent:
    holdouts = [check.holdout for check in run.checks.values() if check.holdout]
    rates = [holdout.rate for holdout in holdouts if holdout.rate is not None]
    rate, failed = fmean(rates) if rates else None, sum(holdout.failed for holdout in holdouts)
    mean_note = f"mean of {len(rates)} checks" if len(rates) > 1 else ""
    tiles = [
        StatTile("Pass rate, held out", format_percent(rate), mean_note, get_rate_tone(rate)),
        StatTile("Failed", f"{failed:,}", "over all checks; not in the rates", "bad" if failed else "plain"),
        StatTile("Pass rate, listed", format_percent(run.pass_rate), mean_note),
        StatTile("Held-out cases", f"{run.held_out:,}", f"of {run.cases:,}"),
    ]
    blocks: list[Block] = [TileGroup(tiles), *summary.build_warning_blocks(run), StyledText(_HOLDOUT_NOTE)]
    if comparison and (changes_table := comparisons.build_holdout_changes_table(comparison)):
        sentences = [
            StyledText(sentence) for sentence in comparison.sentences if sentence.startswith("Holdout")
        ]
        blocks.append(SectionBlock(f"Against {comparison.a}", [*sentences, changes_table]))
    table = filter(None, [summary.build_holdout_table(run)])
    blocks.append(
        SectionBlock(
            "How each check did",
            [*table, StyledText(INTERVAL_NOTE, "quiet"), *summary.build_judge_note_blocks(run)],
        )
    )
    note = StyledText("A gap is red only where the two 95% ranges do not meet.", "quiet")
    blocks.append(SectionBlock("Beside the listed cases", [_build_holdout_gap_table(run), note]))
    title = f"On held-out cases, version {run.version} has a pass rate of {format_percent(rate)}."
    return ReportContent(
        kind="holdout",
        title=title if rates else "No held-out case was scored.",
        subject=f"The holdout of {format_run_subject(run)}",
        basis=format_run_subtitle(run),
        blocks=blocks,
    )
