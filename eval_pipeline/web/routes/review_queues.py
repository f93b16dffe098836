"""Keyboard-driven review queues: suspect labels, and marking a judge's sample."""

from starlette.responses import Response

from eval_pipeline.operations.diagnostics import judges
from eval_pipeline.operations.test_sets import suspects
from eval_pipeline.reports.diagnostics.judges import build_judge_check_blocks
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routes.cases import notify_case_saved
from eval_pipeline.web.routes.runs import get_requested_run_context, render_run_page
from eval_pipeline.web.routes.sets import get_requested_revision
from eval_pipeline.web.routing import build_get_route, build_post_route

_MAX_SUSPECTS = 50


def show_suspects(request_context: RequestContext) -> Response:
    revision = get_requested_revision(request_context)
    result = suspects.find_suspects(request_context.workspace, revision.set, limit=_MAX_SUSPECTS)
    return request_context.render_page("set_suspects", revision=revision, found=result)


def handle_suspect_decision(request_context: RequestContext) -> Response:
    set_name, reference = get_requested_revision(request_context).set, request_context.text("reference")
    label_arguments = (
        request_context.workspace,
        set_name,
        reference,
        request_context.text("check"),
        request_context.text("label"),
    )
    if request_context.get_choice("decision", ("keep", "accept")) == "accept":
        notify_case_saved(
            request_context,
            reference,
            suspects.accept_suspect(*label_arguments, request_context.text("suggested"), source="app"),
        )
    else:
        suspects.confirm_label(*label_arguments)
        request_context.add_notice(f"Kept the label of {reference}. It will not come back.", "good")
    # Ranking reads every run, so on a panel request the browser removes the entry itself.
    return (
        request_context.render_page("base")
        if request_context.is_panel_request
        else request_context.redirect(f"/sets/{set_name}/suspects")
    )


def show_judge_check(request_context: RequestContext) -> Response:
    run_context, check = get_requested_run_context(request_context), request_context.text("check")
    assessment = judges.check_judge(request_context.workspace, run_context.run.id, check)
    return render_run_page(
        request_context, run_context, "run_judge", check=check, figures=build_judge_check_blocks(assessment)
    )


def show_mark_form(request_context: RequestContext) -> Response:
    """Render the marking form without the run's tabs, which reveal the judge's verdicts."""
    run_context, check = get_requested_run_context(request_context), request_context.text("check")
    return request_context.render_page(
        "judge_mark",
        run_context=run_context,
        check=check,
        row=judges.find_unmarked_row(request_context.workspace, run_context.run.id, check),
    )


def handle_mark_row(request_context: RequestContext) -> Response:
    run_id, check, reference = (
        get_requested_run_context(request_context).run.id,
        request_context.text("check"),
        request_context.text("reference"),
    )
    mark = request_context.get_choice("mark", ("skip", "pass", "fail"))
    judges.mark_row(
        request_context.workspace,
        run_id,
        check,
        reference,
        mark,
        repeat=request_context.get_int("repeat"),
        fingerprint=request_context.text("fingerprint"),
    )
    request_context.add_notice(f"Skipped {reference}." if mark == "skip" else f"Marked {reference}: {mark}.")
    return request_context.redirect(f"/runs/{run_id}/judges/{check}/mark")


ROUTES = [
    build_get_route("/sets/{set}/suspects", show_suspects),
    build_post_route("/sets/{set}/suspects", handle_suspect_decision),
    build_get_route("/runs/{run}/judges/{check}", show_judge_check),
    build_get_route("/runs/{run}/judges/{check}/mark", show_mark_form, admin=True),
    build_post_route("/runs/{run}/judges/{check}/mark", handle_mark_row),
]
