"""Routes to select one, two or more runs to compare, and to record a comparison or its settings."""

from starlette.responses import PlainTextResponse, Response

from eval_pipeline.errors import InputError
from eval_pipeline.operations.diagnostics import trends
from eval_pipeline.operations.gate import run_comparison
from eval_pipeline.operations.runs import queries
from eval_pipeline.reports.diagnostics.trends import build_side_by_side_blocks
from eval_pipeline.reports.formats.markdown import render_markdown
from eval_pipeline.reports.gate import comparisons as parts
from eval_pipeline.reports.runs.summary import build_headline_blocks
from eval_pipeline.settings import MAX_CONFIDENCE_LEVEL, MIN_CONFIDENCE_LEVEL, save_confidence_level
from eval_pipeline.store.runs import comparisons, records
from eval_pipeline.store.runs.records import Run
from eval_pipeline.web.request_context import RequestContext, build_url
from eval_pipeline.web.routes.comparison_detail import build_run_picker_values, render_comparison_page
from eval_pipeline.web.routes.sets import get_default_pair
from eval_pipeline.web.routing import build_get_route, build_post_route


def _get_run_pair(request_context: RequestContext) -> tuple[Run, Run]:
    return request_context.workspace.get_run(request_context.text("a")), request_context.workspace.get_run(
        request_context.text("b")
    )


def show_comparison(request_context: RequestContext) -> Response:
    workspace = request_context.workspace
    if request_context.get_texts("run"):
        return _show_selected_runs(request_context)
    if not request_context.text("b"):
        requested_run = (
            workspace.get_run(request_context.text("with")) if request_context.text("with") else None
        )
        reference_run = requested_run or next(iter(records.read_all_runs(workspace.store)), None)
        history = queries.list_runs(workspace, test_set=reference_run.set, limit=30) if reference_run else []
        baseline_id, candidate_id = get_default_pair(
            history, queries.show_run(workspace, requested_run.id) if requested_run else None
        )
        return (
            request_context.redirect(build_url("/compare", a=baseline_id, b=candidate_id))
            if candidate_id
            else request_context.render_page("compare_none")
        )
    candidate = workspace.get_run(request_context.text("b"))
    baseline = workspace.get_run(request_context.text("a")) if request_context.text("a") else None
    # A candidate from another set is displayed without a baseline.
    if baseline and baseline.set == candidate.set:
        return render_comparison_page(request_context, baseline, candidate)
    summary = queries.show_run(workspace, candidate.id)
    return request_context.render_page(
        "compare_one",
        a=None,
        run=summary,
        figures=build_headline_blocks(summary),
        **build_run_picker_values(request_context, candidate),
    )


def _get_selected_runs(request_context: RequestContext) -> list[Run]:
    """Return the selected runs, baseline first."""
    if not (
        selected_runs := {request_context.workspace.get_run(run) for run in request_context.get_texts("run")}
    ):
        raise InputError("No run is ticked. Tick two or more.")
    return sorted(selected_runs, key=lambda run: (run.plan, run.version, run.created))


def _show_selected_runs(request_context: RequestContext) -> Response:
    workspace, selected_runs = request_context.workspace, _get_selected_runs(request_context)
    if len(selected_runs) < 3:
        return request_context.redirect(
            build_url(
                "/compare", a=selected_runs[0].id if selected_runs[1:] else None, b=selected_runs[-1].id
            )
        )
    baseline = (
        workspace.get_run(request_context.text("baseline"))
        if request_context.text("baseline")
        else selected_runs[0]
    )
    comparison = trends.compare_side_by_side(
        workspace, baseline.id, [run.id for run in selected_runs if run != baseline]
    )
    return request_context.render_page(
        "compare_many", ticked=selected_runs, baseline=baseline, figures=build_side_by_side_blocks(comparison)
    )


def show_comparison_markdown(request_context: RequestContext) -> Response:
    comparison = run_comparison.compute_comparison(
        request_context.workspace, *_get_run_pair(request_context), edge=request_context.get_float("edge")
    )
    return PlainTextResponse(
        render_markdown(parts.build_comparison_blocks(comparison)).encode(errors="replace")
    )


def handle_compare_selected(request_context: RequestContext) -> Response:
    """Redirect to the comparison. Record a selection of two runs, unless updating it would call a judge."""
    selected_runs = _get_selected_runs(request_context)
    if len(selected_runs) == 2:
        baseline, candidate = selected_runs
        if all(
            metric.spec.is_scored_on_read
            for metric in run_comparison.build_baseline_scoring_work(
                request_context.workspace, baseline, candidate
            ).metrics
        ):
            comparisons.record_pair(request_context.workspace.store, baseline.id, candidate.id)
    return request_context.redirect(build_url("/compare", run=[run.id for run in selected_runs]))


def handle_record_comparison(request_context: RequestContext) -> Response:
    """Record the comparison as the plan's latest verdict, also in Dagster. Viewing one records nothing."""
    baseline, candidate = _get_run_pair(request_context)
    run_comparison.compare_runs(
        request_context.workspace, request_context.launcher, baseline.id, candidate.id
    )
    request_context.add_notice("Recorded this comparison.", "good")
    return request_context.redirect_back()


def handle_save_confidence_level(request_context: RequestContext) -> Response:
    plan, confidence_level = (
        request_context.workspace.get_run(request_context.text("b")).plan,
        request_context.get_float("edge"),
    )
    if confidence_level is None:
        raise InputError(f"Give a leaning edge from {MIN_CONFIDENCE_LEVEL} to {MAX_CONFIDENCE_LEVEL}.")
    save_confidence_level(request_context.workspace.settings_file, plan, confidence_level)
    request_context.add_notice(
        f"Saved the leaning edge of {plan} in {request_context.workspace.settings_file.name}.", "good"
    )
    return request_context.redirect_back()


ROUTES = [
    build_get_route("/compare", show_comparison),
    build_get_route("/compare/markdown", show_comparison_markdown),
    build_post_route("/compare", handle_record_comparison),
    build_post_route("/compare/ticked", handle_compare_selected),
    build_post_route("/compare/edge", handle_save_confidence_level),
]
