"""Stored reports and their HTML and Markdown exports."""

from typing import Literal

import msgspec

from eval_pipeline.reports.formats.blocks import Block, Cell, SectionBlock, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import format_timestamp
from eval_pipeline.reports.formats.html import render_html_page
from eval_pipeline.reports.formats.markdown import escape_markdown, render_markdown

ReportKind = Literal["run", "comparison", "holdout"]


class ReportSummary(msgspec.Struct):
    text: str
    # The model that wrote it, if one did.
    model: str | None = None
    edited_by: str | None = None

    @property
    def credit(self) -> str:
        if self.model is None:
            return f"Written by {self.edited_by}."
        edited = f", then edited by {self.edited_by}" if self.edited_by else ""
        return f"Written by a model ({self.model}) from the findings below{edited}."


class ReportContent(msgspec.Struct, kw_only=True):
    kind: ReportKind
    title: str
    subject: str
    # The subtitle: a one-line description of the run.
    basis: str
    blocks: list[Block]


class ReportInfo(msgspec.Struct, kw_only=True):
    number: int
    run: str
    against: str | None
    kind: ReportKind
    title: str
    subject: str
    created: str
    author: str
    summary: ReportSummary | None = None


class StoredReport(ReportInfo, kw_only=True):
    """A report whose statistics are fixed at creation. Only `summary` can change."""

    basis: str
    blocks: list[Block]

    @property
    def info(self) -> ReportInfo:
        return ReportInfo(**{name: getattr(self, name) for name in ReportInfo.__struct_fields__})

    @property
    def byline(self) -> str:
        return f"{self.basis} Report {self.number} of this run, made {format_timestamp(self.created)}."


def build_report_blocks(report: StoredReport) -> list[Block]:
    if report.summary is None:
        return report.blocks
    paragraphs = [
        StyledText(paragraph) for paragraph in report.summary.text.split("\n\n") if paragraph.strip()
    ]
    summary = SectionBlock("Summary", [*paragraphs, StyledText(report.summary.credit, "quiet")])
    # Insert the summary after the headline tiles and before the first section.
    summary_index = next(
        (index for index, block in enumerate(report.blocks) if isinstance(block, SectionBlock)), 0
    )
    return [*report.blocks[:summary_index], summary, *report.blocks[summary_index:]]


def report_html(report: StoredReport) -> str:
    return render_html_page(report.title, report.subject, report.byline, build_report_blocks(report))


def report_markdown(report: StoredReport) -> str:
    introduction = StyledText(f"{report.subject}. {report.byline}")
    return (
        f"## {escape_markdown(report.title)}\n\n"
        f"{render_markdown([introduction, *build_report_blocks(report)])}"
    )


def build_report_list_blocks(reports: list[ReportInfo]) -> list[Block]:
    if not reports:
        return [StyledText("This run keeps no report yet. `evalpipe report RUN` makes one.")]
    rows: list[list[Cell]] = [
        [
            str(report.number),
            report.kind,
            report.against or "",
            report.title,
            "yes" * bool(report.summary),
            format_timestamp(report.created),
            report.author,
        ]
        for report in reports
    ]
    columns = ["Number", "Kind", "Against", "Title", "Summary", "Made", "By"]
    return [TableBlock(columns, rows, figures=["Number"]).without_empty_columns([""])]
