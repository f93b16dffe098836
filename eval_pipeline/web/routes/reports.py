"""Routes for a run's stored reports."""

from starlette.responses import Response

from eval_pipeline.operations.diagnostics import reports
from eval_pipeline.reports.diagnostics.documents import build_report_blocks, report_html, report_markdown
from eval_pipeline.store import files
from eval_pipeline.store.runs import records
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routes.runs import get_requested_run_context, render_run_page
from eval_pipeline.web.routing import build_get_route, build_post_route


def show_reports(request_context: RequestContext) -> Response:
    run_context = get_requested_run_context(request_context)
    other_runs = [
        run
        for run in records.read_all_runs(request_context.workspace.store)
        if run.set == run_context.run.set and run.id != run_context.run.id
    ]
    return render_run_page(
        request_context,
        run_context,
        "run_reports",
        reports=reports.list_reports(request_context.workspace, run_context.run.id),
        others=other_runs,
    )


def handle_create_report(request_context: RequestContext) -> Response:
    report = reports.generate_report(
        request_context.workspace,
        request_context.text("run"),
        against=request_context.text("against") or None,
        holdout=bool(request_context.text("holdout")),
        summarise=bool(request_context.text("summarise")),
    )
    return request_context.redirect(f"/runs/{report.run}/reports/{report.number}")


def show_report(request_context: RequestContext) -> Response:
    run_context = get_requested_run_context(request_context)
    report = reports.read_report(
        request_context.workspace, run_context.run.id, request_context.get_int("number")
    )
    format = request_context.get_choice("format", ("page", "html", "md"))
    if format == "page":
        return render_run_page(
            request_context, run_context, "run_report", report=report, body=build_report_blocks(report)
        )
    text = (report_html if format == "html" else report_markdown)(report)
    filename = f"{report.run}-report-{report.number}.{format}"
    return request_context.send_file(filename, lambda output: output.write(text.encode(errors="replace")))


def handle_edit_summary(request_context: RequestContext) -> Response:
    report = reports.edit_summary(
        request_context.workspace,
        request_context.text("run"),
        request_context.get_int("number"),
        request_context.text("summary"),
        files.get_author(),
    )
    request_context.add_notice("Saved the summary.", "good")
    return request_context.redirect(f"/runs/{report.run}/reports/{report.number}")


ROUTES = [
    build_get_route("/runs/{run}/reports", show_reports),
    build_post_route("/runs/{run}/reports", handle_create_report),
    build_get_route("/runs/{run}/reports/{number}", show_report),
    build_post_route("/runs/{run}/reports/{number}", handle_edit_summary),
]
