"""Blocks for the cutoff analysis."""

from eval_pipeline.analysis.diagnostics.cutoffs import CutoffAnalysis, CutoffCounts
from eval_pipeline.reports.formats.blocks import Block, Cell, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import share
from eval_pipeline.reports.runs.checks import build_strip_plot
from eval_pipeline.reports.runs.options import OPTION_COLUMNS, build_option_cells

_COLUMNS = (*OPTION_COLUMNS, "Right", "Unsure")


def _format_cutoffs(counts: CutoffCounts) -> str:
    return f"yes from {counts.yes_at:g}" + ("" if counts.no_at is None else f", no to {counts.no_at:g}")


def _build_cells(counts: CutoffCounts) -> list[Cell]:
    return [
        *build_option_cells(counts.yes),
        share(counts.right, counts.scored),
        share(counts.unsure, counts.scored + counts.unsure),
    ]


def build_cutoff_blocks(cutoff: CutoffAnalysis) -> list[Block]:
    lens, trial = cutoff.lens, cutoff.trial
    rows = [[f"The lens: {_format_cutoffs(lens)}", *_build_cells(lens)]]
    if _format_cutoffs(trial) != _format_cutoffs(lens):
        rows.append([f"Trial: {_format_cutoffs(trial)}", *_build_cells(trial)])
    best = max(cutoff.sweep, key=lambda counts: (counts.yes.f1 or 0, -abs(counts.yes_at - lens.yes_at)))
    sweep: list[list[Cell]] = [
        [
            StyledText(f"{counts.yes_at:g}", "strong" if counts is best else "plain"),
            *_build_cells(counts)[:-1],
        ]
        for index, counts in enumerate(cutoff.sweep)
        if index % 2 or counts is best
    ]
    return [
        build_strip_plot(cutoff.points, trial.yes_at, trial.no_at, wide=True),
        TableBlock([cutoff.title, *_COLUMNS], rows, figures=_COLUMNS),
        TableBlock(["Yes from", *_COLUMNS[:-1]], sweep, "At other cutoffs, with no Unsure band", _COLUMNS),
        StyledText(
            f"Precision and recall are those of yes. F1 is highest at {best.yes_at:g} on these listed cases, "
            "which flatters it a little. Nothing was changed: to use a cutoff, put it in the plan's lens.",
            "quiet",
        ),
    ]
