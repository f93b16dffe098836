"""A run's diagnosis, as a result and as blocks."""

from collections.abc import Sequence

import msgspec

from eval_pipeline.analysis.diagnostics.check_details import CheckDetail
from eval_pipeline.analysis.diagnostics.slices import SliceAnalysis
from eval_pipeline.analysis.diagnostics.themes import ThemeAnalysis
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.reports.diagnostics.health import RunFinding
from eval_pipeline.reports.diagnostics.slices import build_slices_blocks as build_slices_blocks
from eval_pipeline.reports.diagnostics.themes import build_themes_blocks as build_themes_blocks
from eval_pipeline.reports.diagnostics.triage import build_findings_list
from eval_pipeline.reports.formats.blocks import Block, ListBlock, ListItem, SectionBlock, StyledText
from eval_pipeline.reports.gate.comparison_details import build_comparison_detail_blocks
from eval_pipeline.reports.gate.comparisons import build_changes_table
from eval_pipeline.reports.gate.findings import Comparison
from eval_pipeline.reports.runs.checks import build_check_blocks
from eval_pipeline.reports.runs.summary import build_overview_blocks


class RunDiagnosis(msgspec.Struct, kw_only=True):
    run: str
    # In descending priority.
    findings: list[RunFinding]
    next_steps: list[str]
    bottlenecks: SliceAnalysis
    themes: ThemeAnalysis | None
    # Set only when one check was requested.
    detail: CheckDetail | None = None
    # Against a baseline: the comparison, and where its breaks are concentrated.
    comparison: Comparison | None = None
    regression: SliceAnalysis | None = None
    summary: RunSummary


def build_next_steps_blocks(steps: Sequence[str]) -> list[Block]:
    items = [ListItem("", step) for step in steps]
    return [SectionBlock("What to do next", [ListBlock(items, numbered=True)])] if steps else []


def _build_findings_section(diagnosis: RunDiagnosis) -> SectionBlock:
    findings = diagnosis.findings
    return SectionBlock(
        "What stands out", [build_findings_list(findings) if findings else StyledText("Nothing was scored.")]
    )


def build_triage_blocks(diagnosis: RunDiagnosis) -> list[Block]:
    return [_build_findings_section(diagnosis), *build_next_steps_blocks(diagnosis.next_steps)]


def build_misses_blocks(diagnosis: RunDiagnosis) -> list[Block]:
    has_misses = any(check.right < check.scored for check in diagnosis.summary.checks.values())
    bottlenecks, blocks = diagnosis.bottlenecks, list[Block]()
    if (
        has_misses
        or bottlenecks.by
        or any(slice_result.slow or slice_result.costly for slice_result in bottlenecks.slices)
    ):
        blocks.append(SectionBlock("Where the misses are", build_slices_blocks(bottlenecks)))
    if diagnosis.themes and (diagnosis.themes.groups or diagnosis.themes.unavailable):
        blocks.append(SectionBlock("Failure themes", build_themes_blocks(diagnosis.themes)))
    return blocks


def build_regression_blocks(diagnosis: RunDiagnosis) -> list[Block]:
    comparison, regression = diagnosis.comparison, diagnosis.regression
    if not (comparison and regression and any(check.broke for check in comparison.checks.values())):
        return []
    return [SectionBlock("Where cases broke", build_slices_blocks(regression))]


def build_diagnosis_blocks(diagnosis: RunDiagnosis) -> list[Block]:
    blocks = [*build_overview_blocks(diagnosis.summary), _build_findings_section(diagnosis)]
    if detail := diagnosis.detail:
        blocks.append(SectionBlock(detail.counts.title, build_check_blocks(detail)))
    blocks += build_misses_blocks(diagnosis)
    if comparison := diagnosis.comparison:
        blocks.append(
            SectionBlock(f"Against {comparison.a}: {comparison.headline}", [build_changes_table(comparison)])
        )
        blocks += [*build_regression_blocks(diagnosis), *build_comparison_detail_blocks(comparison)]
    return [*blocks, *build_next_steps_blocks(diagnosis.next_steps)]
