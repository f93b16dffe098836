"""Details of one check: per-option statistics, scores and calibration."""

import math
import zlib
from collections.abc import Iterator, Sequence

from eval_pipeline.analysis.diagnostics.check_details import (
    MAX_POINTS_PER_LABEL,
    CheckDetail,
    ProbabilityPoint,
)
from eval_pipeline.analysis.runs.counts import CheckCounts
from eval_pipeline.plans.questions import NO, YES
from eval_pipeline.reports.formats.blocks import (
    Block,
    Cell,
    PlotAxis,
    PlotBlock,
    PlotMark,
    StyledText,
    TableBlock,
    Tone,
)
from eval_pipeline.reports.formats.charts import (
    build_bar_cell,
    build_count_axis,
    build_percent_axis,
    build_unit_axis,
)
from eval_pipeline.reports.formats.formatting import format_interval, format_percent, share
from eval_pipeline.reports.runs.options import build_confusion_table, build_options_table

_LABEL_Y_POSITIONS = {YES: 0.75, NO: 0.25}
_DOT_TONES: dict[bool | None, Tone] = {True: "plain", False: "bad", None: "warning"}


def format_check_rate(counts: CheckCounts) -> str:
    text = f"Right: {share(counts.right, counts.scored).text}, 95% range {format_interval(counts.range)}."
    text += f" Failed: {counts.failed:,}."
    if counts.unsure:
        text += f" Unsure: {share(counts.unsure, counts.unsure + counts.scored).text}."
    if counts.mean_score is not None:
        text += f" The mean score is {counts.mean_score:.2f}."
    return text


def build_strip_plot(
    points: Sequence[ProbabilityPoint], yes_at: float, no_at: float | None, *, wide: bool = False
) -> PlotBlock:
    marks = [
        PlotMark(
            "dot",
            point.probability,
            # Derive the jitter from the reference, so that a dot does not move when the cutoff changes.
            _LABEL_Y_POSITIONS[point.label] + (zlib.crc32(point.reference.encode()) % 101 - 50) / 290,
            tone=_DOT_TONES[point.right],
            name=f"{point.reference}: {point.probability:.2f}",
            radius=2.5,
        )
        for point in points
    ]
    name = f"yes from {yes_at:g}"
    if no_at is not None:
        marks.append(PlotMark("rule", no_at, 0, no_at, 1))
        name = f"no to {no_at:g}, {name}"
    marks.append(PlotMark("rule", yes_at, 0, yes_at, 1, name=name))
    note = "Each dot is a case; red ones are wrong" + ("." if no_at is None else ", and amber ones Unsure.")
    if any(
        sum(point.label == label for point in points) >= MAX_POINTS_PER_LABEL for label in _LABEL_Y_POSITIONS
    ):
        note += f" Up to {MAX_POINTS_PER_LABEL} of each label are drawn."
    labels = PlotAxis("Label", [(y, label) for label, y in _LABEL_Y_POSITIONS.items()])
    return PlotBlock(
        "The cases and the cutoff", build_unit_axis("Probability of yes"), labels, marks, note=note, wide=wide
    )


def _build_histogram(detail: CheckDetail) -> PlotBlock:
    threshold = detail.counts.threshold
    hit_label, miss_label = ("right", "wrong") if threshold is None else ("passed", "missed")
    axis, axis_max = build_count_axis("Cases", [score_bin.cases for score_bin in detail.bins])
    marks: list[PlotMark] = []
    rows: list[list[Cell]] = []
    for score_bin in detail.bins:
        left, right, misses = score_bin.low + 0.005, score_bin.high - 0.005, score_bin.cases - score_bin.hits
        marks += [
            PlotMark("box", left, 0, right, misses / axis_max, "bad", f"{misses:,} {miss_label}"),
            PlotMark(
                "box",
                left,
                misses / axis_max,
                right,
                score_bin.cases / axis_max,
                "plain",
                f"{score_bin.hits:,} {hit_label}",
            ),
        ]
        rows.append(
            [
                f"{score_bin.low:g} to {score_bin.high:g}",
                f"{score_bin.cases:,}",
                f"{misses:,}",
                build_bar_cell(score_bin.cases / axis_max),
            ]
        )
    if threshold is None:
        title, x_title, note = (
            "How sure the answers were, and where the misses are",
            "Probability of the answer",
            "",
        )
    else:
        direction = "or below" if detail.counts.lower_is_better else "or above"
        title, x_title, note = "The scores", "Score", f"A case passes at {threshold:g} {direction}."
        marks.append(PlotMark("rule", threshold, 0, threshold, 1, name=f"threshold {threshold:g}"))
    table = TableBlock([x_title, "Cases", "Misses", "Spread"], rows, figures=["Cases", "Misses"])
    return PlotBlock(title, build_unit_axis(x_title), axis, marks, table, note, wide=threshold is not None)


def _build_calibration_plot(detail: CheckDetail, error: float) -> PlotBlock:
    is_yes_no = detail.yes_at is not None
    x_title, y_title = (
        ("Probability of yes", "Labelled yes") if is_yes_no else ("Probability of the answer", "Right")
    )
    max_cases = max(score_bin.cases for score_bin in detail.bins)
    marks = [PlotMark("rule", 0, 0, 1, 1, "quiet")]
    rows: list[list[Cell]] = []
    for score_bin in detail.bins:
        hits, radius = (
            share(score_bin.hits, score_bin.cases),
            round(2.5 + 5 * math.sqrt(score_bin.cases / max_cases), 1),
        )
        marks.append(
            PlotMark(
                "dot",
                score_bin.mean,
                score_bin.hits / score_bin.cases,
                tone=hits.tone,
                name=hits.text,
                radius=radius,
            )
        )
        rows.append([f"{score_bin.low:g} to {score_bin.high:g}", format_percent(score_bin.mean), hits])
    note = f"The probabilities are off by {error * 100:.1f} points on average from how often they came true."
    table = TableBlock([x_title, "Mean", y_title], rows, figures=["Mean", y_title])
    return PlotBlock(
        "Do the probabilities come true?",
        build_unit_axis(x_title),
        build_percent_axis(y_title),
        marks,
        table,
        note,
    )


def _build_plots(detail: CheckDetail) -> Iterator[PlotBlock]:
    if detail.yes_at is not None:
        yield build_strip_plot(detail.points, detail.yes_at, detail.no_at)
    else:
        yield _build_histogram(detail)
    if detail.calibration_error is not None:
        yield _build_calibration_plot(detail, detail.calibration_error)


def build_check_blocks(detail: CheckDetail) -> list[Block]:
    counts = detail.counts
    if not counts.scored + counts.unsure:
        return [StyledText("No listed case was scored.", "quiet")]
    blocks: list[Block] = [StyledText(format_check_rate(counts))]
    if counts.options and counts.scored:
        blocks += [
            table for table in (build_options_table(counts), build_confusion_table(counts)) if table.rows
        ]
    return [*blocks, *(_build_plots(detail) if detail.bins else ())]
