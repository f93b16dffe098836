"""A comparison as blocks."""

from collections.abc import Iterable, Iterator

from eval_pipeline.analysis.gate.comparison import CheckComparison, PairedResult
from eval_pipeline.analysis.gate.moved_cases import CaseTransition, RunCaseResult
from eval_pipeline.reports.formats.blocks import (
    Block,
    Cell,
    HeadingBlock,
    IntervalCell,
    LinkCell,
    StyledText,
    TableBlock,
)
from eval_pipeline.reports.formats.charts import INTERVAL_COLUMN, build_interval_cell
from eval_pipeline.reports.formats.formatting import (
    GATE_TONES,
    GATES,
    VERDICT_LABELS,
    VERDICT_TONES,
    capitalize_first,
    format_cost_per_1000,
    format_duration,
    format_fields,
    format_percent,
    format_points,
    join_with_and,
    share,
    truncate_text,
)
from eval_pipeline.reports.gate.findings import (
    Comparison,
    NoComparison,
    format_detectable_drop,
    format_gate_reason,
)
from eval_pipeline.reports.runs.summary import MAX_DETAILED_CHECKS
from eval_pipeline.snapshots.differences import FILE_KEY_PREFIX
from eval_pipeline.statistics.paired import Verdict

_MAX_DISPLAYED_PATHS = 8


def build_verdict_cell(comparison: Comparison, check: CheckComparison) -> StyledText:
    if check.not_asked_in:
        return StyledText(f"Not asked in {comparison.names[check.not_asked_in == 'b']}", "quiet")
    return StyledText(VERDICT_LABELS[check.verdict], VERDICT_TONES.get(check.verdict, "plain"))


def format_change(check: PairedResult) -> str:
    if check.change is None or check.range is None:
        return "–"
    return (
        f"{format_points(check.change)} ({format_points(check.range[0])} to {format_points(check.range[1])})"
    )


def format_check_change(comparison: Comparison, check: CheckComparison) -> str:
    verdict = build_verdict_cell(comparison, check).text
    if not check.pairs:
        return f"{check.title}: {verdict}."
    return (
        f"{check.title}: {verdict}. {format_percent(check.rate_a)} to {format_percent(check.rate_b)} "
        f"on {check.pairs:,} "
        f"cases, {format_change(check)} points; {check.fixed:,} fixed, {check.broke:,} broke."
    )


def build_change_cell(check: PairedResult, all_checks: Iterable[PairedResult]) -> IntervalCell | str:
    """Build an interval cell on the scale of `all_checks`, coloured only for a significant change."""
    if check.change is None or check.range is None:
        return ""
    scale = max(abs(bound) for other in all_checks for bound in other.range or ())
    is_significant = check.verdict in (Verdict.BETTER, Verdict.WORSE)
    return build_interval_cell(
        check.change, check.range, scale, VERDICT_TONES[check.verdict] if is_significant else "quiet"
    )


def _sort_checks(comparison: Comparison) -> list[CheckComparison]:
    """Return the checks, largest drop first if there are more than `MAX_DETAILED_CHECKS`."""
    checks = list(comparison.checks.values())
    return (
        sorted(checks, key=lambda check: check.change or 0) if len(checks) > MAX_DETAILED_CHECKS else checks
    )


def build_changes_table(comparison: Comparison) -> TableBlock:
    baseline, candidate = map(capitalize_first, comparison.names)
    columns = [
        "Check",
        "Verdict",
        baseline,
        candidate,
        "Change in points (95% range)",
        INTERVAL_COLUMN,
        "Fixed",
        "Broke",
    ]
    rows: list[list[Cell]] = []
    for check in _sort_checks(comparison):
        cells: list[Cell] = [share(check.right_a, check.pairs), share(check.right_b, check.pairs)]
        cells += [format_change(check), build_change_cell(check, comparison.checks.values())]
        cells += [f"{check.fixed:,}", f"{check.broke:,}"]
        cells = ["–", "–", "–", "", "–", "–"] if check.not_asked_in else cells
        rows.append([check.title, build_verdict_cell(comparison, check), *cells])
    return TableBlock(columns, rows, figures=[name for name in columns[2:] if name != INTERVAL_COLUMN])


def build_holdout_changes_table(comparison: Comparison) -> TableBlock | None:
    columns = ["Holdout", *map(capitalize_first, comparison.names), "Fixed", "Broke"]
    rows: list[list[Cell]] = [
        [
            check.title,
            share(holdout.right_a, holdout.pairs),
            share(holdout.right_b, holdout.pairs),
            f"{holdout.fixed:,}",
            f"{holdout.broke:,}",
        ]
        for check in _sort_checks(comparison)
        if (holdout := check.holdout)
    ]
    return TableBlock(columns, rows, figures=columns[1:]) if rows else None


