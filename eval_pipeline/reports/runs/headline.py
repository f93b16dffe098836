"""A run's headline statistics, as sentences and as tiles."""

from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.reports.formats.blocks import StatTile, TileGroup
from eval_pipeline.reports.formats.charts import get_rate_tone
from eval_pipeline.reports.formats.formatting import (
    MIN_RELIABLE_CASES,
    format_count,
    format_dollars,
    format_duration,
    format_interval,
    format_percent,
    share,
)


def _format_error_counts(summary: RunSummary) -> str:
    unscored = f", {format_count(summary.failed_scores, 'failed score')}" if summary.failed_scores else ""
    return f"{format_count(summary.failed, 'failed call')}{unscored}"


def format_pass_rate(summary: RunSummary) -> str:
    text = f"Pass rate {format_percent(summary.pass_rate)} (95% range {format_interval(summary.pass_range)})"
    if len(summary.checks) == 1:
        return f"{text}; {_format_error_counts(summary)}."
    every_check = share(summary.every_check.right, summary.every_check.scored).text
    return f"{text}, the mean over checks; {every_check} pass every check; {_format_error_counts(summary)}."


def format_latency_summary(summary: RunSummary) -> str:
    latencies = (
        f"{name} {format_duration(getattr(summary.latency_ms, name))}"
        for name in ("mean", "p50", "p95", "p99")
    )
    return f"Latency: {', '.join(latencies)}."


def _format_role_costs(summary: RunSummary) -> list[str]:
    cost = summary.cost_usd
    roles = {"target": cost.target, "judge": cost.judge}
    return [
        f"{role} {format_dollars(usd)}"
        for role, usd in roles.items()
        if usd is not None or role in cost.unknown
    ]


def format_cost_summary(summary: RunSummary) -> str:
    parts, tokens = _format_role_costs(summary), summary.tokens
    if len(parts) == 2:
        parts.append(f"together {format_dollars(summary.cost_usd.total)}")
    token_note = f" Tokens: {tokens.input:,} in, {tokens.output or 0:,} out." if tokens.input else ""
    return f"Cost: {', '.join(parts) or 'no paid calls'}.{token_note}"


def build_cost_tile(summary: RunSummary) -> StatTile:
    if parts := _format_role_costs(summary):
        return StatTile("Cost", format_dollars(summary.cost_usd.total), ", ".join(parts))
    return StatTile("Cost", format_dollars(0), "no paid calls")


def build_errors_tile(summary: RunSummary) -> StatTile:
    errors = summary.failed + summary.failed_scores
    return StatTile(
        "Errors",
        f"{errors:,}",
        f"{_format_error_counts(summary)}; not in the rates" if errors else "nothing failed",
        "bad" if errors else "plain",
    )


def build_headline_tiles(summary: RunSummary) -> TileGroup:
    every_check, latency, has_multiple_checks = (
        summary.every_check,
        summary.latency_ms,
        len(summary.checks) > 1,
    )
    is_reliable = any(check.scored >= MIN_RELIABLE_CASES for check in summary.checks.values())
    rated_count = sum(check.rate is not None for check in summary.checks.values())
    description = (
        f"mean of {rated_count} checks"
        if rated_count > 1
        else f"{every_check.right:,} of {every_check.scored:,}"
    )
    note = f"{description}; 95% range {format_interval(summary.pass_range)}"
    tiles = [
        StatTile(
            "Pass rate",
            format_percent(summary.pass_rate),
            note,
            get_rate_tone(summary.pass_rate if is_reliable else None),
        )
    ]
    tiles.append(build_errors_tile(summary))
    if has_multiple_checks:
        note = (
            f"passed by {every_check.right:,} of {every_check.scored:,} cases; "
            f"95% range {format_interval(every_check.range)}"
        )
        tiles.append(
            StatTile(
                "Every check", format_percent(every_check.rate), note, "plain" if is_reliable else "quiet"
            )
        )
    cases = f"{summary.cases - summary.held_out:,} listed, {summary.held_out:,} held out"
    cases = cases if summary.held_out else "none held out"
    latencies = (
        f"mean {format_duration(latency.mean)}, p50 {format_duration(latency.p50)}, "
        f"p99 {format_duration(latency.p99)}"
    )
    return TileGroup(
        [
            *tiles,
            StatTile(
                "Cases", f"{summary.cases:,}", cases + f"; {summary.repeats} repeats" * (summary.repeats > 1)
            ),
            StatTile("Latency, p95", format_duration(latency.p95), latencies),
            build_cost_tile(summary),
        ]
    )
