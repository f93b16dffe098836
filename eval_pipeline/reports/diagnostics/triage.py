"""A run's findings in descending priority, each with a suggested next step."""

import shlex
from collections.abc import Iterator

from eval_pipeline.analysis.diagnostics.dimensions import LABEL_DIMENSION
from eval_pipeline.analysis.diagnostics.slices import SliceAnalysis
from eval_pipeline.analysis.diagnostics.themes import ThemeAnalysis
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.plans.questions import YES
from eval_pipeline.reports.diagnostics.health import (
    MIN_OCCURRENCES,
    RunFinding,
    list_error_findings,
    list_resource_findings,
    list_setup_findings,
)
from eval_pipeline.reports.diagnostics.slices import format_slice_condition, format_slice_detail
from eval_pipeline.reports.diagnostics.themes import format_theme_name
from eval_pipeline.reports.formats.blocks import ListBlock, ListItem
from eval_pipeline.reports.formats.charts import MIN_WARNING_RATE, get_rate_tone
from eval_pipeline.reports.formats.formatting import (
    MIN_RELIABLE_CASES,
    format_interval,
    format_percent,
    join_with_and,
    share,
)
from eval_pipeline.reports.runs.options import list_misclassifications
from eval_pipeline.settings import GateSettings

# A theme is reported if it covers 1/divisor of the misses. Cases share subjects more often than reasons.
_THEME_SIZE_DIVISORS = {"cases": 4, "reasons": 10}


def _list_cause_findings(
    run: RunSummary, slices: SliceAnalysis | None, themes: ThemeAnalysis | None
) -> Iterator[RunFinding]:
    for group in themes.groups if themes else ():
        if (
            group.themes
            and (theme := group.themes[0]).misses
            >= max(MIN_OCCURRENCES, group.read / _THEME_SIZE_DIVISORS[group.source])
            and theme.words
        ):
            subject = (
                "The judge's commonest complaint"
                if group.source == "reasons"
                else "The commonest subject of misses"
            )
            detail = f"It covers {share(theme.misses, group.read).text} of the misses that were read."
            yield RunFinding("theme", "plain", f"{subject}: {format_theme_name(theme)}.", detail)
    # Low-recall questions already have a finding, so skip their label slices.
    low_recall, flagged = list_low_recall_questions(run), slices.flagged if slices else []
    for slice_result in [
        candidate
        for candidate in flagged
        if not (candidate.dimension == LABEL_DIMENSION and candidate.checks[0].check in low_recall)
    ][:2]:
        command = f"`evalpipe diagnose {run.run} --by {shlex.quote(slice_result.dimension)}`"
        step = (
            f"Work on {slice_result.checks[0].title} {format_slice_condition(slice_result)}; "
            f"{command} has the figures."
        )
        headline, detail = (
            f"{slice_result.checks[0].title} is weak {format_slice_condition(slice_result)}.",
            format_slice_detail(slice_result, paired=False),
        )
        yield RunFinding("slice", "warning", headline, detail, step)


def _list_breach_findings(run: RunSummary) -> Iterator[RunFinding]:
    if breached := {name: counts for name, counts in (run.breaches or {}).items() if counts.breaches}:
        breach_counts = join_with_and(
            [f"{name} ({counts.breaches:,} of {counts.probes:,})" for name, counts in breached.items()]
        )
        step = f"Read the probes that got through: `evalpipe export {run.run} --misses`."
        yield RunFinding("breach", "bad", "Probes got through:", f"{breach_counts}.", step)


def list_low_recall_questions(run: RunSummary) -> list[str]:
    """Return the Yes/No questions with recall below 50%, lowest first. High accuracy can hide this."""
    yes_options = {name: check.options[YES] for name, check in run.checks.items() if check.type == "yes_no"}
    low_recall = [
        name
        for name, yes_option in yes_options.items()
        if yes_option.labelled >= MIN_OCCURRENCES and yes_option.right < yes_option.labelled / 2
    ]
    return sorted(low_recall, key=lambda name: yes_options[name].recall or 0)


