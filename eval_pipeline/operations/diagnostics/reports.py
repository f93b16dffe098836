"""Generation, retrieval and editing of a run's stored reports."""

import asyncio
from contextlib import ExitStack, closing

import msgspec

from eval_pipeline.errors import InputError
from eval_pipeline.operations.diagnostics.diagnoses import (
    compute_details_by_check,
    diagnose_run,
    get_unbiased_run,
    score_and_compare,
)
from eval_pipeline.operations.gate.run_comparison import compare_cases
from eval_pipeline.operations.runs.queries import show_run
from eval_pipeline.operations.workspace import JobLauncher, Workspace
from eval_pipeline.plans.messages import Message
from eval_pipeline.reports.diagnostics import summary_prompt
from eval_pipeline.reports.diagnostics.documents import ReportContent, ReportSummary, StoredReport
from eval_pipeline.reports.formats.formatting import join_with_and
from eval_pipeline.reports.gate.comparison_report import build_comparison_content
from eval_pipeline.reports.runs.holdout_report import build_holdout_content
from eval_pipeline.reports.runs.run_report import build_run_content
from eval_pipeline.runner.event_loop import run_coroutine
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.store import files
from eval_pipeline.store.runs import reports
from eval_pipeline.store.runs.records import Run
from eval_pipeline.targets.factory import open_target
from eval_pipeline.targets.protocol import CallError, Target, TargetRequest
from eval_pipeline.test_sets.formats.decoding import replace_lone_surrogates

_MAX_EXAMPLE_CHECKS, _EXAMPLES_PER_CHECK = 3, 4


def _build_report_content(
    workspace: Workspace, launcher: JobLauncher | None, run: Run, against: Run | None, holdout: bool
) -> ReportContent:
    if holdout:
        summary = show_run(workspace, run.id)
        if not summary.held_out:
            raise InputError(f"{run.set}@{run.revision} has no holdout. A set gets one once it has 50 cases.")
        return build_holdout_content(
            summary, score_and_compare(workspace, launcher, against, run) if against else None
        )
    diagnosis = diagnose_run(workspace, run.id, against=against.id if against else None, launcher=launcher)
    if (comparison := diagnosis.comparison) is None:
        return build_run_content(diagnosis, compute_details_by_check(workspace, run.id))
    losses = {name: check.broke - check.fixed for name, check in comparison.checks.items() if check.broke}
    newly_wrong = {
        check: compare_cases(workspace, comparison.a, run.id, check, "newly_wrong", _EXAMPLES_PER_CHECK)
        for check in sorted(losses, key=lambda check: -losses[check])[:_MAX_EXAMPLE_CHECKS]
    }
    return build_comparison_content(diagnosis, comparison, newly_wrong)


def _open_summary_model(workspace: Workspace, resources: ExitStack) -> tuple[Target, str]:
    spec = workspace.settings.summary_model
    if spec is None or not spec.can_generate_text:
        raise InputError(
            f"A summary needs a chat model or a function as 'summary_model' in {workspace.settings_file}."
        )
    session = resources.enter_context(
        closing(Session(workspace.settings_file.parent, {"answering": list(spec.functions)}))
    )
    return open_target(spec, {}, session, timeout=workspace.settings.calls.timeout), spec.model_name


def _generate_summary(
    workspace: Workspace, target: Target, model: str, content: ReportContent
) -> ReportSummary | None:
    """Return the model's summary, or None on failure, because the summary is optional."""
    findings = summary_prompt.format_findings(content)
    messages = [Message("system", summary_prompt.SUMMARY_PROMPT), Message("user", findings)]
    request = TargetRequest(reference="summary", fields={"findings": findings}, messages=messages)

    async def request_summary() -> object:
        try:
            async with asyncio.timeout(workspace.settings.calls.timeout):
                return (await target.send_request(request, target.prepare_request(request))).output
        finally:
            await target.aclose()

    try:
        text = run_coroutine(request_summary())
    except (CallError, TimeoutError) as error:
        problem = f"the call to {model} failed. {str(error) or 'It timed out.'}"
    else:
        if not isinstance(text, str) or not 0 < len(text.strip()) <= summary_prompt.MAX_SUMMARY_LENGTH:
            problem = f"{model} did not reply with a few sentences."
        elif unsupported := summary_prompt.find_unsupported_numbers(text, findings):
            problem = (
                f"{model} wrote {join_with_and(list(dict.fromkeys(unsupported)))}, "
                "which the findings do not hold."
            )
        else:
            return ReportSummary(text.strip(), model)
    workspace.notify(f"The report has no written summary: {problem}")
    return None


def generate_report(
    workspace: Workspace,
    run: str,
    *,
    against: str | None = None,
    holdout: bool = False,
    summarise: bool = False,
    launcher: JobLauncher | None = None,
) -> StoredReport:
    target_run, baseline = (
        get_unbiased_run(workspace, run),
        get_unbiased_run(workspace, against) if against else None,
    )
    with ExitStack() as resources:
        summary_model = _open_summary_model(workspace, resources) if summarise else None
        content = _build_report_content(workspace, launcher, target_run, baseline, holdout)
        summary = _generate_summary(workspace, *summary_model, content) if summary_model else None
    report = StoredReport(
        **msgspec.structs.asdict(content),
        number=max(reports.list_report_numbers(workspace.store, target_run), default=0) + 1,
        run=target_run.id,
        against=baseline.id if baseline else None,
        created=files.get_timestamp(),
        author=files.get_author(),
        summary=summary,
    )
    while not reports.create_report(workspace.store, target_run, report.number, report):
        report.number += 1
    return report


def list_reports(workspace: Workspace, run: str) -> list[StoredReport]:
    """Return the reports of `run`, newest first."""
    target_run = workspace.get_run(run)
    numbers = reports.list_report_numbers(workspace.store, target_run)
    return [
        reports.read_report(workspace.store, target_run, number, StoredReport) for number in reversed(numbers)
    ]


def read_report(workspace: Workspace, run: str, number: int) -> StoredReport:
    target_run = workspace.get_run(run)
    if number not in reports.list_report_numbers(workspace.store, target_run):
        raise InputError(
            f"{target_run.id} has no report {number}. `evalpipe report {target_run.id} --list` lists them."
        )
    return reports.read_report(workspace.store, target_run, number, StoredReport)


def edit_summary(workspace: Workspace, run: str, number: int, text: str, author: str) -> StoredReport:
    """Replace the report's summary with `text`, or remove it if `text` is empty."""
    report = read_report(workspace, run, number)
    text = replace_lone_surrogates(text).replace("\r\n", "\n").strip()
    if len(text) > summary_prompt.MAX_SUMMARY_LENGTH:
        raise InputError(
            f"The summary has {len(text):,} characters. Keep it to {summary_prompt.MAX_SUMMARY_LENGTH:,}."
        )
    if report.summary is None or text != report.summary.text:
        report.summary = (
            ReportSummary(text, report.summary.model if report.summary else None, author) if text else None
        )
        reports.replace_report(workspace.store, workspace.get_run(report.run), number, report)
    return report
