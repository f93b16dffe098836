"""A comparison's headline and summary sentences."""

from collections.abc import Iterator, Mapping

from eval_pipeline.analysis.gate.comparison import CheckComparison
from eval_pipeline.analysis.gate.rules import GateDecision
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.plans.differences import diff_versions
from eval_pipeline.reports.formats.formatting import (
    capitalize_first,
    format_count,
    format_points,
    join_with_and,
    share,
)
from eval_pipeline.reports.gate.findings import Comparison, EarlyStopSummary, format_suggested_fix
from eval_pipeline.snapshots.differences import list_file_differences
from eval_pipeline.statistics.paired import Verdict
from eval_pipeline.store.runs.run_context import RunContext

_VERDICT_GROUP_LABELS = {
    Verdict.BETTER: "Better",
    Verdict.WORSE: "Worse",
    Verdict.LEANING_BETTER: "Leaning better",
    Verdict.LEANING_WORSE: "Leaning worse",
    Verdict.CANT_TELL: "Within noise",
}


def describe_comparison(
    baseline_context: RunContext,
    candidate_context: RunContext,
    baseline_summary: RunSummary,
    candidate_summary: RunSummary,
    checks: dict[str, CheckComparison],
    decision: GateDecision,
    *,
    shared_cases: int,
    edge: float,
    live: int | None,
) -> Comparison:
    same_version = baseline_context.version.digest == candidate_context.version.digest
    comparison = Comparison(
        a=baseline_summary.run,
        b=candidate_summary.run,
        gate=decision.gate,
        passes=decision.passes,
        objections=decision.objections,
        set=candidate_summary.set,
        labels_revision=candidate_summary.labels_revision,
        shared_cases=shared_cases,
        leaning_edge=edge,
        same_version=same_version,
        drift=same_version
        and any(check.verdict in (Verdict.BETTER, Verdict.WORSE) for check in checks.values()),
        checks=checks,
        differences=diff_versions(baseline_context.version, candidate_context.version)
        + list_file_differences(baseline_context.version, candidate_context.version),
        run_a=baseline_summary,
        run_b=candidate_summary,
    )
    if comparison.skewed and comparison.gate != "no_evidence":
        comparison.early = EarlyStopSummary(
            candidate_summary.answered + candidate_summary.failed, candidate_summary.not_run
        )
    comparison.headline = _format_headline(comparison, live)
    if comparison.skewed:
        comparison.sentences = [*_describe_gate_failure(comparison), *_describe_early_stop(comparison)]
        return comparison
    comparison.sentences = [
        *_describe_gate_failure(comparison),
        *_describe_verdict_groups(comparison),
        *_describe_holdout(checks),
        *_describe_cases_needed(checks),
    ]
    comparison.sentences += _list_warnings(
        comparison, same_inputs=baseline_context.revision.inputs == candidate_context.revision.inputs
    )
    return comparison


def _format_headline(comparison: Comparison, live: int | None) -> str:
    (baseline, candidate), better, worse = (
        comparison.names,
        comparison.titles(Verdict.BETTER),
        comparison.titles(Verdict.WORSE),
    )
    version = comparison.run_a.version
    if comparison.a == comparison.b:
        return "A and B are the same run."
    if comparison.gate == "no_evidence" and not worse:
        return "There is not enough evidence to decide."
    if comparison.same_version:
        if comparison.drift:
            return f"Version {version} has drifted on {join_with_and(worse + better)}."
        if comparison.passes:
            # An early stop does not look for a change for the better.
            return f"Version {version} has not drifted{' for the worse' if comparison.early else ''}."
        return f"The two runs of version {version} need a look."
    if not comparison.passes:
        return f"Keep {baseline} live." if live in (None, version) else f"Keep {baseline} over {candidate}."
    if comparison.early:
        return f"{capitalize_first(candidate)} is not measurably worse."
    if better or worse:
        clauses = [
            f"{word} on {join_with_and(titles)}"
            for word, titles in (("better", better), ("worse", worse))
            if titles
        ]
        return f"{capitalize_first(candidate)} is {', but '.join(clauses)}."
    return f"No clear difference between {baseline} and {candidate}."


def _describe_gate_failure(comparison: Comparison) -> Iterator[str]:
    """Yield the reason for a failed gate, unless it is a Worse check, which has its own sentence."""
    if not comparison.passes and not any(objection.cause == "worse" for objection in comparison.objections):
        yield (
            f"{capitalize_first(comparison.objections[0].text)}. {format_suggested_fix(comparison)}"
        ).rstrip()


