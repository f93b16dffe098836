"""Login, logout and the home page."""

from starlette.responses import Response

from eval_pipeline.operations.monitoring.status import get_status
from eval_pipeline.operations.runs import queries
from eval_pipeline.operations.test_sets import sets
from eval_pipeline.web.request_context import RequestContext, sanitize_redirect_url
from eval_pipeline.web.routing import build_get_route, build_post_route


def handle_login(request_context: RequestContext) -> Response:
    token, next_url = (
        request_context.text("token").strip(),
        sanitize_redirect_url(request_context.text("next")),
    )
    # Accept the full login URL as well as the bare token.
    token = token.rpartition("token=")[2]
    if request_context.site.get_role(token) is None:
        if token:
            request_context.add_notice(
                "That token is not valid. Each start of `evalpipe serve` prints new ones.", "bad"
            )
        return request_context.render_page("login", 401, next=next_url)
    response = request_context.redirect(next_url)
    response.set_cookie(request_context.site.cookie_name, token, httponly=True, samesite="lax")
    return response


def handle_logout(request_context: RequestContext) -> Response:
    response = request_context.redirect("/login")
    response.delete_cookie(request_context.site.cookie_name)
    return response


def show_home(request_context: RequestContext) -> Response:
    workspace = request_context.workspace
    return request_context.render_page(
        "home",
        status=get_status(workspace),
        sets=sets.list_sets(workspace),
        recent=queries.list_runs(workspace, limit=6),
    )


ROUTES = [
    build_get_route("/", show_home),
    build_get_route("/login", handle_login),
    build_post_route("/logout", handle_logout),
]
