"""Findings about a run's errors, configuration, latency and cost."""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from eval_pipeline.analysis.runs.counts import CheckCounts
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.reports.formats.blocks import Tone
from eval_pipeline.reports.formats.charts import MIN_WARNING_RATE
from eval_pipeline.reports.formats.formatting import (
    format_cost_per_1000,
    format_count,
    format_duration,
    format_percent,
    join_with_and,
    share,
)
from eval_pipeline.settings import GateSettings

# The minimum number of occurrences that is reported as a pattern.
MIN_OCCURRENCES = 5
# Changes below the relative threshold, or latency changes below the absolute one, are not reported.
_MIN_RELATIVE_CHANGE, _MIN_LATENCY_CHANGE_MS = 0.2, 20

_CAUSES_BY_ERROR_PATTERN = {
    r"rate limit": "too many calls at once; lower --concurrency or set --requests-per-minute",
    r"No reply within|took over": "a slow or overloaded server; raise --timeout or lower --concurrency",
    r"too long for the model": "cases that exceed the model's context; shorten them or use a larger model",
    r"(?i)cut off": "a limit that is too low for these replies; raise it in the plan",
    r"overloaded|broke off|Cannot connect": "an outage of the server, which may have passed",
    r"content filter": "the provider's moderation, which these cases set off",
    r"key|access was refused|credit": "the key or the account behind it",
    r"has no row|too few replies": "a recorded file that was made for other cases",
    r" raised | returned ": "a fault in the plan's own code or template",
    r"empty|cannot be read|(?i:judge)": "a model that does not reply in the form asked for",
    r"": "something that these cases have in common",
}


class RunFinding(msgspec.Struct):
    kind: Literal[
        "stopped",
        "error",
        "set_up",
        "breach",
        "recall",
        "slice",
        "theme",
        "check",
        "latency",
        "cost",
        "floor",
        "rate",
    ]
    tone: Tone
    headline: str
    detail: str
    next_step: str | None = None


def list_error_findings(run: RunSummary) -> Iterator[RunFinding]:
    resume_command = f"`evalpipe resume {run.run}`"
    repeated = [error for error in run.errors if error.cases >= MIN_OCCURRENCES]
    if run.partial:
        # Resuming before the cause is fixed would repeat the errors.
        idle = run.status not in ("queued", "running") and not repeated
        step = f"Ask the cases that are left: {resume_command}." if idle else None
        detail = f"It has {run.answered:,} of {run.cases * run.repeats:,} answers. {run.reason}".strip()
        yield RunFinding(
            "stopped", "warning", f"The run is {run.status}, so its figures are partial.", detail, step
        )
    for error in repeated:
        cause = next(
            cause for pattern, cause in _CAUSES_BY_ERROR_PATTERN.items() if re.search(pattern, error.error)
        )
        source = run.checks[error.source].title if error.source in run.checks else f"the {error.source}"
        headline = f"{format_count(error.cases, 'case')} failed with the same error from {source}."
        step = (
            f"Put the errors' cause right, then ask the failed cases again: {resume_command}. "
            "If that means editing the plan or its files, run the new version instead."
        )
        yield RunFinding("error", "bad", headline, f"{error.error} Likely cause: {cause}.", step)


def _explain_low_rate(check: CheckCounts) -> str:
    if check.no_valid_answer > (check.scored - check.right) / 2:
        return f"{check.no_valid_answer:,} replies name none of the options, so look at the reply's form."
    for name, option in check.options.items():
        if option.answered >= 0.9 * check.scored > option.labelled:
            return (
                f"{format_percent(option.answered / check.scored)} of the answers "
                f"are “{name}”, whatever the case."
            )
    return "A rate this low often comes from the set-up: the labels, the prompt or how the check is defined."


def list_setup_findings(run: RunSummary) -> Iterator[RunFinding]:
    step = f"Check the set-up by reading a few misses: `evalpipe export {run.run} --misses`."
    low_rate_checks = [
        check
        for check in run.checks.values()
        if check.scored >= MIN_OCCURRENCES and check.right < MIN_WARNING_RATE * check.scored
    ]
    if len(low_rate_checks) > 3:
        titles = join_with_and([check.title for check in low_rate_checks])
        yield RunFinding(
            "set_up",
            "bad",
            f"{len(low_rate_checks)} checks are under 50%.",
            f"{titles}. {_explain_low_rate(low_rate_checks[0])}",
            step,
        )
    for check in run.checks.values():
        if check in low_rate_checks and len(low_rate_checks) <= 3:
            headline = f"{check.title} is under 50%, at {share(check.right, check.scored).text}."
            yield RunFinding("set_up", "bad", headline, _explain_low_rate(check), step)
        elif check.no_valid_answer >= MIN_OCCURRENCES and check not in low_rate_checks:
            headline = f"{check.no_valid_answer:,} replies name no option of {check.title}."
            yield RunFinding("set_up", "warning", headline, "They count as wrong.", step)
    if unsure := [
        check for check in run.checks.values() if check.unsure >= max(MIN_OCCURRENCES, check.scored / 4)
    ]:
        unsure_rates = join_with_and(
            [f"{check.title} on {share(check.unsure, check.unsure + check.scored).text}" for check in unsure],
            3,
        )
        yield RunFinding(
            "set_up", "warning", "Many answers are Unsure, and so not in the rates:", f"{unsure_rates}."
        )
    if unlabelled := [
        check.title for check in run.checks.values() if check.without_expected and not check.labelled
    ]:
        detail = "No listed case has a label that it can read, or none applies."
        yield RunFinding("set_up", "warning", f"Nothing was scored for {join_with_and(unlabelled)}.", detail)


def list_resource_findings(
    run: RunSummary, previous: RunSummary | None, limits: GateSettings
) -> Iterator[RunFinding]:
    p95, cost = (previous.latency_ms.p95, previous.cost_usd.per_answer) if previous else (None, None)
    kinds: tuple[Literal["latency", "cost"], ...] = ("latency", "cost")
    measures = (
        (
            "The p95 latency",
            format_duration,
            run.latency_ms.p95,
            p95,
            limits.max_p95_ms,
            _MIN_LATENCY_CHANGE_MS,
        ),
        (
            "The cost of 1,000 answers",
            format_cost_per_1000,
            run.cost_usd.per_answer,
            cost,
            limits.max_cost_per_case,
            0,
        ),
    )
    for kind, (name, format_value, current, previous_value, limit, min_change) in zip(
        kinds, measures, strict=True
    ):
        if current is None:
            continue
        changed = previous_value is not None and abs(current - previous_value) > max(
            _MIN_RELATIVE_CHANGE * previous_value, min_change
        )
        detail = (
            f"The previous run, {previous.run}, had {format_value(previous_value)}."
            if previous and previous_value
            else ""
        )
        if limit is not None and current > limit:
            step = f"Bring the {kind} under the plan's limit, or the gate will block this version."
            yield RunFinding(
                kind,
                "bad",
                f"{name} is {format_value(current)}, over the limit of {format_value(limit)}.",
                detail,
                step,
            )
        elif changed or limit is not None:
            increased = changed and current > (previous_value or 0)
            verb = "rose to" if increased else "fell to" if changed else "is"
            limit_note = "" if limit is None else f", within the limit of {format_value(limit)}"
            yield RunFinding(
                kind,
                "warning" if increased else "good",
                f"{name} {verb} {format_value(current)}{limit_note}.",
                detail,
            )
