"""Comparison results and the text of the gate decision."""

import msgspec

from eval_pipeline.analysis.gate.comparison import CheckComparison
from eval_pipeline.analysis.gate.rules import GateOutcome, GateViolation, select_gated_checks
from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.plans.differences import VersionDifference
from eval_pipeline.settings import GateSettings
from eval_pipeline.statistics.paired import Verdict


class EarlyStopSummary(msgspec.Struct):
    asked: int
    calls_saved: int


class Comparison(msgspec.Struct, kw_only=True):
    a: str
    b: str
    headline: str = ""
    gate: GateOutcome
    passes: bool
    sentences: list[str] = []
    objections: list[GateViolation]
    set: str
    labels_revision: int
    # The cases whose text is the same in both runs.
    shared_cases: int
    leaning_edge: float
    same_version: bool
    drift: bool
    checks: dict[str, CheckComparison]
    differences: list[VersionDifference]
    run_a: RunSummary
    run_b: RunSummary
    # Set where run B stopped early on this decision.
    early: EarlyStopSummary | None = None

    @property
    def skewed(self) -> bool:
        """Whether either run stopped early, so that its sample is biased and has no statistics."""
        return self.run_a.skewed or self.run_b.skewed

    @property
    def names(self) -> tuple[str, str]:
        baseline, candidate = self.run_a, self.run_b
        if baseline.plan != candidate.plan:
            return f"{baseline.plan}@{baseline.version}", f"{candidate.plan}@{candidate.version}"
        return (
            ("run A", "run B")
            if baseline.version == candidate.version
            else (f"version {baseline.version}", f"version {candidate.version}")
        )

    @property
    def subject(self) -> str:
        baseline, candidate = self.names
        if baseline == "run A":
            return f"On {self.set}, two runs of version {self.run_a.version}"
        return f"On {self.set}, {candidate} against {baseline}"

    def titles(self, *verdicts: Verdict) -> list[str]:
        return [check.title for check in self.checks.values() if check.verdict in verdicts]


class NoComparison(msgspec.Struct):
    """The result of `gate` when two runs could not be obtained."""

    headline: str
    a: str | None = None
    b: str | None = None
    gate: GateOutcome = "no_evidence"
    passes: bool = False
    checks: dict[str, CheckComparison] = {}


def format_gate_reason(comparison: Comparison) -> str:
    reasons = [objection.text for objection in comparison.objections]
    if len(reasons) > 6:
        reasons[5:] = [f"and {len(reasons) - 5} more"]
    return f"{comparison.subject}: {'; '.join(reasons) or 'nothing gated is measurably worse'}."


def format_suggested_fix(comparison: Comparison) -> str:
    """Return the command that supplies missing evidence, or an empty string."""
    if all(objection.cause not in ("missing", "unfinished") for objection in comparison.objections):
        return ""
    for run in (comparison.run_b, comparison.run_a):
        if run.has_cases_left or run.partial:
            return f"`evalpipe resume {run.run}` asks for what is missing."
    return f"`evalpipe compare {comparison.a} {comparison.b}` scores both runs with the newer metrics."


def format_detectable_drop(comparison: Comparison, settings: GateSettings | None = None) -> str:
    """Describe the largest drop that could go undetected, because a pass does not prove equality."""
    checks = select_gated_checks(comparison.checks, settings or GateSettings()).values()
    tested = [check for check in checks if check.pairs or check.detectable_drop]
    if not tested:
        return ""
    weakest = max(tested, key=lambda check: check.detectable_drop or 1)
    if weakest.detectable_drop is None or weakest.detectable_drop == 1:
        return f"This set could have missed any drop on {weakest.title}."
    drop = f"{weakest.detectable_drop * 100:.1f} points"
    return f"This set could have missed a drop of up to about {drop} on {weakest.title}."
