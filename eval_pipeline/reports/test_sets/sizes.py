"""Blocks for the sample size analysis."""

from eval_pipeline.analysis.test_sets.sample_size import SampleSizeAnalysis
from eval_pipeline.reports.formats.blocks import Block, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import format_count


def _format_detectable_change(change: float | None) -> str:
    if change is None:
        return "none: too few pairs"
    points = f"{change * 100:.3g}"
    return f"{points} point{'s' * (points != '1')}"


def build_sample_size_blocks(analysis: SampleSizeAnalysis) -> list[Block]:
    columns = ["Check", "Flip rate", "Listed pairs", "Smallest change caught"]
    rows = [
        [
            check.check or "",
            f"{check.flip_rate:.1%}",
            f"{check.pairs:,}",
            _format_detectable_change(check.detectable_change),
        ]
        for check in analysis.checks
    ]
    advice = "Add --change 0.02 to see how many cases 2 points take."
    if analysis.change is not None:
        columns.append(f"Cases for {_format_detectable_change(analysis.change)}")
        for row, check in zip(rows, analysis.checks, strict=True):
            row.append("–" if check.cases_needed is None else f"{check.cases_needed:,}")
        advice = "Cases needed are for the whole set, with the same share held out or unlabelled as now."
    source_note = f" The flip rates are those from {analysis.a} to {analysis.b}." if analysis.a else ""
    return [
        StyledText(
            f"{analysis.set}@{analysis.revision} has {format_count(analysis.cases, 'case')}.{source_note}"
        ),
        TableBlock(columns, rows, figures=columns[1:]).without_empty_columns([""]),
        StyledText(f"Caught means called Better or Worse four times in five. {advice}"),
    ]
