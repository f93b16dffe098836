"""The review app's routes and security middleware."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from eval_pipeline.reports.formats.html import read_stylesheet
from eval_pipeline.web.app_state import AppState
from eval_pipeline.web.middleware import SecurityMiddleware
from eval_pipeline.web.request_context import RequestContext
from eval_pipeline.web.routes import (
    cases,
    comparisons,
    deletions,
    home,
    plans,
    reports,
    review_queues,
    run_actions,
    runs,
    sets,
    tries,
    uploads,
)

_ROUTE_MODULES = (
    home,
    sets,
    cases,
    uploads,
    run_actions,
    runs,
    reports,
    comparisons,
    plans,
    tries,
    review_queues,
    deletions,
)


def _handle_exception(request: Request, error: Exception) -> Response:
    request_context = RequestContext(request.app.state.site, request)
    if isinstance(error, HTTPException):
        message = "There is no page at this address." if error.status_code == 404 else error.detail
        return request_context.render_error(error.status_code, message)
    return request_context.render_error(
        500, "This is a bug in eval-pipeline. The terminal that serves it has the details."
    )


def build_app(app_state: AppState) -> ASGIApp:
    routes = [
        *(route for module in _ROUTE_MODULES for route in module.ROUTES),
        Route("/static/blocks.css", lambda _: Response(read_stylesheet(), media_type="text/css")),
        Mount("/static", StaticFiles(packages=[("eval_pipeline.web", "static")])),
    ]
    app = Starlette(
        routes=routes, exception_handlers={HTTPException: _handle_exception, Exception: _handle_exception}
    )
    app.state.site = app_state
    return SecurityMiddleware(app, app_state)
