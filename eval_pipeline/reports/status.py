"""The result of `status`, and its blocks."""

import msgspec

from eval_pipeline.analysis.gate.rules import GateOutcome
from eval_pipeline.reports.formats.blocks import Block, CodeBlock, HeadingBlock, StyledText, TableBlock
from eval_pipeline.reports.formats.formatting import GATE_TONES, GATES, format_timestamp, join_with_and
from eval_pipeline.reports.gate.findings import Comparison, format_gate_reason
from eval_pipeline.store.events import AlertEvent


class VerdictStatus(msgspec.Struct):
    a: str
    b: str
    gate: GateOutcome
    headline: str
    sentence: str


class PlanStatus(msgspec.Struct):
    plan: str
    live: int | None
    newest: int
    verdict: VerdictStatus | None


class WorkspaceStatus(msgspec.Struct):
    # Unresolved alerts.
    attention: list[AlertEvent]
    plans: list[PlanStatus]
    active_runs: list[str]
    # Recent events.
    events: list[AlertEvent]


def build_verdict_status(comparison: Comparison) -> VerdictStatus:
    reason = format_gate_reason(comparison)
    return VerdictStatus(comparison.a, comparison.b, comparison.gate, comparison.headline, reason)


def build_verdict_event(plan: str, verdict: VerdictStatus) -> AlertEvent:
    return AlertEvent(
        key=f"compared {verdict.a} {verdict.b}",
        kind="verdict",
        text=f"The gate of {plan} says {GATES[verdict.gate]}. {verdict.headline} {verdict.sentence}",
        next=f"evalpipe compare {verdict.a} {verdict.b}",
        plan=plan,
        runs=(verdict.a, verdict.b),
    )


def build_status_blocks(status: WorkspaceStatus) -> list[Block]:
    blocks: list[Block] = [
        HeadingBlock("Needs attention" if status.attention else "Nothing needs attention.")
    ]
    for event in status.attention:
        blocks += [StyledText(event.text), *([CodeBlock(f"  {event.next}")] if event.next else [])]
    if status.active_runs:
        blocks.append(StyledText(f"Queued or running: {join_with_and(status.active_runs)}."))
    rows: list[list[str | StyledText]] = [
        [
            plan.plan,
            str(plan.live or "–"),
            str(plan.newest),
            StyledText(GATES[verdict.gate], GATE_TONES[verdict.gate]) if (verdict := plan.verdict) else "–",
            f"{verdict.headline} {verdict.sentence}" if verdict else "None yet.",
        ]
        for plan in status.plans
    ]
    if rows:
        blocks.append(
            TableBlock(["Plan", "Live", "Newest", "Gate", "Newest verdict"], rows, figures=["Live", "Newest"])
        )
    if status.events:
        blocks.append(
            TableBlock(
                ["When", "In the last week"],
                [[format_timestamp(event.time), event.text] for event in status.events[:20]],
            )
        )
    return blocks
