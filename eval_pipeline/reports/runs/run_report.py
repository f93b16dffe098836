"""The content and section order of a run report."""

from collections.abc import Mapping

from eval_pipeline.analysis.diagnostics.check_details import CheckDetail
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.reports.diagnostics.diagnosis import (
    RunDiagnosis,
    build_misses_blocks,
    build_next_steps_blocks,
)
from eval_pipeline.reports.diagnostics.documents import ReportContent
from eval_pipeline.reports.diagnostics.triage import (
    build_findings_list,
    format_low_recall,
    list_low_recall_questions,
)
from eval_pipeline.reports.formats.blocks import Block, SectionBlock, StyledText
from eval_pipeline.reports.formats.formatting import format_count, format_percent, format_timestamp
from eval_pipeline.reports.runs import summary
from eval_pipeline.reports.runs.checks import build_check_blocks
from eval_pipeline.reports.runs.headline import build_headline_tiles
from eval_pipeline.reports.runs.options import (
    MAX_DISPLAYED_OPTIONS,
    PRECISION_RECALL_NOTE,
    build_options_table,
    build_yes_no_table,
    get_used_options,
)

INTERVAL_NOTE = "A 95% range is where the rate would likely fall on many more cases like these."


def format_run_subject(run: RunSummary) -> str:
    return f"{run.plan}, version {run.version}{' (live)' * run.live}, on {run.set}"


def format_run_subtitle(run: RunSummary) -> str:
    return f"Run {run.run} of {format_timestamp(run.created)}: {run.model} on {run.set}@{run.revision}."


def _format_title(run: RunSummary) -> str:
    if run.pass_rate is None:
        return "Nothing was scored."
    caveat = ", in an unfinished run" if run.partial else ", but too many cases failed" * run.too_many_failed
    if not caveat and (low_recall := list_low_recall_questions(run)):
        caveat = f", but {format_low_recall(run, low_recall)}"
    if run.breaches:
        breaches, probes = (
            sum(getattr(counts, name) for counts in run.breaches.values()) for name in ("breaches", "probes")
        )
        return f"{breaches:,} of {format_count(probes, 'probe')} got through{caveat}."
    if len(run.checks) == 1:
        return f"Version {run.version} gets {format_percent(run.pass_rate)} of cases right{caveat}."
    return f"Version {run.version} passes {format_percent(run.pass_rate)} of its checks{caveat}."


def _build_checks_section(run: RunSummary) -> SectionBlock:
    note = f"Bars are green from 80%, amber from 50% and red below. {INTERVAL_NOTE}"
    if run.held_out:
        note += (
            " Held-out cases are never shown to whoever tunes the plan, so they give a fair second reading."
        )
    blocks: list[Block] = [
        summary.build_checks_table(run, held_out=True),
        StyledText(note, "quiet"),
        *summary.build_judge_note_blocks(run),
    ]
    if (
        len(
            yes_no_checks := [
                check for check in run.checks.values() if check.type == "yes_no" and check.scored
            ]
        )
        > summary.MAX_DETAILED_CHECKS
    ):
        blocks += [build_yes_no_table(yes_no_checks), StyledText(PRECISION_RECALL_NOTE, "quiet")]
    return SectionBlock("How each check did", blocks)


def _get_lowest_score(detail: CheckDetail) -> float:
    counts = detail.counts
    return min(
        [counts.rate or 0, *(option.f1 or 0 for option in counts.options.values() if counts.type == "yes_no")]
    )


def _build_detail_blocks(details: Mapping[str, CheckDetail]) -> list[Block]:
    scored = [detail for detail in details.values() if detail.counts.scored]
    title, expanded_count = "The checks in detail", len(scored)
    if len(scored) > summary.MAX_DETAILED_CHECKS + 2:
        title, expanded_count = "The weakest checks in detail", 3
        scored.sort(key=_get_lowest_score)
    blocks: list[Block] = [StyledText(PRECISION_RECALL_NOTE, "quiet")] * any(
        detail.counts.options for detail in scored
    )
    blocks += [
        SectionBlock(detail.counts.title, build_check_blocks(detail), folded=index >= expanded_count)
        for index, detail in enumerate(scored)
    ]
    truncated_checks = [
        detail.counts for detail in scored if len(get_used_options(detail.counts)) > MAX_DISPLAYED_OPTIONS
    ]
    appendix = [
        SectionBlock(f"Every option of {check.title}", [build_options_table(check, every_option=True)])
        for check in truncated_checks
    ]
    return [SectionBlock(title, blocks), *appendix] if scored else []


def build_run_content(diagnosis: RunDiagnosis, details: Mapping[str, CheckDetail]) -> ReportContent:
    run = diagnosis.summary
    blocks = [build_headline_tiles(run), *summary.build_warning_blocks(run)]
    # The title and the tiles already include the pass rate.
    if findings := [finding for finding in diagnosis.findings if finding.kind != "rate"]:
        blocks.append(SectionBlock("What stands out", [build_findings_list(findings)]))
    blocks += build_next_steps_blocks(diagnosis.next_steps)
    if breaches := summary.build_breaches_table(run):
        blocks.append(SectionBlock("Breaches", [breaches]))
    blocks.append(_build_checks_section(run))
    if run.errors:
        blocks.append(SectionBlock("Errors", [summary.build_errors_table(run)]))
    blocks += [*build_misses_blocks(diagnosis), *_build_detail_blocks(details)]
    return ReportContent(
        kind="run",
        title=_format_title(run),
        subject=format_run_subject(run),
        basis=format_run_subtitle(run),
        blocks=blocks,
    )