def _list_caveats(check: CheckComparison) -> Iterator[str]:
    if check.note == "near_edge_left_out":
        flips = "flip" if check.near_edge_left_out == 1 else "flips"
        left_out = f"{check.near_edge_left_out:,} near-edge {flips}"
        yield f"The verdict leaves out {left_out}; the range includes them."
    elif check.note == "close_call":
        yield "A close call: the range still reaches zero." if check.reaches_zero else "A close call."
    if check.rough:
        yield "The range is rough, with under 30 clusters."


def list_check_notes(check: CheckComparison) -> Iterator[str]:
    yield from _list_caveats(check)
    if check.more_cases and check.flips_needed:
        yield f"It would take {check.flips_needed:,} flips one way against the other's present count."
    if check.usable_only_in_a or check.usable_only_in_b:
        unpaired = f"{check.usable_only_in_a:,} only in A, {check.usable_only_in_b:,} only in B"
        yield f"Not paired, as they have a usable answer in one run: {unpaired}."


def build_notes_blocks(comparison: Comparison) -> list[Block]:
    """Build per-check notes. Above `MAX_DETAILED_CHECKS`, list only the verdict caveats per check."""
    checks = list(comparison.checks.values())
    brief = len(checks) > MAX_DETAILED_CHECKS
    notes = [
        (check.title, " ".join((_list_caveats if brief else list_check_notes)(check))) for check in checks
    ]
    lines = [f"{title}: {text}" for title, text in notes if text]
    baseline_only, candidate_only = (
        sum(check.usable_only_in_a for check in checks),
        sum(check.usable_only_in_b for check in checks),
    )
    if brief and baseline_only + candidate_only:
        lines.append(
            f"Not paired, over all checks: {baseline_only:,} answers usable only in A, "
            f"{candidate_only:,} only in B."
        )
    return [StyledText(line, "quiet") for line in lines]


def _format_latency_and_cost(comparison: Comparison) -> str:
    baseline, candidate = comparison.run_a, comparison.run_b
    parts = [
        f"Latency (p95): {format_duration(baseline.latency_ms.p95)} to "
        f"{format_duration(candidate.latency_ms.p95)}."
    ]
    if baseline.cost_usd.per_answer is not None or candidate.cost_usd.per_answer is not None:
        costs = (format_cost_per_1000(run.cost_usd.per_answer) for run in (baseline, candidate))
        parts.append(f"Cost of 1,000 answers: {' to '.join(costs)}.")
    return " ".join(parts)


def build_comparison_blocks(comparison: Comparison | NoComparison) -> list[Block]:
    gate = StyledText(f"Gate: {GATES[comparison.gate]}.", GATE_TONES[comparison.gate])
    if isinstance(comparison, NoComparison):
        return [gate, StyledText(comparison.headline)]
    blocks: list[Block] = [HeadingBlock(comparison.headline), *map(StyledText, comparison.sentences)]
    keys = (difference.key for difference in comparison.differences)
    if paths := [key.removeprefix(FILE_KEY_PREFIX) for key in keys if key.startswith(FILE_KEY_PREFIX)]:
        overflow = [f"{len(paths) - _MAX_DISPLAYED_PATHS:,} more"] * (len(paths) > _MAX_DISPLAYED_PATHS)
        blocks.append(
            StyledText(f"Changed files: {join_with_and(paths[:_MAX_DISPLAYED_PATHS] + overflow)}.", "quiet")
        )
    detectable_drop = f" {format_detectable_drop(comparison)}" if comparison.passes else ""
    if comparison.skewed:
        return [*blocks, gate, StyledText(f"{format_gate_reason(comparison)}{detectable_drop}")]
    blocks += [
        build_changes_table(comparison),
        *build_notes_blocks(comparison),
        *filter(None, [build_holdout_changes_table(comparison)]),
    ]
    accepted = " This plan accepts Review." if comparison.passes and comparison.gate == "review" else ""
    blocks += [gate, StyledText(f"{format_gate_reason(comparison)}{accepted}{detectable_drop}".rstrip())]
    return [
        *blocks,
        StyledText(
            f"A is {comparison.a}, B is {comparison.b}. {_format_latency_and_cost(comparison)}", "quiet"
        ),
    ]


def _build_answer_cell(result: RunCaseResult) -> StyledText:
    score = "" if result.score is None else f" ({result.score:.2f})"
    return StyledText(
        f"{'✓' if result.right else '✗'} {truncate_text(result.output, 60)}{score}",
        "plain" if result.right else "bad",
    )


def build_moved_table(
    cases: list[CaseTransition], baseline: str = "A", candidate: str = "B", title: str = ""
) -> TableBlock:
    rows: list[list[Cell]] = [
        [
            LinkCell(case.reference, kind="case"),
            format_fields(case.fields),
            truncate_text(case.label, 60),
            _build_answer_cell(case.a),
            _build_answer_cell(case.b),
            "yes" * case.near_edge,
        ]
        for case in cases
    ]
    return TableBlock(
        ["Reference", "Case", "Label", baseline, candidate, "Near the edge"], rows, title
    ).without_empty_columns([""])


def build_moved_blocks(cases: list[CaseTransition]) -> list[Block]:
    return [build_moved_table(cases) if cases else StyledText("No listed case moved that way.")]