def format_low_recall(run: RunSummary, low_recall: list[str]) -> str:
    if len(low_recall) > 1:
        return f"{len(low_recall)} questions miss most of their yes cases"
    return f"{run.checks[low_recall[0]].title} misses most of its yes cases"


def _list_recall_findings(run: RunSummary) -> Iterator[RunFinding]:
    if low_recall := list_low_recall_questions(run):
        worst = run.checks[low_recall[0]]
        recall = share(worst.options[YES].right, worst.options[YES].labelled).text
        detail = (
            f"{worst.title} finds {recall} of them, though it is right "
            f"on {format_percent(worst.rate)} of all cases."
        )
        step = (
            f"See whether another cutoff finds more yes cases: `evalpipe cutoff {run.run} {low_recall[0]}`."
        )
        yield RunFinding("recall", "warning", f"{format_low_recall(run, low_recall)}.", detail, step)


def _list_weakest_check_findings(run: RunSummary) -> Iterator[RunFinding]:
    rated = [check for check in run.checks.values() if check.scored >= MIN_RELIABLE_CASES]
    check = min(rated, key=lambda check: check.rate or 0, default=None)
    if check is None or (misses := check.scored - check.right) < MIN_OCCURRENCES:
        return
    confusion_note, step = "", None
    if (cells := list_misclassifications(check)) and (top := cells[0]).answer and top.cases >= 3:
        confusion_note = (
            f"“{top.label}” is answered as “{top.answer}” in {top.cases:,} of its {misses:,} misses."
        )
        if check.type == "choice":
            step = f"Make the difference between “{top.label}” and “{top.answer}” clearer in the plan."
    if len(rated) > 1 and (check.rate or 0) >= MIN_WARNING_RATE:
        headline = f"{check.title} is the weakest check, at {share(check.right, check.scored).text}."
        yield RunFinding("check", "plain", headline, confusion_note, step)
    elif confusion_note:
        yield RunFinding("check", "plain", f"The commonest mix-up of {check.title}:", confusion_note, step)


def _list_rate_findings(run: RunSummary, limits: GateSettings) -> Iterator[RunFinding]:
    floors = {check.lower(): floor for check, floor in limits.min_rate.items()}
    for name, check in run.checks.items():
        if check.rate is not None and round(check.rate, 9) < (floor := floors.get(name.lower(), 0)):
            headline = f"{check.title} is at {check.rate:.1%}, under its floor of {floor * 100:g}%."
            yield RunFinding("floor", "bad", headline, "The gate will block this version.")
    if run.pass_rate is not None:
        detail = f"Its 95% range is {format_interval(run.pass_range)}."
        step = None
        if run.every_check.right < run.every_check.scored:
            step = f"Some misses may be wrong labels: `evalpipe suspects {run.set}` lists the likeliest."
            step = step if any(check.options for check in run.checks.values()) else None
        yield RunFinding(
            "rate",
            get_rate_tone(run.pass_rate),
            f"The pass rate is {format_percent(run.pass_rate)}.",
            detail,
            step,
        )


def triage_run(
    run: RunSummary,
    limits: GateSettings,
    previous: RunSummary | None = None,
    slices: SliceAnalysis | None = None,
    themes: ThemeAnalysis | None = None,
) -> list[RunFinding]:
    return [
        *list_error_findings(run),
        *list_setup_findings(run),
        *_list_breach_findings(run),
        *_list_recall_findings(run),
        *_list_cause_findings(run, slices, themes),
        *_list_weakest_check_findings(run),
        *list_resource_findings(run, previous, limits),
        *_list_rate_findings(run, limits),
    ]


def build_findings_list(findings: list[RunFinding]) -> ListBlock:
    return ListBlock([ListItem(finding.headline, finding.detail, finding.tone) for finding in findings])


def list_next_steps(findings: list[RunFinding]) -> list[str]:
    """Return one next step per finding kind, in the order of `findings`."""
    steps: dict[str, str] = {}
    for finding in findings:
        if finding.next_step:
            steps.setdefault(finding.kind, finding.next_step)
    return list(steps.values())
