"""Runs as blocks."""

from eval_pipeline.analysis.runs.counts import OutcomeCounts
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.reports.formats.blocks import Block, Cell, HeadingBlock, LinkCell, StyledText, TableBlock
from eval_pipeline.reports.formats.charts import BAR_COLUMN, build_bar_cell, get_rate_tone
from eval_pipeline.reports.formats.formatting import (
    MIN_RELIABLE_CASES,
    STATUS_TONES,
    format_count,
    format_interval,
    format_percent,
    format_timestamp,
    share,
    truncate_text,
)
from eval_pipeline.reports.runs.headline import build_headline_tiles, format_latency_summary, format_pass_rate
from eval_pipeline.reports.runs.headline import format_cost_summary as format_cost_summary
from eval_pipeline.reports.runs.options import (
    MAX_DISPLAYED_OPTIONS,
    build_options_table,
    build_yes_no_table,
    get_used_options,
)
from eval_pipeline.runner.pending_work import WorkCount
from eval_pipeline.store.runs.run_context import RunContext

# With more checks than this, the weakest come first, and Yes/No questions share one table.
MAX_DETAILED_CHECKS = 4
BIASED_SAMPLE_NOTE = "Its cases were chosen to settle a gate, so it has no rates."


def format_call_counts(run_context: RunContext, work: WorkCount) -> str:
    plan = run_context.version.plan
    text = f"{format_count(work.target_calls, 'call')} to {plan.target.model_name}"
    if plan.is_multi_step and work.target_calls:
        text = f"at least {text} (one for each turn or step)"
    if work.judgements and plan.judge:
        bound = "at least" if any(metric.per_turn for metric in plan.metrics.values()) else "up to"
        text += f" and {bound} {work.judgements:,} to the judge {plan.judge.model_name}"
    return text


def format_run_start(run_context: RunContext, work: WorkCount, reused: int | None) -> str:
    reuse_note = "" if reused is None else f" Reusing {format_count(reused, 'earlier answer')}."
    return (
        f"Run {run_context.run.id}: {run_context.version} on {run_context.revision}, "
        f"{format_call_counts(run_context, work)}.{reuse_note}"
    )


def _build_count_cells(counts: OutcomeCounts) -> dict[str, Cell]:
    answered = counts.scored + counts.unsure
    tone = get_rate_tone(counts.rate) if counts.scored >= MIN_RELIABLE_CASES else "quiet"
    return {
        "Right": share(counts.right, counts.scored),
        BAR_COLUMN: build_bar_cell(counts.rate, tone, counts.range),
        "95% range": format_interval(counts.range),
        "Failed": StyledText(f"{counts.failed:,}", "bad" if counts.failed else "plain"),
        "Not run": f"{counts.not_run:,}",
        "Without expected": f"{counts.without_expected:,}",
        "Unsure": f"{counts.unsure:,} ({format_percent(counts.unsure / answered)})" if counts.unsure else "0",
        "No valid answer": f"{counts.no_valid_answer:,}",
        "Abstained": f"{counts.abstained:,}",
    }


def _build_counts_table(
    heading: str, entries: list[tuple[str, OutcomeCounts, dict[str, Cell]]]
) -> TableBlock:
    """Build a table from `entries`, each a tuple of title, counts and extra cells."""
    if len(entries) > MAX_DETAILED_CHECKS:
        entries = sorted(entries, key=lambda entry: entry[1].rate or 0)
    rows = [
        {heading: title} | _build_count_cells(counts) | extra_cells for title, counts, extra_cells in entries
    ]
    # The "Failed" cell is a `StyledText`, so its column is kept even when every count is zero.
    columns = [name for name in rows[0] if name == heading or any(row[name] != "0" for row in rows)]
    numeric_columns = [name for name in columns[1:] if name != BAR_COLUMN]
    return TableBlock(columns, [[row[name] for name in columns] for row in rows], figures=numeric_columns)


def build_checks_table(summary: RunSummary, *, held_out: bool = False) -> TableBlock:
    def build_holdout_cells(holdout: OutcomeCounts | None) -> dict[str, Cell]:
        return {"Held out": share(holdout.right, holdout.scored)} if holdout and held_out else {}

    return _build_counts_table(
        "Check",
        [(check.title, check, build_holdout_cells(check.holdout)) for check in summary.checks.values()],
    )


def build_holdout_table(summary: RunSummary) -> TableBlock | None:
    if not summary.held_out:
        return None
    return _build_counts_table(
        "Holdout", [(check.title, check.holdout, {}) for check in summary.checks.values() if check.holdout]
    )


def build_breaches_table(summary: RunSummary) -> TableBlock | None:
    if not summary.breaches:
        return None
    rows: list[list[Cell]] = [
        [
            name,
            share(counts.breaches, counts.probes),
            build_bar_cell(counts.share, "bad"),
            f"{counts.without_result:,}",
        ]
        for name, counts in summary.breaches.items()
    ]
    columns = ["Vulnerability", "Breaches", BAR_COLUMN, "Without a result"]
    return TableBlock(columns, rows, figures=columns[1::2]).without_empty_columns()


def build_errors_table(summary: RunSummary) -> TableBlock:
    rows = [
        [
            error.source,
            f"{error.cases:,}",
            truncate_text(", ".join(error.references), 60),
            truncate_text(error.example or error.error, 300),
        ]
        for error in summary.errors
    ]
    return TableBlock(["Errors from", "Cases", "Including", "For example"], rows, figures=["Cases"])


