"""The only code that scores a stored answer as right or wrong. All counts and verdicts use it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain

import msgspec

from eval_pipeline.analysis.cache import get_or_compute
from eval_pipeline.analysis.shards import list_shards
from eval_pipeline.names import compute_digest
from eval_pipeline.plans.questions import NO, YES, ChoiceQuestion, YesNoQuestion
from eval_pipeline.plans.versions import MetricDefinition, Version
from eval_pipeline.runner.pending_work import PendingWork
from eval_pipeline.statistics.paired import NEAR_THRESHOLD_MARGIN, TOLERANCE
from eval_pipeline.store.database import DatabaseSession, quote_literal, scan_json_lines
from eval_pipeline.store.home import Store
from eval_pipeline.store.id_ranges import ALL_IDS, IdRange, IdSelection
from eval_pipeline.store.runs.joins import build_joined_sql
from eval_pipeline.store.runs.logs import list_part_names
from eval_pipeline.store.runs.rows import SCORE_SCHEMA
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.store.test_sets.revisions import build_label_lookup_sql, build_labelled_sql

# In order of precedence: a case has the first outcome that matches.
OUTCOMES = ("without_expected", "not_run", "failed", "unsure", "scored")

_NEAR_MARGIN = NEAR_THRESHOLD_MARGIN + TOLERANCE
_PARSED_ANSWER_FIELDS = {"said": "answer", "p": "probability", "margin": "margin", "all": "probabilities"}
# Detail field name to its column in the score log.
_SCORE_DETAIL_COLUMNS = {
    "reasoning": "reasoning",
    "judge_request": "request",
    "judge_reply": "raw",
    "judge_cost": "cost_usd",
}
DETAIL_FIELDS = ("given_label", "probabilities", "check_error", *_SCORE_DETAIL_COLUMNS)


@dataclass(frozen=True)
class QuestionDefinition:
    check: str
    question: ChoiceQuestion | YesNoQuestion
    # Its index in an answer's `readings`.
    index: int
    label_keys: tuple[str, ...]
    # In a comparison: the baseline's question. A label that only it can parse scores as wrong.
    baseline: ChoiceQuestion | YesNoQuestion | None = None


CheckDefinition = QuestionDefinition | MetricDefinition


def get_checks(version: Version) -> dict[str, CheckDefinition]:
    plan = version.plan
    questions = {
        check: QuestionDefinition(check, question, index, plan.get_label_keys(check))
        for index, (check, question) in enumerate(plan.questions.items())
    }
    return {**questions, **version.metrics}


def build_parse_label_sql(question: ChoiceQuestion | YesNoQuestion, label: str) -> str:
    """Return SQL for the answer that `label` names, or NULL."""
    spellings = ", ".join(
        f"{quote_literal(text)}: {quote_literal(answer)}" for text, answer in question.spellings.items()
    )
    return f"MAP {{{spellings}}}[replace(lower(nfc_normalize({label})), 'ς', 'σ')]"


def build_scored_sql(
    store: Store,
    db: DatabaseSession,
    run_context: RunContext,
    checks: Sequence[CheckDefinition],
    *,
    cases: str | None = None,
    selection: IdSelection = ALL_IDS,
    carry: Mapping[str, str] | None = None,
    details: Collection[str] = (),
) -> str:
    """Return SQL with one row per case and repeat.

    Check N is the struct `kN`: outcome, label, answer, right, near and score. `carry` adds columns from the
    case `c` and the answer `a`. `details` adds members of `DETAIL_FIELDS`, which can be large, to each
    struct.
    """
    list_part_names(store, run_context.run)
    metrics = [check for check in checks if isinstance(check, MetricDefinition)]
    cases = cases or build_labelled_sql(store, run_context.revision, run_context.labels)
    score_columns = [
        "score",
        "error",
        *(column for name, column in _SCORE_DETAIL_COLUMNS.items() if name in details),
    ]
    case_columns: list[str] = []
    answer_columns: list[str] = []
    base_columns = {"id": "c.id", "repeat": "c.repeat", "held_out": "c.held_out", **(carry or {})}
    inner = [f'{value} AS "{name}"' for name, value in base_columns.items()]
    inner += ["a.id IS NULL AS unasked", "a.error IS NOT NULL AS errored"]
    outer = [f'"{name}"' for name in base_columns]
    for i, check in enumerate(checks):
        if isinstance(check, MetricDefinition):
            inputs, parts = _build_metric_columns(check, i, metrics.index(check), score_columns)
        else:
            case_columns += _build_label_columns(check, i)
            answer_columns += [
                f"readings[{check.index + 1}].{part} AS {name}{i}"
                for name, part in _PARSED_ANSWER_FIELDS.items()
            ]
            inputs, parts = _build_question_columns(check, i)
        inner += [f"{value} AS {name}{i}" for name, value in inputs.items()]
        fields = [
            f"'{name}': {value}"
            for name, value in parts.items()
            if name in details or name not in DETAIL_FIELDS
        ]
        outer.append(f"{{{', '.join(fields)}}} AS k{i}")
    computed = _compute_missing_scores(store, db, run_context, metrics, selection)
    joined = build_joined_sql(
        store,
        db,
        run_context.run,
        cases,
        metrics,
        score_columns,
        selection=selection,
        computed=computed,
        of_case=case_columns,
        of_answer=answer_columns,
    )
    return f"(SELECT {', '.join(outer)} FROM (SELECT {', '.join(inner)} FROM {joined}))"


def build_unpivot_sql(scored: str, check_count: int) -> str:
    """Unpivot `scored` to one row per check, with its index as `k` and its struct fields as columns."""
    structs = ", ".join(f"k{i}" for i in range(check_count))
    return (
        f"(SELECT * EXCLUDE (result), result.* FROM (SELECT * EXCLUDE ({structs}), "
        f"unnest({list(range(check_count))}) AS k, unnest([{structs}]) AS result FROM {scored}))"
    )


def _build_outcome_sql(*conditions: str) -> str:
    branches = " ".join(
        f"WHEN {condition} THEN '{name}'" for condition, name in zip(conditions, OUTCOMES, strict=False)
    )
    return f"CASE {branches} ELSE 'scored' END"


def _build_label_columns(check: QuestionDefinition, i: int) -> list[str]:
    question, raw_label = check.question, build_label_lookup_sql(check.label_keys)
    label = build_parse_label_sql(question, raw_label)
    if check.baseline and check.baseline.spellings != question.spellings:
        # The suffix makes it differ from every answer of this version.
        label = f"coalesce({label}, {build_parse_label_sql(check.baseline, raw_label)} || ' (dropped)')"
    return [f"{label} AS meant{i}", f"{raw_label} AS written{i}"]


def _build_question_columns(check: QuestionDefinition, i: int) -> tuple[dict[str, str], dict[str, str]]:
    question = check.question
    inputs = {"label": f"c.meant{i}", "given": f"c.written{i}"} | {
        name: f"a.{name}{i}" for name in _PARSED_ANSWER_FIELDS
    }
    answer, unsure, near = f"said{i}", "false", f"margin{i} <= {_NEAR_MARGIN}"
    if isinstance(question, YesNoQuestion):
        yes_at, no_at = question.lens.yes_at, question.lens.no_at
        is_yes = f"p{i} >= {yes_at - TOLERANCE}"
        if no_at is not None:
            unsure = f"NOT {is_yes} AND p{i} > {no_at + TOLERANCE}"
        answer = (
            f"CASE WHEN p{i} IS NULL THEN said{i} WHEN {is_yes} THEN '{YES}' "
            f"WHEN {unsure} THEN NULL ELSE '{NO}' END"
        )
        cutoff = f"CASE WHEN {is_yes} THEN {yes_at} ELSE {yes_at if no_at is None else no_at} END"
        near = f"abs(p{i} - {cutoff}) <= {_NEAR_MARGIN}"
    return inputs, {
        "outcome": _build_outcome_sql(f"label{i} IS NULL", "unasked", "errored", unsure),
        "label": f"label{i}",
        "answer": answer,
        "right": f"coalesce({answer} = label{i}, false)",
        "near": f"coalesce({near}, false)",
        "score": f"p{i}",
        **dict.fromkeys(DETAIL_FIELDS, "NULL::VARCHAR"),
        "given_label": f"given{i}",
        # Not as JSON: each conversion in a query reserves megabytes.
        "probabilities": f"all{i}",
        "judge_cost": "NULL::DOUBLE",
    }


def _build_metric_columns(
    check: MetricDefinition, i: int, metric_index: int, score_columns: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    spec, score = check.spec, f"score{i}"
    inputs = {"given": f"c.label{metric_index}", "marked": f"s{metric_index}.id IS NOT NULL"}
    inputs |= {name: f"s{metric_index}.{name}" for name in score_columns}
    passes = (
        f"{score} <= {spec.threshold + TOLERANCE}"
        if spec.passes_below
        else f"{score} >= {spec.threshold - TOLERANCE}"
    )
    return inputs, {
        "outcome": _build_outcome_sql(
            f"given{i} IS NULL OR (marked{i} AND {score} IS NULL AND error{i} IS NULL)",
            f"NOT errored AND NOT marked{i}",
            f"errored OR error{i} IS NOT NULL",
        ),
        "label": "NULL::VARCHAR",
        "answer": "NULL::VARCHAR",
        "right": f"coalesce({passes}, false)",
        "near": "false"
        if spec.is_binary
        else f"coalesce(abs({score} - {spec.threshold}) <= {_NEAR_MARGIN}, false)",
        "score": score,
        "given_label": f"nullif(given{i}, '')",
        "probabilities": "NULL::MAP(VARCHAR, DOUBLE)",
        "check_error": f"error{i}",
        **{name: f"{column}{i}" for name, column in _SCORE_DETAIL_COLUMNS.items()},
    }


def _compute_missing_scores(
    store: Store,
    db: DatabaseSession,
    run_context: RunContext,
    metrics: list[MetricDefinition],
    selection: IdSelection,
) -> dict[str, str]:
    """Compute the missing scores that cost nothing, so built-in metrics reflect a label fix at once."""
    on_read_metrics = [metric for metric in metrics if metric.spec.is_scored_on_read]
    build_work = partial(PendingWork, store, run_context, on_read_metrics, calls_target=False)

    def has_pending_scores(id_range: IdRange) -> bool:
        name = f"due-{compute_digest(repr(id_range), *(metric.key for metric in on_read_metrics))}"
        shard_work = build_work(selection=id_range)
        return (
            get_or_compute(
                store, [run_context], name, int, lambda: shard_work.count_items(db).items, share=id_range
            )
            > 0
        )

    if not on_read_metrics or not (
        pending_shards := list(filter(has_pending_scores, list_shards(run_context)))
    ):
        return {}
    selections: Sequence[IdSelection] = pending_shards if selection == ALL_IDS else [selection]
    # Rarely needed, and slow to import.
    from eval_pipeline.runner.event_loop import run_coroutine
    from eval_pipeline.runner.metric_runner import MetricRunner
    from eval_pipeline.runtime.sessions import Session

    metric_runner = MetricRunner(
        run_context.version,
        run_context.revision.layout.fields,
        on_read_metrics,
        Session(run_context.version.directory, {}),
    )
    paths = {metric.key: db.make_temp_path(".jsonl") for metric in on_read_metrics}

    async def evaluate_pending() -> None:
        with ExitStack() as stack:
            spools = {key: stack.enter_context(path.open("wb")) for key, path in paths.items()}
            for item in chain.from_iterable(
                build_work(selection=id_selection).iter_items(db) for id_selection in selections
            ):
                assert item.answer is not None
                sample = metric_runner.build_sample(item, item.answer)
                for metric, label in item.pending_metrics:
                    row, _ = await metric_runner.evaluate_metric(item, sample, metric, label)
                    spools[metric.key].write(msgspec.json.encode(row) + b"\n")

    run_coroutine(evaluate_pending())
    return {key: scan_json_lines(path, SCORE_SCHEMA.columns) for key, path in paths.items()}
