"""`try`: a version's answers to some texts, without a run."""

import asyncio
import tempfile
from collections.abc import Mapping
from pathlib import Path

from eval_pipeline.analysis.test_sets.set_contents import count_rewritten_cases
from eval_pipeline.errors import InputError
from eval_pipeline.names import check_name
from eval_pipeline.operations.drafts import retry_on_mismatch
from eval_pipeline.operations.plans import resolve_version
from eval_pipeline.operations.runs import preflight
from eval_pipeline.operations.test_sets.sets import open_draft
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.plans.mode_fields import TURNS
from eval_pipeline.plans.prompts import PromptBuilder
from eval_pipeline.plans.questions import UNSURE, apply_lens
from eval_pipeline.plans.versions import Version
from eval_pipeline.reports.tries import TrialAnswer, TrialCase, TrialSummary
from eval_pipeline.runner.case_runner import CaseRunner
from eval_pipeline.runner.clients.client_pool import ClientPool
from eval_pipeline.runner.event_loop import run_coroutine
from eval_pipeline.runner.monitor import RunMonitor, StopRequested
from eval_pipeline.runner.pending_work import WorkItem
from eval_pipeline.runner.requests import RequestBuilder
from eval_pipeline.runtime.sessions import Session, open_session
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.store.runs.control import RunControl
from eval_pipeline.store.runs.rows import AnswerRow
from eval_pipeline.store.test_sets import revisions
from eval_pipeline.test_sets.cases import ANY_CHECK, Case
from eval_pipeline.test_sets.merging import MergeRule
from eval_pipeline.test_sets.reading import ReadOptions, derive_reference, read_cases
from eval_pipeline.test_sets.validation import check_typed_cases
from eval_pipeline.test_sets.writing import SetSchema

# Answers are held in memory and not stored, so more than this should be a run.
MAX_TRIED_CASES = 10_000


def try_plan(
    workspace: Workspace,
    plan: str,
    *,
    text: str | None = None,
    fields: Mapping[str, str] | None = None,
    file: Path | None = None,
    reading: ReadOptions | None = None,
    add_to: str | None = None,
    calls: CallOptions | None = None,
) -> TrialSummary:
    if (file is None) == (text is None and not fields):
        raise InputError("Give either a text to try or --file FILE.")
    if add_to is not None:
        check_name(add_to, "test set")
    return retry_on_mismatch(
        workspace,
        lambda _: _try_version(
            workspace,
            resolve_version(workspace, plan),
            text,
            fields,
            file,
            reading,
            add_to,
            calls or CallOptions(),
        ),
    )


def _try_version(
    workspace: Workspace,
    version: Version,
    text: str | None,
    fields: Mapping[str, str] | None,
    file: Path | None,
    reading: ReadOptions | None,
    add_to: str | None,
    calls: CallOptions,
) -> TrialSummary:
    preflight.check_version(workspace, version, calls.max_cost)
    if file:
        cases = read_cases_to_try(workspace, file, reading or ReadOptions())
    else:
        provided_fields = {name.strip().lower(): value for name, value in (fields or {}).items()}
        context = provided_fields.pop("context", None)
        if text is not None:
            provided_fields[_choose_text_field(workspace, version, add_to, provided_fields)] = text
        cases = [
            Case(
                reference=derive_reference(provided_fields, context), fields=provided_fields, context=context
            )
        ]
        check_typed_cases(cases)
    field_names = list(dict.fromkeys(name for case in cases for name in case.fields))
    layout = SetSchema(field_names, (), context=any(case.context for case in cases))
    preflight.check_fields(
        version, layout, str(file) if file else "the input (add it with --field NAME=TEXT)"
    )
    if file and add_to:
        _reject_rewrites(workspace, add_to, file, cases)
    if file:
        workspace.notify(f"Asking {version.plan.target.model_name} about {len(cases):,} cases.")
    with (
        tempfile.TemporaryDirectory(prefix="evalpipe-") as directory,
        open_session(workspace.store, version) as session,
    ):
        control = RunControl(Path(directory))
        answers = run_coroutine(_run_cases(workspace, version, session, cases, field_names, calls, control))
        stop = control.read_stop()
    trial_cases = [_build_tried_case(version, case, answers.get(index)) for index, case in enumerate(cases)]
    result = TrialSummary(
        version.plan.name, version.number or None, trial_cases, stop.reason if stop else None
    )
    if add_to and not stop:
        suggested = [
            add_suggested_labels(version, case, answer)
            for case, answer in zip(cases, trial_cases, strict=True)
        ]
        with open_draft(
            workspace, add_to, suggested, MergeRule(fill_missing_only=True), "try", "cases from try"
        ) as draft:
            result.added = draft.save_revision()
    return result


