"""The content and section order of a comparison report."""

from collections.abc import Mapping

from eval_pipeline.analysis.gate.moved_cases import CaseTransition
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.reports.diagnostics.diagnosis import RunDiagnosis, build_regression_blocks
from eval_pipeline.reports.diagnostics.documents import ReportContent
from eval_pipeline.reports.diagnostics.slices import format_slice_condition, format_slice_detail
from eval_pipeline.reports.diagnostics.triage import build_findings_list
from eval_pipeline.reports.formats.blocks import (
    Block,
    ListBlock,
    ListItem,
    SectionBlock,
    StatTile,
    StyledText,
    TileGroup,
)
from eval_pipeline.reports.formats.formatting import (
    GATE_TONES,
    GATES,
    VERDICT_LABELS,
    VERDICT_TONES,
    capitalize_first,
    format_duration,
    format_percent,
)
from eval_pipeline.reports.gate import comparisons
from eval_pipeline.reports.gate.comparison_details import build_comparison_detail_blocks
from eval_pipeline.reports.gate.findings import Comparison, format_detectable_drop, format_gate_reason
from eval_pipeline.reports.runs import summary
from eval_pipeline.reports.runs.headline import build_cost_tile, build_errors_tile
from eval_pipeline.reports.runs.run_report import format_run_subtitle

_GATE_DESCRIPTIONS = {
    "pass": "it may be published",
    "review": "a person should look first",
    "block": "it should not be published",
    "no_evidence": "too little to decide on",
}
_TONES_BY_VERDICT_LABEL = {VERDICT_LABELS[verdict]: tone for verdict, tone in VERDICT_TONES.items()}
_CHANGE_NOTE = (
    "Both runs answered the same cases, so the change is fixed minus broke. "
    "Each line is the change's 95% range, and is coloured only where the change is beyond chance."
)


def _build_tiles(comparison: Comparison) -> TileGroup:
    baseline, candidate, baseline_name = comparison.run_a, comparison.run_b, comparison.names[0]
    fixed, broke = (
        sum(getattr(check, field) for check in comparison.checks.values()) for field in ("fixed", "broke")
    )
    cost, errors = build_cost_tile(candidate), build_errors_tile(candidate)
    return TileGroup(
        [
            StatTile(
                "Gate",
                GATES[comparison.gate],
                _GATE_DESCRIPTIONS[comparison.gate],
                GATE_TONES[comparison.gate],
            ),
            StatTile(
                "Pass rate",
                format_percent(candidate.pass_rate),
                f"{format_percent(baseline.pass_rate)} in {baseline_name}",
            ),
            StatTile(
                errors.label,
                errors.value,
                f"{build_errors_tile(baseline).value} in {baseline_name}",
                errors.tone,
            ),
            StatTile("Answers fixed", f"{fixed:,}", f"and {broke:,} broke"),
            StatTile(
                "Latency, p95",
                format_duration(candidate.latency_ms.p95),
                f"{format_duration(baseline.latency_ms.p95)} in {baseline_name}",
            ),
            StatTile(cost.label, cost.value, f"{build_cost_tile(baseline).value} in {baseline_name}"),
        ]
    )


def _build_finding_items(diagnosis: RunDiagnosis, comparison: Comparison) -> list[ListItem]:
    items = []
    for sentence in comparison.sentences:
        lead, colon, rest = sentence.partition(": ")
        tone = _TONES_BY_VERDICT_LABEL.get(lead, "quiet")
        items.append(
            ListItem(f"{lead}:", rest, tone) if colon and len(lead) < 20 else ListItem("", sentence, "quiet")
        )
    for slice_result in diagnosis.regression.flagged[:2] if diagnosis.regression else ():
        items.append(
            ListItem(
                f"{slice_result.checks[0].title} got worse {format_slice_condition(slice_result)}.",
                format_slice_detail(slice_result, paired=True),
                "warning",
            )
        )
    detectable_drop = format_detectable_drop(comparison) if comparison.passes else ""
    gate = f"{format_gate_reason(comparison)} {detectable_drop}".strip()
    return [*items, ListItem(f"Gate: {GATES[comparison.gate]}.", gate, GATE_TONES[comparison.gate])]


def _build_changes_section(comparison: Comparison, candidate: RunSummary) -> SectionBlock:
    blocks: list[Block] = [comparisons.build_changes_table(comparison), StyledText(_CHANGE_NOTE, "quiet")]
    blocks += comparisons.build_notes_blocks(comparison)
    blocks += filter(None, [comparisons.build_holdout_changes_table(comparison)])
    return SectionBlock("The change on each check", [*blocks, *summary.build_judge_note_blocks(candidate)])


def build_comparison_content(
    diagnosis: RunDiagnosis, comparison: Comparison, newly_wrong: Mapping[str, list[CaseTransition]]
) -> ReportContent:
    """Build the report. `newly_wrong` has example cases for the checks that regressed most."""
    run, (baseline, candidate) = diagnosis.summary, comparison.names
    blocks: list[Block] = [
        _build_tiles(comparison),
        SectionBlock("What stands out", [ListBlock(_build_finding_items(diagnosis, comparison))]),
        _build_changes_section(comparison, run),
    ]
    remaining = [finding for finding in diagnosis.findings if finding.kind != "rate"]
    if remaining:
        blocks.append(
            SectionBlock(f"{capitalize_first(candidate)} on its own", [build_findings_list(remaining)])
        )
    examples: list[Block] = []
    for name, cases in newly_wrong.items():
        check = comparison.checks[name]
        title = f"{check.title}: {len(cases)} of the {check.broke:,} that broke"
        examples.append(
            comparisons.build_moved_table(
                cases, capitalize_first(baseline), capitalize_first(candidate), title
            )
        )
    blocks += build_regression_blocks(diagnosis)
    if examples:
        blocks.append(SectionBlock("Newly wrong", examples))
    return ReportContent(
        kind="comparison",
        title=comparison.headline,
        subject=f"{run.plan}, {candidate} against {baseline}, on {run.set}",
        basis=f"{format_run_subtitle(run)} The baseline is {comparison.a}.",
        blocks=[*blocks, *build_comparison_detail_blocks(comparison)],
    )
