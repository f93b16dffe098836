"""Routes for the list of test sets, and for a set's run history and revisions."""

from typing import cast, get_args

from starlette.responses import Response

from eval_pipeline.analysis.runs.summary import RunSummary
from eval_pipeline.operations.runs import queries
from eval_pipeline.operations.test_sets import labels, sets
from eval_pipeline.reports.test_sets.sets import (
    build_label_history_blocks,
    build_labels_table,
    build_sets_table,
)
from eval_pipeline.store.test_sets.revisions import Revision
from eval_pipeline.test_sets.writing import ExportFormat
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routing import build_get_route

_DEFAULT_RUN_LIMIT = 30
_MAX_LABEL_CHANGES = 100


def get_requested_revision(request_context: RequestContext) -> Revision:
    """Return the requested set's latest revision. All routes use this, so a request cannot name a file."""
    return request_context.workspace.get_revision(
        request_context.workspace.get_revision(request_context.text("set")).set
    )


def get_requested_format(request_context: RequestContext) -> ExportFormat:
    return cast(ExportFormat, request_context.get_choice("format", get_args(ExportFormat)))


def get_default_pair(history: list[RunSummary], run: RunSummary | None = None) -> tuple[str, str]:
    """Return the default baseline and candidate run ids.

    Pair `run`, or else the newest completed run, with a run of the live version or the nearest other run.
    """
    completed_runs = [other_run for other_run in history if not other_run.partial]
    if not (run := run or next(iter(completed_runs), None)):
        return "", ""
    other_runs = [
        other_run for other_run in completed_runs if other_run.plan == run.plan and other_run.run != run.run
    ]
    if not other_runs:
        return "", run.run
    other_run = min(
        other_runs,
        key=lambda summary: (summary.version == run.version, not summary.live, summary.created > run.created),
    )
    baseline, candidate = sorted((run, other_run), key=lambda summary: (summary.version, summary.created))
    return baseline.run, candidate.run


def show_sets(request_context: RequestContext) -> Response:
    return request_context.render_page("sets", sets=sets.list_sets(request_context.workspace))


def show_run_history(request_context: RequestContext) -> Response:
    revision, limit = (
        get_requested_revision(request_context),
        request_context.get_int("most", _DEFAULT_RUN_LIMIT),
    )
    history = queries.list_runs(request_context.workspace, test_set=revision.set, limit=limit + 1)
    baseline_id, candidate_id = (
        (request_context.text("a"), request_context.text("b"))
        if request_context.text("b")
        else get_default_pair(history)
    )
    next_limit = limit * 3 if len(history) > limit else None
    return request_context.render_page(
        "set_runs", revision=revision, history=history[:limit], more=next_limit, a=baseline_id, b=candidate_id
    )


def show_revisions(request_context: RequestContext) -> Response:
    revision = get_requested_revision(request_context)
    details = sets.show_set(request_context.workspace, str(revision), limit=0)
    return request_context.render_page(
        "set_revisions",
        revision=revision,
        details=details,
        labels=build_labels_table(details.labels) if details.labels else None,
        revisions=build_sets_table(details.recent_revisions),
        changes=build_label_history_blocks(
            labels.list_label_history(request_context.workspace, str(revision), limit=_MAX_LABEL_CHANGES)
        ),
    )


def download_set(request_context: RequestContext) -> Response:
    revision, format = get_requested_revision(request_context), get_requested_format(request_context)
    return request_context.send_file(
        f"{revision.set}.{format}",
        lambda output: sets.export_set(
            request_context.workspace, revision, format, output, with_holdout=False
        ),
    )


ROUTES = [
    build_get_route("/sets", show_sets),
    build_get_route("/sets/{set}", show_run_history),
    build_get_route("/sets/{set}/revisions", show_revisions),
    build_get_route("/sets/{set}/export", download_set),
]
