"""Comparison details: per-option statistics, latency, cost and version differences."""

from collections.abc import Iterator

from eval_pipeline.analysis.runs.counts import CheckCounts, OptionStatistics
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.plans.questions import YES
from eval_pipeline.reports.formats.blocks import Block, Cell, SectionBlock, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import (
    capitalize_first,
    format_count,
    format_dollars,
    format_duration,
    truncate_text,
)
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.reports.runs.options import (
    MAX_DISPLAYED_OPTIONS,
    PRECISION_RECALL_NOTE,
    build_option_cells,
)
from eval_pipeline.snapshots.differences import FILE_KEY_PREFIX

_EMPTY_OPTION_STATS = OptionStatistics(0, 0, 0, None, None, None)
_MAX_DIFFERENCES = 8

_OptionPair = tuple[str, OptionStatistics, OptionStatistics]


def _compute_f1_change(pair: _OptionPair) -> float:
    return (pair[2].f1 or 0) - (pair[1].f1 or 0)


def _build_option_pairs_table(
    comparison: Comparison, heading: str, pairs: list[_OptionPair], title: str = ""
) -> TableBlock:
    baseline, candidate = comparison.names
    columns = [
        heading,
        f"Precision, {baseline}",
        f"Precision, {candidate}",
        f"Recall, {baseline}",
        f"Recall, {candidate}",
        "F1",
    ]
    rows: list[list[Cell]] = []
    for name, *option_statistics in pairs:
        (
            (baseline_precision, baseline_recall, baseline_f1),
            (candidate_precision, candidate_recall, candidate_f1),
        ) = map(build_option_cells, option_statistics)
        rows.append(
            [
                name,
                baseline_precision,
                candidate_precision,
                baseline_recall,
                candidate_recall,
                f"{baseline_f1} → {candidate_f1}",
            ]
        )
    return TableBlock(columns, rows, title, columns[1:])


def _build_choice_table(
    comparison: Comparison, baseline_counts: CheckCounts, candidate_counts: CheckCounts
) -> TableBlock:
    all_pairs = (
        (
            option,
            baseline_counts.options.get(option, _EMPTY_OPTION_STATS),
            candidate_counts.options.get(option, _EMPTY_OPTION_STATS),
        )
        for option in candidate_counts.options | baseline_counts.options
    )
    pairs = [
        (name, baseline, candidate)
        for name, baseline, candidate in all_pairs
        if baseline.labelled or baseline.answered or candidate.labelled or candidate.answered
    ]
    if len(pairs) <= MAX_DISPLAYED_OPTIONS:
        return _build_option_pairs_table(comparison, candidate_counts.title, pairs)
    pairs.sort(key=_compute_f1_change)
    half = MAX_DISPLAYED_OPTIONS // 2
    title = f"Of {len(pairs)} options, the {half} whose F1 did worst and the {half} whose F1 did best"
    return _build_option_pairs_table(comparison, candidate_counts.title, pairs[:half] + pairs[-half:], title)


def build_option_change_tables(comparison: Comparison) -> Iterator[TableBlock]:
    baseline_checks = {name.lower(): check for name, check in comparison.run_a.checks.items()}
    yes_pairs = []
    for name, candidate_counts in comparison.run_b.checks.items():
        baseline_counts = baseline_checks.get(name.lower())
        if (
            baseline_counts
            and baseline_counts.options
            and candidate_counts.options
            and baseline_counts.type == candidate_counts.type
            and baseline_counts.scored + candidate_counts.scored
        ):
            if candidate_counts.type == "yes_no":
                yes_pairs.append(
                    (candidate_counts.title, baseline_counts.options[YES], candidate_counts.options[YES])
                )
            else:
                yield _build_choice_table(comparison, baseline_counts, candidate_counts)
    if yes_pairs:
        yield _build_option_pairs_table(comparison, "Finding yes", sorted(yes_pairs, key=_compute_f1_change))


def _get_latency_and_cost(run: RunSummary) -> dict[str, float | None]:
    cost, latency = run.cost_usd, run.latency_ms
    return {
        **{f"Latency, {name}": getattr(latency, name) for name in ("mean", "p50", "p95", "p99")},
        "Cost of 1,000 answers": None if cost.per_answer is None else cost.per_answer * 1000,
        "Cost of the judge": cost.judge,
        "Cost of the run": cost.total,
    }


def build_latency_cost_table(comparison: Comparison) -> TableBlock:
    rows = []
    for (name, baseline), candidate in zip(
        _get_latency_and_cost(comparison.run_a).items(),
        _get_latency_and_cost(comparison.run_b).values(),
        strict=True,
    ):
        format_value = format_duration if name.startswith("Latency") else format_dollars
        if baseline is not None or candidate is not None:
            rows.append(
                [
                    name,
                    format_value(baseline),
                    format_value(candidate),
                    f"{candidate / baseline - 1:+.0%}"
                    if baseline
                    and candidate is not None
                    and format_value(baseline) != format_value(candidate)
                    else "–",
                ]
            )
    columns = ["Measure", *map(capitalize_first, comparison.names), "Change"]
    return TableBlock(columns, rows, figures=columns[1:])


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_format_setting(part)}" for key, part in value.items() if part)
    if isinstance(value, list):
        return (
            f"{format_count(len(value), 'item')}: {' · '.join(map(_format_setting, value))}"
            if value
            else "none"
        )
    return "none" if value is None else str(value)


def _excerpt_difference(baseline: str, candidate: str) -> list[str]:
    """Return excerpts near the first difference, because a common prefix could fill the cell."""
    prefix_length = next(
        (
            index
            for index, (left, right) in enumerate(zip(baseline, candidate, strict=False))
            if left != right
        ),
        min(len(baseline), len(candidate)),
    )
    start = prefix_length - 30 if prefix_length > 60 else 0
    return [truncate_text("…" * bool(start) + text[start:], 100) for text in (baseline, candidate)]


def _format_key(key: str) -> str:
    if key.startswith(FILE_KEY_PREFIX):
        return key
    return key.removeprefix("questions.").replace(".options.", ".").replace(".", " › ")


def build_differences_blocks(comparison: Comparison) -> list[Block]:
    differences, (baseline, candidate) = comparison.differences, (comparison.run_a, comparison.run_b)
    if not differences:
        return [StyledText("Nothing: both runs are of the same version.")]
    rows = [
        [
            _format_key(difference.key),
            *_excerpt_difference(_format_setting(difference.a), _format_setting(difference.b)),
        ]
        for difference in differences[:_MAX_DIFFERENCES]
    ]
    blocks: list[Block] = [TableBlock(["Setting", *map(capitalize_first, comparison.names)], rows)]
    if len(differences) > _MAX_DIFFERENCES:
        command = (
            f"`evalpipe plan diff {baseline.plan}@{baseline.version} {candidate.plan}@{candidate.version}`"
        )
        blocks.append(
            StyledText(f"And {len(differences) - _MAX_DIFFERENCES:,} more, which {command} lists.", "quiet")
        )
    return blocks


def build_comparison_detail_blocks(comparison: Comparison) -> list[Block]:
    blocks: list[Block] = [
        SectionBlock("What differs between the versions", build_differences_blocks(comparison))
    ]
    if tables := list(build_option_change_tables(comparison)):
        note = StyledText(
            f"{PRECISION_RECALL_NOTE} Each run's figures cover all of its listed cases.", "quiet"
        )
        blocks.append(SectionBlock("Precision and recall", [*tables, note]))
    if (resources := build_latency_cost_table(comparison)).rows:
        blocks.append(SectionBlock("Latency and cost", [resources]))
    return blocks
