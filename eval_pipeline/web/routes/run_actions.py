"""Routes to start, cancel and resume runs, which the daemon executes."""

from typing import Any

from starlette.responses import Response

from eval_pipeline.errors import InputError
from eval_pipeline.operations import previews
from eval_pipeline.operations.runs import lifecycle
from eval_pipeline.operations.runs.run_options import build_run_options
from eval_pipeline.store import files
from eval_pipeline.store.runs.call_options import (
    CONCURRENCY,
    MAX_COST,
    REPEATS,
    REUSE,
    CallOptions,
    OptionSpec,
)
from eval_pipeline.test_sets.reading import ReadOptions
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routes.plans import get_default_version, list_version_choices
from eval_pipeline.web.routes.sets import get_requested_revision
from eval_pipeline.web.routing import build_get_route, build_post_route


def _parse_option(request_context: RequestContext, spec: OptionSpec) -> Any:
    text = request_context.text(spec.name).strip()
    if not text:
        return spec.default
    value: object = text
    if spec.value_type is bool:
        value = True
    elif spec.value_type is float:
        value = request_context.get_float(spec.name)
    # The length check keeps `int` below its digit limit; `validate_value` rejects unparsed text.
    elif spec.value_type is int and text.isdecimal() and len(text) < 20:
        value = int(text)
    spec.validate_value(value)
    return value


def _parse_options(request_context: RequestContext, *specs: OptionSpec) -> dict[str, Any]:
    return {spec.name: _parse_option(request_context, spec) for spec in specs}


def _parse_call_options(request_context: RequestContext) -> CallOptions:
    return CallOptions(**_parse_options(request_context, CONCURRENCY, MAX_COST))


def show_run_preview(request_context: RequestContext) -> Response:
    workspace, revision = request_context.workspace, get_requested_revision(request_context)
    choices, repeats = list_version_choices(workspace), _parse_option(request_context, REPEATS)
    version = (
        workspace.get_version(
            request_context.text("version") or get_default_version(workspace, choices, revision.set)
        )
        if choices
        else None
    )
    preview = error_message = None
    try:
        preview = previews.preview_run(workspace, version, revision, repeats) if version else None
    except InputError as error:
        error_message = str(error)
    return request_context.render_page(
        "run_new",
        revision=revision,
        choices=choices,
        version=version,
        repeats=repeats,
        preview=preview,
        problem=error_message,
    )


def handle_start_run(request_context: RequestContext) -> Response:
    workspace = request_context.workspace
    # Resolve to numbered references, so that the run matches the preview and never reads a file.
    version, revision = (
        workspace.get_version(request_context.text("version")),
        workspace.get_revision(request_context.text("revision")),
    )
    options = build_run_options(_parse_options(request_context, CONCURRENCY, MAX_COST, REPEATS, REUSE))
    summary = lifecycle.run_plan(
        workspace, request_context.launcher, str(version), str(revision), ReadOptions(), options
    )
    return request_context.redirect(f"/runs/{summary.run}")


def handle_cancel_run(request_context: RequestContext) -> Response:
    summary = lifecycle.cancel_run(request_context.workspace, request_context.text("run"), files.get_author())
    return request_context.redirect(f"/runs/{summary.run}")


def handle_resume_run(request_context: RequestContext) -> Response:
    summary = lifecycle.resume_run(
        request_context.workspace,
        request_context.launcher,
        request_context.text("run"),
        _parse_call_options(request_context),
    )
    return request_context.redirect(f"/runs/{summary.run}")


ROUTES = [
    build_get_route("/sets/{set}/run", show_run_preview, admin=True),
    build_post_route("/runs", handle_start_run),
    build_post_route("/runs/{run}/cancel", handle_cancel_run),
    build_post_route("/runs/{run}/resume", handle_resume_run),
]
