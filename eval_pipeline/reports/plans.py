"""Plans and their publishing, as results and as blocks."""

from typing import Any, Literal

import msgspec
import yaml

from eval_pipeline.analysis.gate.rules import GateOutcome
from eval_pipeline.plans.differences import VersionDifference
from eval_pipeline.reports.formats.blocks import Block, Cell, CodeBlock, HeadingBlock, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import GATES, format_timestamp, join_with_and, truncate_text
from eval_pipeline.store.plans.versions import PublishEvidence, PublishRecord

_MAX_DISPLAYED_FILES = 30


class PlanSaveResult(msgspec.Struct):
    plan: str
    version: int
    new_version: bool


class PlanInfo(msgspec.Struct, kw_only=True):
    plan: str
    # None for a file that equals no saved version.
    version: int | None
    # The plan's live version, which may be another.
    live: int | None
    mode: str
    model: str
    checks: list[str]
    created: str
    author: str


class PlanDetails(PlanInfo, kw_only=True):
    versions: list[int]
    # `content` includes all defaults; `written` is the form used in a plan file.
    content: dict[str, Any]
    written: dict[str, Any]
    files: dict[str, str]
    changed_files: list[str]
    # The files that its functions are known to use, from the project root, each with its SHA-256.
    project_files: dict[str, str]
    commit: str | None


class PlanDiff(msgspec.Struct):
    a: str
    b: str
    differences: list[VersionDifference]


class PublishResult(msgspec.Struct, kw_only=True):
    plan: str
    version: int
    published: bool = False
    # The live version after this operation.
    live: int | None
    how: Literal["first", "gate", "forced", "back"] | None = None
    gate: GateOutcome | None = None
    headline: str = ""
    sentences: list[str] = []
    evidence: list[PublishEvidence] = []


def build_plan_saved_blocks(saved: PlanSaveResult) -> list[Block]:
    name = f"{saved.plan}@{saved.version}"
    return [
        StyledText(
            f"Saved {name}." if saved.new_version else f"Nothing changed, so {name} is still the newest."
        )
    ]


def build_plan_list_blocks(plans: list[PlanInfo]) -> list[Block]:
    if not plans:
        return [StyledText("No plans yet. `evalpipe plan save FILE` makes one.")]
    rows = [
        [
            plan.plan,
            str(plan.version),
            str(plan.live or "–"),
            plan.model,
            join_with_and(plan.checks),
            format_timestamp(plan.created),
        ]
        for plan in plans
    ]
    return [
        TableBlock(["Plan", "Newest", "Live", "Target", "Checks", "Saved"], rows, figures=["Newest", "Live"])
    ]


def _describe_saved_version(details: PlanDetails) -> list[Block]:
    live = {None: "none", details.version: "it"}.get(details.live, f"version {details.live}")
    commit = f", on top of commit {details.commit[:12]}" if details.commit else ""
    saved = f"Saved by {details.author} on {format_timestamp(details.created)}{commit}."
    return [
        HeadingBlock(f"{details.plan}@{details.version}"),
        StyledText(f"{saved} The newest is version {details.versions[-1]}; {live} is live."),
    ]


def build_plan_blocks(details: PlanDetails) -> list[Block]:
    unsaved: list[Block] = [
        HeadingBlock(details.plan),
        StyledText("It is not saved. `evalpipe plan save FILE` saves it."),
    ]
    blocks = _describe_saved_version(details) if details.version else unsaved
    if details.changed_files:
        blocks.append(
            StyledText(
                f"It cannot be run again: {join_with_and(details.changed_files)} has changed since.",
                "warning",
            )
        )
    blocks.append(CodeBlock(yaml.safe_dump(details.written, sort_keys=False, allow_unicode=True).rstrip()))
    rows: list[list[Cell]] = [[path, digest[:12]] for path, digest in details.project_files.items()]
    if rows:
        blocks.append(TableBlock(["File", "SHA-256"], rows[:_MAX_DISPLAYED_FILES], "Files in use"))
    if len(rows) > _MAX_DISPLAYED_FILES:
        blocks.append(StyledText(f"And {len(rows) - _MAX_DISPLAYED_FILES:,} more files.", "quiet"))
    return blocks


def build_differences_table(differences: list[VersionDifference], old_name: str, new_name: str) -> TableBlock:
    def format_value(value: Any) -> str:
        return (
            "–"
            if value is None
            else truncate_text(value if isinstance(value, str) else msgspec.json.encode(value).decode(), 400)
        )

    return TableBlock(
        ["Key", old_name, new_name],
        [
            [difference.key, format_value(difference.a), format_value(difference.b)]
            for difference in differences
        ],
    )


def build_plan_diff_blocks(diff: PlanDiff) -> list[Block]:
    if not diff.differences:
        return [StyledText(f"{diff.a} and {diff.b} are the same.")]
    texts = [CodeBlock(difference.text) for difference in diff.differences if difference.text]
    return [build_differences_table(diff.differences, diff.a, diff.b), *texts]


def build_publish_blocks(result: PublishResult) -> list[Block]:
    blocks: list[Block] = [HeadingBlock(result.headline), *map(StyledText, result.sentences)]
    if result.gate in ("review", "block") and not result.published:
        blocks.append(
            StyledText(
                f"The gate says {GATES[result.gate]}. To publish all the same, add --force --reason TEXT."
            )
        )
    return blocks + [
        StyledText(f"Evidence: `evalpipe compare {evidence.a} {evidence.b}`", "quiet")
        for evidence in result.evidence
    ]


def build_publish_history_blocks(history: list[PublishRecord]) -> list[Block]:
    if not history:
        return [StyledText("No version has been published.")]
    method_labels = {
        "first": "as the first",
        "gate": "by the gate",
        "forced": "by force",
        "back": "going back",
    }
    rows = [
        [
            str(record.version),
            method_labels[record.how],
            record.author,
            format_timestamp(record.time),
            " ".join(filter(None, [record.reason, *record.sentences])),
        ]
        for record in history
    ]
    return [
        TableBlock(["Version", "Published", "By", "When", "Reason and evidence"], rows, figures=["Version"])
    ]
