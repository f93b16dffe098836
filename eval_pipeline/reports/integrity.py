"""Blocks for the result of `doctor`."""

from eval_pipeline.reports.formats.blocks import Block, StyledText
from eval_pipeline.reports.formats.formatting import format_count
from eval_pipeline.store.integrity import IntegrityReport


def build_integrity_blocks(report: IntegrityReport) -> list[Block]:
    checked = f"Checked {format_count(report.files, 'file')} ({report.bytes / 1e6:,.1f} MB) in {report.home}"
    if not report.damaged:
        return [StyledText(f"{checked}: nothing is damaged.", "good")]
    return [
        StyledText(f"{checked}: {len(report.damaged):,} damaged or missing.", "bad"),
        *(StyledText(f"{damage.file}: {damage.problem}. {damage.remedy}") for damage in report.damaged),
    ]