def build_options_tables(summary: RunSummary, *, every_option: bool = False) -> list[TableBlock]:
    questions = [check for check in summary.checks.values() if check.options and check.scored]
    yes_no_checks = [check for check in questions if check.type == "yes_no"]
    if len(yes_no_checks) <= MAX_DETAILED_CHECKS or every_option:
        return [build_options_table(check, every_option=every_option) for check in questions]
    return [
        *(build_options_table(check) for check in questions if check.type != "yes_no"),
        build_yes_no_table(yes_no_checks),
    ]


def build_warning_blocks(summary: RunSummary) -> list[Block]:
    """Build the warnings that qualify the run's statistics."""
    blocks: list[Block] = []
    if summary.reason:
        blocks.append(StyledText(summary.reason, STATUS_TONES.get(summary.status, "plain")))
    if summary.skewed:
        blocks.append(StyledText(BIASED_SAMPLE_NOTE, "warning"))
    elif summary.partial and summary.answered:
        blocks.append(StyledText("These figures are partial.", "warning"))
    if summary.too_many_failed:
        blocks.append(StyledText("Over 5% of a check's cases failed, so this run is no evidence.", "bad"))
    if summary.labels_revision != summary.revision:
        blocks.append(StyledText(f"Scored with the labels of revision {summary.labels_revision}."))
    return blocks


def build_judge_note_blocks(summary: RunSummary) -> list[Block]:
    return [StyledText(note.sentence, "quiet" if note.checked else "warning") for note in summary.judges]


def build_overview_blocks(summary: RunSummary) -> list[Block]:
    holdout_note = f", {summary.held_out:,} of them held out" if summary.held_out else ""
    repeats = f", each asked {summary.repeats} times" if summary.repeats > 1 else ""
    counts = {"answered": summary.answered, "failed": summary.failed, "not run": summary.not_run}
    counts["reused"] = summary.reused
    version = f"{summary.plan}@{summary.version}{' (live)' * summary.live}"
    return [
        HeadingBlock(f"Run {summary.run}: {summary.status}"),
        StyledText(
            f"{version} on {summary.set}@{summary.revision}, "
            f"with {summary.model}. {format_count(summary.cases, 'case')}{holdout_note}{repeats}: "
            f"{', '.join(f'{count:,} {key}' for key, count in counts.items() if count or key == 'answered')}."
        ),
        *build_warning_blocks(summary),
    ]


def _build_result_tables(summary: RunSummary) -> list[Block]:
    if summary.skewed or not (summary.answered or summary.failed):
        return []
    errors = build_errors_table(summary) if summary.errors else None
    tables = (
        build_checks_table(summary),
        build_holdout_table(summary),
        build_breaches_table(summary),
        errors,
    )
    return [*filter(None, tables), *build_judge_note_blocks(summary)]


def build_headline_blocks(summary: RunSummary) -> list[Block]:
    """Build the warnings, tiles and result tables for a web page."""
    tiles = [] if summary.skewed else [build_headline_tiles(summary)]
    return [*build_warning_blocks(summary), *tiles, *_build_result_tables(summary)]


def build_run_blocks(summary: RunSummary, *, options: bool = True, every_option: bool = False) -> list[Block]:
    blocks = build_overview_blocks(summary)
    if summary.pass_rate is not None:
        blocks.append(StyledText(format_pass_rate(summary), get_rate_tone(summary.pass_rate)))
    blocks += _build_result_tables(summary)
    if options:
        blocks += build_options_tables(summary, every_option=every_option)
        if not every_option and any(
            len(get_used_options(check)) > MAX_DISPLAYED_OPTIONS for check in summary.checks.values()
        ):
            blocks.append(StyledText("--all-options shows every option.", "quiet"))
    if summary.answered:
        blocks.append(
            StyledText(f"{format_latency_summary(summary)} {format_cost_summary(summary)}", "quiet")
        )
    if summary.status not in ("queued", "running") and (summary.has_cases_left or summary.partial):
        blocks.append(StyledText(f"`evalpipe resume {summary.run}` asks what is left."))
    elif summary.every_check.right < summary.every_check.scored:
        blocks.append(StyledText(f"`evalpipe diagnose {summary.run}` finds where the misses are.", "quiet"))
    return blocks


def build_run_list_blocks(summaries: list[RunSummary]) -> list[Block]:
    if not summaries:
        return [StyledText("No runs yet. `evalpipe run PLAN SET` makes one.")]
    rows: list[list[Cell]] = []
    for summary in summaries:
        right, scored = (
            sum(getattr(check, name) for check in summary.checks.values()) for name in ("right", "scored")
        )
        rows.append(
            [
                LinkCell(summary.run, kind="run"),
                StyledText(summary.status, STATUS_TONES.get(summary.status, "plain")),
                f"{summary.plan}@{summary.version}{' live' * summary.live}",
                f"{summary.set}@{summary.revision}",
                f"{summary.answered:,} of {summary.cases * summary.repeats:,}",
                "–" if summary.skewed else share(right, scored),
                format_timestamp(summary.created),
            ]
        )
    columns = ["Run", "Status", "Version", "Set", "Answered", "Right, over all checks", "Made"]
    return [TableBlock(columns, rows, figures=columns[4:6])]