def read_cases_to_try(workspace: Workspace, file: Path, reading: ReadOptions) -> list[Case]:
    cases: list[Case] = []
    for case in read_cases(file, reading, workspace.notify):
        if len(cases) == MAX_TRIED_CASES:
            raise InputError(
                f"{file} has over {MAX_TRIED_CASES:,} cases, the limit for `try`. Split it, or make a run."
            )
        cases.append(case)
    return cases


def _reject_rewrites(workspace: Workspace, name: str, file: Path, cases: list[Case]) -> None:
    """Reject references that collide with the test set's: the new texts would inherit those labels."""
    if revision := revisions.find_latest_revision(workspace.store, name):
        with workspace.store.open_database() as db:
            rewritten = count_rewritten_cases(workspace.store, db, revision, cases)
        if rewritten:
            raise InputError(
                f"{file} would replace the text of {rewritten:,} of the cases of {name}, which have the same "
                "references. Change or remove its references, or edit those cases with `evalpipe set import`."
            )


def _choose_text_field(
    workspace: Workspace, version: Version, add_to: str | None, provided_fields: Mapping[str, str]
) -> str:
    """Return the field for a positional text: the one that the plan or the test set leaves unfilled."""
    templates = PromptBuilder(version.plan, list(provided_fields)).templates.values()
    unfilled_fields = {name.lower() for template in templates for name in template.unknown}
    unfilled_fields |= version.plan.target.required_fields - provided_fields.keys()
    if (
        not unfilled_fields
        and add_to
        and (revision := revisions.find_latest_revision(workspace.store, add_to))
    ):
        unfilled_fields = set(revision.layout.fields) - provided_fields.keys()
    if not unfilled_fields and version.plan.is_multi_turn:
        return TURNS
    return unfilled_fields.pop() if len(unfilled_fields) == 1 else "text"


async def _run_cases(
    workspace: Workspace,
    version: Version,
    session: Session,
    cases: list[Case],
    field_names: list[str],
    calls: CallOptions,
    control: RunControl,
) -> dict[int, AnswerRow]:
    monitor, empty_fields, answers = RunMonitor(control, calls.max_cost), dict.fromkeys(field_names, ""), {}
    client_pool = ClientPool(workspace.store, workspace.settings, calls, monitor, control.directory)
    pending_cases = iter(enumerate(cases))

    async def run_worker(case_runner: CaseRunner) -> None:
        for index, case in pending_cases:
            item = WorkItem(
                index, 1, False, case.reference, empty_fields | case.fields, case.context, None, []
            )
            try:
                answers[index] = await case_runner.run_case(item)
            except StopRequested:
                return

    try:
        case_runner = CaseRunner.open(
            RequestBuilder(version, field_names, session),
            client_pool,
            launch=0,
            checkpoints={},
            save=lambda _: None,
        )
        await asyncio.gather(*(run_worker(case_runner) for _ in range(client_pool.total_concurrency)))
    finally:
        await client_pool.aclose()
        monitor.finish_batch()
    return answers


def _build_tried_case(version: Version, case: Case, answer: AnswerRow | None) -> TrialCase:
    if answer is None:
        return TrialCase(case.reference, case.fields, None, {}, "Not asked.", None, None)
    answers = {
        check: TrialAnswer(apply_lens(question, parsed), parsed.probability, parsed.probabilities)
        for (check, question), parsed in zip(
            version.plan.questions.items(), answer.readings or (), strict=False
        )
    }
    return TrialCase(
        case.reference, case.fields, answer.output, answers, answer.error, answer.latency_ms, answer.cost_usd
    )


def add_suggested_labels(version: Version, case: Case, trial_case: TrialCase) -> Case:
    plan = version.plan
    suggested = {
        check.lower(): result.answer
        for check, result in trial_case.answers.items()
        if result.answer != UNSURE
    }
    # Only a metric that compares texts can start from the output; others hold chunks or tool calls.
    text_metric_types = ("exact_match", "token_f1", "similarity", "correctness", "json_match")
    if not plan.questions and any(
        metric.type in text_metric_types and not metric.extract for metric in plan.metrics.values()
    ):
        suggested[ANY_CHECK] = (trial_case.output or "").strip()
    case_labels = {check: label for check, label in case.labels.items() if label}
    has_default_label = ANY_CHECK in case_labels and len(plan.questions) == 1
    missing = {
        check: label
        for check, label in suggested.items()
        if label and check not in case_labels and not has_default_label
    }
    case.labels, case.unconfirmed = (
        case_labels | missing,
        sorted({*(case.unconfirmed or ()), *missing}) or None,
    )
    return case
