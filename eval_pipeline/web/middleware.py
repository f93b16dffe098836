"""Host, origin, authorization and size checks for requests, and security headers for responses."""

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eval_pipeline.web.app_state import MAX_UPLOAD_BYTES, AppState
from eval_pipeline.web.request_context import RequestContext

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    # With no-referrer, browsers would submit the app's own forms without their origin.
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, app_state: AppState) -> None:
        self.app, self.app_state = app, app_state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        error_response = self._check_request(Request(scope)) if scope["type"] == "http" else None
        await (error_response or self.app)(scope, receive, send_with_headers)

    def _check_request(self, request: Request) -> Response | None:
        host, path = request.headers.get("host", "").lower(), request.scope["path"]
        # Allow any port, so that tunnels work. A DNS rebinding attack sends a different hostname.
        hostname = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if hostname not in (*_LOOPBACK_HOSTS, self.app_state.name, f"[{self.app_state.name}]"):
            return PlainTextResponse(
                "This app does not answer to that host. Use the link that it printed.", 400
            )
        is_mutation = request.method not in ("GET", "HEAD")
        if is_mutation and request.headers.get("origin", "").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            return PlainTextResponse("This app takes changes only from its own pages.", 403)
        request_context = RequestContext(self.app_state, request)
        if not is_mutation and (path == "/login" or path.startswith("/static/")):
            return None
        if request_context.role is None:
            return request_context.render_page(
                "login", 401, next="/" if is_mutation else request_context.here()
            )
        if not is_mutation:
            return None
        if not request_context.admin and path != "/logout":
            return request_context.render_error(
                403, "This login is read-only. The admin link can make changes."
            )
        # The server reads no more of a body than its Content-Length.
        content_length = request.headers.get("content-length", "")
        if not content_length.isdecimal() or "transfer-encoding" in request.headers:
            return request_context.render_error(411, "The request does not state its length.")
        if int(content_length) > MAX_UPLOAD_BYTES:
            limit = f"{MAX_UPLOAD_BYTES // 10**6} MB"
            return request_context.render_error(
                413, f"The limit for an upload is {limit}. Use `evalpipe set import` for more."
            )
        return None
