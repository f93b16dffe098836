"""Routes for `RequestContext` handlers. GET handlers are read-only; POST handlers change state."""

from collections.abc import Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from eval_pipeline.errors import EvalpipeError, InputError, NoEvidenceError
from eval_pipeline.store.home import translate_storage_errors
from eval_pipeline.test_sets.cases import MAX_CASE_BYTES
from eval_pipeline.web.request_context import RequestContext

RouteHandler = Callable[[RequestContext], Response]

_MAX_FORM_FIELDS = 20_000


def _call_handler(
    handler: RouteHandler, request_context: RequestContext, input_error_status: int
) -> Response:
    try:
        with translate_storage_errors():
            return handler(request_context)
    except InputError as error:
        return request_context.render_error(input_error_status, str(error))
    except NoEvidenceError as error:
        return request_context.render_error(409, str(error))
    except EvalpipeError as error:
        return request_context.render_error(500, str(error))


def build_get_route(path: str, handler: RouteHandler, *, admin: bool = False) -> Route:
    def endpoint(request: Request) -> Response:
        request_context = RequestContext(request.app.state.site, request)
        if admin and not request_context.admin:
            return request_context.render_error(
                403, "This login is read-only. The admin link opens this page."
            )
        return _call_handler(handler, request_context, 404)

    return Route(path, endpoint)


def build_post_route(path: str, handler: RouteHandler) -> Route:
    async def endpoint(request: Request) -> Response:
        # Percent-encoding can triple the size of a field.
        async with request.form(
            max_files=1, max_fields=_MAX_FORM_FIELDS, max_part_size=4 * MAX_CASE_BYTES
        ) as form:
            return await run_in_threadpool(
                _call_handler, handler, RequestContext(request.app.state.site, request, form), 400
            )

    return Route(path, endpoint, methods=["POST"])
