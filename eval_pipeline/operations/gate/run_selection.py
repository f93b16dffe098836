"""Pure rules that select the run for each side of a gate from facts about stored runs."""

from dataclasses import dataclass

from eval_pipeline.store.runs.records import Run


@dataclass(frozen=True)
class Reuse:
    run: Run
    reason: str | None = None


@dataclass(frozen=True)
class Resume:
    run: Run

    @property
    def reason(self) -> str:
        return f"Finishing {self.run.id}, which has asked only some of its cases."


@dataclass(frozen=True)
class Create:
    # A fresh run reuses no stored answers, and no partial run can replace it.
    fresh: bool
    reason: str | None = None


@dataclass(frozen=True)
class Unavailable:
    reason: str


@dataclass(frozen=True)
class BaselineFacts:
    """Facts about a baseline version that can be run."""

    fresh: bool = False
    # The newest completed run on the current inputs or, without one, a run that stopped early.
    run: Run | None = None
    is_partial: bool = False
    stale_reason: str | None = None


@dataclass(frozen=True)
class BlockedBaselineFacts:
    """Facts about a baseline version that must not be run, because of `obstacle`."""

    version_name: str
    test_set: str
    obstacle: str
    # May have other inputs: it is then paired on the shared cases.
    run: Run | None = None
    lacks_snapshot: bool = False
    # Set if `obstacle` is a changed dependency and the version has a run on another test set.
    drift_check_set: str | None = None


@dataclass(frozen=True)
class CandidateFacts:
    fresh: bool = False
    # The newest completed run that has the current inputs and dependencies.
    run: Run | None = None
    has_newer_early_decision: bool = False
    model_change: str | None = None


@dataclass(frozen=True)
class PartialCandidateFacts:
    # The newest run that stopped early and has the current inputs and dependencies.
    run: Run | None = None
    # True if early stopping applies and `run` already decides the comparison with the selected baseline.
    is_decisive: bool = False


@dataclass(frozen=True)
class DriftFacts:
    """The live version's baseline runs on the test set, each tuple newest first."""

    published_runs: tuple[Run, ...] = ()
    current_input_runs: tuple[Run, ...] = ()
    test_set_runs: tuple[Run, ...] = ()


@dataclass(frozen=True)
class RepeatFacts:
    # Baseline runs on the current inputs, newest first.
    baseline_runs: tuple[Run, ...] = ()
    candidate_run: Run | None = None
    # A run on other inputs, set only if the version must not be run as a baseline.
    fallback_run: Run | None = None


def select_baseline(facts: BaselineFacts) -> Reuse | Resume | Create:
    if facts.fresh or facts.run is None:
        return Create(fresh=facts.fresh)
    if facts.is_partial:
        return Create(fresh=False) if facts.stale_reason else Resume(facts.run)
    if facts.stale_reason:
        return Create(fresh=True, reason=f"Running the baseline again: {facts.stale_reason}.")
    return Reuse(facts.run)


def select_blocked_baseline(facts: BlockedBaselineFacts) -> Reuse | Unavailable:
    if facts.run:
        return Reuse(facts.run, f"It is not run again, because {facts.obstacle}.")
    version, test_set = facts.version_name, facts.test_set
    if facts.lacks_snapshot:
        suggested_fix = f"Check out its code, and run `evalpipe run {version} {test_set}`."
    elif facts.drift_check_set is not None:
        command = f"evalpipe gate {version} --set {facts.drift_check_set}"
        suggested_fix = f"Restore that, or pass a drift check: `{command}`."
    else:
        suggested_fix = "Run it from where its own files and target are."
    return Unavailable(
        f"{version} has no completed run on {test_set}, and cannot be run now: "
        f"{facts.obstacle}. {suggested_fix}"
    )


def select_candidate(facts: CandidateFacts) -> Reuse | Create:
    # `publish` uses the newest run with a decision, so an older completed run cannot replace that one.
    if facts.fresh or facts.run is None or facts.has_newer_early_decision:
        return Create(fresh=facts.fresh)
    if facts.model_change:
        return Create(fresh=True, reason=f"Running the candidate again: {facts.model_change}.")
    return Reuse(facts.run)


def select_partial_candidate(facts: PartialCandidateFacts, default: Create) -> Reuse | Resume | Create:
    """Return `default`, unless a run that stopped early makes a new run unnecessary."""
    if default.fresh or facts.run is None:
        return default
    return Reuse(facts.run) if facts.is_decisive else Resume(facts.run)


def select_drift_baseline(facts: DriftFacts) -> Reuse | Create:
    """Prefer the published run, then the oldest: comparing with the newest would hide gradual drift."""
    runs = [*facts.published_runs, *reversed(facts.current_input_runs), *reversed(facts.test_set_runs)]
    return Reuse(runs[0]) if runs else Create(fresh=True)


def select_repeat_pair(facts: RepeatFacts) -> tuple[Reuse | Create, Reuse | Create]:
    """Return the baseline and candidate selections for two runs of one version."""
    if candidate_run := facts.candidate_run:
        for run in facts.baseline_runs:
            if run.created < candidate_run.created:
                return Reuse(run), Reuse(candidate_run)
    baseline_run = next(iter(facts.baseline_runs), facts.fallback_run)
    return Reuse(baseline_run) if baseline_run else Create(fresh=True), Create(fresh=True)
