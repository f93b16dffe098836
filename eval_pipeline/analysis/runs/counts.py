"""Each check's counts for a run, with precision and recall for each option."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from eval_pipeline.analysis.runs.scoring import CheckDefinition, QuestionDefinition
from eval_pipeline.statistics.rates import compute_rate, compute_wilson_interval
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.runs.run_context import RunContext

# If a larger fraction of a check's labelled cases has no answer, its statistics are not evidence.
MAX_MISSING_FRACTION = 0.05


class OutcomeCounts(msgspec.Struct, kw_only=True):
    scored: int = 0
    right: int = 0
    rate: float | None = None
    range: tuple[float, float] | None = None
    without_expected: int = 0
    not_run: int = 0
    failed: int = 0
    unsure: int = 0
    no_valid_answer: int = 0
    abstained: int = 0

    @property
    def labelled(self) -> int:
        return self.scored + self.not_run + self.failed + self.unsure


class OptionStatistics(msgspec.Struct):
    labelled: int
    answered: int
    right: int
    precision: float | None
    recall: float | None
    f1: float | None


class ConfusionCell(msgspec.Struct):
    label: str
    answer: str | None
    cases: int


class CheckCounts(OutcomeCounts, kw_only=True):
    """One check's counts on the visible cases."""

    title: str
    type: str
    threshold: float | None = None
    lower_is_better: bool = False
    mean_score: float | None = None
    options: dict[str, OptionStatistics] = {}
    confusion: list[ConfusionCell] = []
    holdout: OutcomeCounts | None = None

    @property
    def sides(self) -> list[OutcomeCounts]:
        return [self, self.holdout] if self.holdout else [self]

    @property
    def too_many_failed(self) -> bool:
        failed, labelled = sum(side.failed for side in self.sides), sum(side.labelled for side in self.sides)
        return failed > MAX_MISSING_FRACTION * labelled + 1e-9


def build_counts_sql(scored: str, check_count: int, case_columns: Mapping[str, str] | None = None) -> str:
    """Return SQL that groups `scored` by each check's result, so that rows are scored only once.

    Rows where `k` is NULL are grouped by `case_columns` instead.
    """
    indices, key_columns = range(check_count), case_columns or {}
    return (
        f"""SELECT k, held_out, result.outcome, result.label, result.answer, result."right",
            count(*) AS cases, sum(result.score) AS scores,
            {"".join(f"CASE WHEN k IS NULL THEN {name} END AS {name}, " for name in key_columns)}
        FROM (SELECT held_out, """
        f"""unnest([{", ".join([*map(str, indices), *["NULL"] * bool(key_columns)])}]) AS k,
            unnest([{", ".join(f"k{index}" for index in indices)}]) AS result,
            {"".join(f"{value} AS {name}, " for name, value in key_columns.items())} FROM {scored})
        GROUP BY ALL"""
    )


def count_checks(
    db: DatabaseSession, run_context: RunContext, checks: Sequence[CheckDefinition], counts_sql: str
) -> list[CheckCounts]:
    """Return the counts of `checks`. `counts_sql` holds the rows of `build_counts_sql` for them."""
    rows = db.fetch_rows(
        f'SELECT k, held_out, outcome, label, answer, "right", cases, '
        f"scores FROM {counts_sql} WHERE k NOT NULL"
    )
    results = [_build_empty_counts(check, run_context) for check in checks]
    confusion: dict[int, Counter[tuple[str, str | None]]] = defaultdict(Counter)
    score_sums: dict[int, float] = defaultdict(float)
    for check_index, held_out, outcome, label, answer, correct, cases, score_sum in rows:
        check, counts = (
            checks[check_index],
            results[check_index].holdout if held_out else results[check_index],
        )
        assert counts is not None
        setattr(counts, outcome, getattr(counts, outcome) + cases)
        if outcome != "scored":
            continue
        counts.right += cases * correct
        if isinstance(check, QuestionDefinition):
            counts.no_valid_answer += cases * (answer is None)
            counts.abstained += cases * (answer in check.question.abstentions)
        if not held_out:
            confusion[check_index][label, answer] += cases
            score_sums[check_index] += score_sum or 0
    for check_index, (check, result) in enumerate(zip(checks, results, strict=True)):
        for side in result.sides:
            side.rate, side.range = (
                compute_rate(side.right, side.scored),
                compute_wilson_interval(side.right, side.scored),
            )
        if isinstance(check, QuestionDefinition):
            result.options = _compute_option_statistics(check.question.answers, confusion[check_index])
            cells = sorted(
                confusion[check_index].items(), key=lambda cell: (-cell[1], cell[0][0], cell[0][1] or "")
            )
            result.confusion = [ConfusionCell(*pair, cases) for pair, cases in cells]
        elif result.scored:
            result.mean_score = round(score_sums[check_index] / result.scored, 9)
    return results


def _build_empty_counts(check: CheckDefinition, run_context: RunContext) -> CheckCounts:
    title, holdout = (
        run_context.version.plan.title(check.check),
        OutcomeCounts() if run_context.revision.held_out else None,
    )
    if isinstance(check, QuestionDefinition):
        return CheckCounts(title=title, type=check.question.type, holdout=holdout)
    spec = check.spec
    return CheckCounts(
        title=title,
        type=spec.type,
        threshold=spec.threshold,
        lower_is_better=spec.passes_below,
        holdout=holdout,
    )


def _compute_option_statistics(
    options: tuple[str, ...], confusion: Counter[tuple[str, str | None]]
) -> dict[str, OptionStatistics]:
    labelled: Counter[str] = Counter()
    answered: Counter[str | None] = Counter()
    for (label, answer), cases in confusion.items():
        labelled[label] += cases
        answered[answer] += cases
    statistics = {}
    for option in options:
        correct = confusion[option, option]
        precision, recall = compute_rate(correct, answered[option]), compute_rate(correct, labelled[option])
        f1 = compute_rate(2 * correct, labelled[option] + answered[option])
        statistics[option] = OptionStatistics(
            labelled[option], answered[option], correct, precision, recall, f1
        )
    return statistics