def _describe_early_stop(comparison: Comparison) -> Iterator[str]:
    if early := comparison.early:
        if worse := comparison.titles(Verdict.WORSE):
            yield f"Worse: {join_with_and(worse)}."
        if early.calls_saved:
            saved = share(early.calls_saved, comparison.run_b.cases).text
            yield f"The run stopped early. Calls saved: {saved}."
        else:
            yield "The run stopped early. It had all its answers, so that saved only their scoring."
        holdout = ", and the holdout was not asked" if comparison.run_b.held_out else ""
        yield f"The cases asked are no fair sample, so there are no rates{holdout}."
        yield f"`evalpipe resume {comparison.b}` makes it a full run."


def _describe_verdict_groups(comparison: Comparison) -> Iterator[str]:
    for verdict, group in _VERDICT_GROUP_LABELS.items():
        checks = [check for check in comparison.checks.values() if check.verdict is verdict and check.pairs]
        if verdict is Verdict.CANT_TELL:
            descriptions = [check.title for check in checks]
        else:
            descriptions = [
                f"{check.title} ({check.fixed:,} fixed, {check.broke:,} broke)" for check in checks
            ]
        if descriptions:
            yield f"{group}: {join_with_and(descriptions)}."
    if comparison.same_version and comparison.a != comparison.b:
        changed, pairs = (
            sum(getattr(check, name) for check in comparison.checks.values()) for name in ("changed", "pairs")
        )
        if pairs:
            cause = (
                "which is more than chance: drift" if comparison.drift else "with no direction beyond chance"
            )
            yield f"Answers that moved on their own: {share(changed, pairs).text}, {cause}."


def _describe_holdout(checks: Mapping[str, CheckComparison]) -> Iterator[str]:
    clauses: list[str] = []
    gains: list[str] = []
    for check in checks.values():
        holdout = check.holdout
        if holdout is None or holdout.change is None or check.change is None:
            continue
        flips = f"{holdout.fixed:,} fixed, {holdout.broke:,} broke"
        if check.holdout_finding == "overfitting":
            changes = (
                f"{format_points(check.change)} points on listed cases, "
                f"{format_points(holdout.change)} held out"
            )
            clauses.append(f"{check.title} may be overfitted to the listed cases ({changes})")
        elif holdout.verdict is Verdict.WORSE:
            clauses.append(f"{check.title} is worse there ({flips})")
        elif check.holdout_finding == "not_confirmed":
            clauses.append(f"the gain on {check.title} is not confirmed by the holdout ({flips})")
        elif check.holdout_finding == "confirmed":
            gains.append(f"{check.title} gains there too ({flips})")
    # Report every warning, but summarize more than three gains as a count.
    clauses += gains if len(gains) <= 3 else [f"{len(gains)} checks gain there too"]
    if clauses:
        yield f"Holdout: {'; '.join(clauses)}."
    elif any(check.holdout and check.holdout.pairs for check in checks.values()):
        yield "Holdout: no check is worse there."


def _describe_cases_needed(checks: Mapping[str, CheckComparison]) -> Iterator[str]:
    leaning = [
        f"about {format_count(check.more_cases, 'more case')} could settle {check.title}"
        for check in checks.values()
        if check.more_cases
    ]
    if leaning:
        yield f"{capitalize_first('; '.join(leaning[:4]))}."


def _list_warnings(comparison: Comparison, *, same_inputs: bool) -> Iterator[str]:
    (baseline, candidate), runs = comparison.names, (comparison.run_a, comparison.run_b)
    for run in runs:
        if run.partial:
            yield f"Partial: {run.run} is {run.status}."
    if not same_inputs:
        shared_cases = format_count(comparison.shared_cases, "case")
        yield f"The runs' inputs differ, so they are paired on the {shared_cases} whose text is the same."
    if redefined := [check.title for check in comparison.checks.values() if check.redefined]:
        yield (
            f"The definition of {join_with_and(redefined)} differs, so both runs "
            f"are scored with that of {candidate}."
        )
    if lower_coverage := [check.title for check in comparison.checks.values() if check.answers_less_often]:
        yield (
            f"On {join_with_and(lower_coverage)}, {candidate} answers less often than {baseline}; "
            "those cases are not paired."
        )
    if any(run.revision != comparison.labels_revision for run in runs):
        yield f"Scored with the labels of revision {comparison.labels_revision}."
