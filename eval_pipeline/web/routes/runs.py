"""Routes for a run's progress, statistics, checks, diagnosis, rows and downloads."""

from typing import Any, BinaryIO

from starlette.responses import Response

from eval_pipeline.analysis.queries.row_pages import ROW_FILTERS
from eval_pipeline.analysis.runs.summary import summarise_run
from eval_pipeline.errors import EvalpipeError, InputError
from eval_pipeline.operations.diagnostics import diagnoses, pages
from eval_pipeline.operations.runs import queries
from eval_pipeline.plans.questions import YesNoQuestion
from eval_pipeline.reports.diagnostics.cutoffs import build_cutoff_blocks
from eval_pipeline.reports.diagnostics.diagnosis import build_triage_blocks
from eval_pipeline.reports.diagnostics.slices import build_slices_blocks
from eval_pipeline.reports.diagnostics.themes import build_themes_blocks
from eval_pipeline.reports.formats.blocks import Block
from eval_pipeline.reports.runs.checks import build_check_blocks
from eval_pipeline.reports.runs.summary import build_errors_table, build_headline_blocks
from eval_pipeline.store.runs.attempts import ACTIVE_STATUSES, read_attempt
from eval_pipeline.store.runs.run_context import RunContext
from eval_pipeline.test_sets.writing import write_rows
from eval_pipeline.web.label_forms import build_check_label_field
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routes.sets import get_requested_format
from eval_pipeline.web.routing import build_get_route


def get_requested_run_context(request_context: RequestContext) -> RunContext:
    return request_context.workspace.get_run_context(
        request_context.workspace.get_run(request_context.text("run"))
    )


def render_run_page(
    request_context: RequestContext, run_context: RunContext, template: str, /, **values: Any
) -> Response:
    """Render a tab of the run page. The header displays no rate, so it need not wait for a recount."""
    # With metrics not scored on read, a label fix can leave pending scoring, which the header must offer.
    allow_stale_labels = all(metric.spec.is_scored_on_read for metric in run_context.version.metrics.values())
    summary = values.pop("run", None) or summarise_run(
        request_context.workspace.store, run_context, any_labels=allow_stale_labels
    )
    max_cost = read_attempt(request_context.workspace.store, run_context.run).options.max_cost
    return request_context.render_page(
        template,
        run=summary,
        plan=run_context.version.plan,
        active=summary.status in ACTIVE_STATUSES,
        max_cost=max_cost,
        **values,
    )


def show_run_overview(request_context: RequestContext) -> Response:
    run_context = get_requested_run_context(request_context)
    summary = queries.show_run(request_context.workspace, run_context.run.id)
    summary_blocks: list[Block] = []
    triage_blocks: list[Block] = []
    if summary.status in ACTIVE_STATUSES:
        summary_blocks = [build_errors_table(summary)] if summary.errors else []
    elif summary.answered or summary.failed:
        summary_blocks = build_headline_blocks(summary)
        if not summary.skewed:
            triage_blocks = build_triage_blocks(
                diagnoses.diagnose_run(request_context.workspace, run_context.run.id, themes=False)
            )
    return render_run_page(
        request_context, run_context, "run", run=summary, figures=summary_blocks, triage=triage_blocks
    )


def build_cutoff_values(
    request_context: RequestContext, run_context: RunContext, check: str
) -> dict[str, Any] | None:
    """Return the cutoff slider's values, or None unless `check` is a Yes/No question with probabilities."""
    if not isinstance(run_context.version.plan.questions.get(check), YesNoQuestion):
        return None
    yes_at, no_at = request_context.get_float("yes_at"), request_context.get_float("no_at")
    if yes_at is not None and no_at is not None:
        no_at = min(no_at, yes_at)
    try:
        analysis = diagnoses.explore_cutoff(
            request_context.workspace, run_context.run.id, check, yes_at, no_at
        )
    except InputError:
        if yes_at is None and no_at is None:
            return None
        raise
    return {
        "trial": analysis.trial,
        "band": no_at is not None or analysis.trial.no_at is not None,
        "blocks": build_cutoff_blocks(analysis),
    }


def show_check(request_context: RequestContext) -> Response:
    run_context = get_requested_run_context(request_context)
    ((check, detail),) = diagnoses.compute_details_by_check(
        request_context.workspace, run_context.run.id, check=request_context.text("check")
    ).items()
    blocks = build_check_blocks(detail)
    return render_run_page(
        request_context,
        run_context,
        "run_check",
        check=check,
        figures=blocks,
        cutoff=build_cutoff_values(request_context, run_context, check),
    )


def show_diagnosis(request_context: RequestContext) -> Response:
    run_context, check, dimension = (
        get_requested_run_context(request_context),
        request_context.text("check") or None,
        request_context.text("by"),
    )
    slices = diagnoses.find_slices(
        request_context.workspace, run_context.run.id, by=[dimension] if dimension else (), check=check
    )
    try:
        themes = build_themes_blocks(
            diagnoses.find_themes(request_context.workspace, run_context.run.id, check=check)
        )
    except EvalpipeError as error:
        themes = []
        request_context.add_notice(f"Failure themes are left out. {error}", "warning")
    return render_run_page(
        request_context,
        run_context,
        "run_diagnosis",
        dimensions=slices.dimensions,
        slices=build_slices_blocks(slices),
        themes=themes,
    )


def show_rows(request_context: RequestContext) -> Response:
    workspace, run_context, row_filter = (
        request_context.workspace,
        get_requested_run_context(request_context),
        request_context.get_choice("show", ROW_FILTERS),
    )
    case_id, repeat, page = request_context.text("case"), request_context.get_int("repeat"), None
    if not request_context.is_panel_request:
        check, search = request_context.text("check") or None, request_context.text("q").strip()
        page = pages.get_row_page(
            workspace, run_context, check, row_filter, search, request_context.get_int("page")
        )
    row = pages.find_row(workspace, run_context, case_id, repeat) if case_id else None
    plan = run_context.version.plan
    labels = {check: build_check_label_field(row.case, plan, check) for check in plan.checks} if row else {}
    values = {"row": row, "case_id": case_id, "repeat": repeat, "labels": labels, "run_context": run_context}
    if page is None:
        return request_context.render_page("row_panel", plan=plan, **values)
    return render_run_page(request_context, run_context, "run_rows", page=page, show=row_filter, **values)


def download_run(request_context: RequestContext) -> Response:
    run_id, format = get_requested_run_context(request_context).run.id, get_requested_format(request_context)
    export_kind = request_context.get_choice("what", ("rows", "misses", "evaluation"))

    def write_export(output: BinaryIO) -> None:
        with queries.export_run(
            request_context.workspace,
            run_id,
            misses=export_kind == "misses",
            evaluation=export_kind == "evaluation",
        ) as table:
            write_rows(table.columns, table.rows, format, output)

    return request_context.send_file(f"{run_id}-{export_kind}.{format}", write_export)


ROUTES = [
    build_get_route("/runs/{run}", show_run_overview),
    build_get_route("/runs/{run}/checks/{check}", show_check),
    build_get_route("/runs/{run}/diagnosis", show_diagnosis),
    build_get_route("/runs/{run}/rows", show_rows),
    build_get_route("/runs/{run}/export", download_run),
]
