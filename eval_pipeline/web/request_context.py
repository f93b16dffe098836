"""The context of one request: the user's role, parameter parsing and response builders."""

import dataclasses
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlencode

from starlette.background import BackgroundTask
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response

from eval_pipeline.errors import InputError
from eval_pipeline.launcher import LocalLauncher
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.settings import read_settings
from eval_pipeline.web.app_state import AppState
from eval_pipeline.web.rendering import render_template

_MAX_FILENAME_BYTES = 200


def build_url(path: str, **query: object) -> str:
    parameters = {name: value for name, value in query.items() if value is not None and value != ""}
    return f"{path}?{urlencode(parameters, doseq=True)}" if parameters else path


def sanitize_redirect_url(url: str, fallback_url: str = "/") -> str:
    """Return `url` if it is a path within this app, otherwise `fallback_url`."""
    is_local = url.startswith("/") and not url.startswith(("//", "/\\")) and url.isprintable()
    return url if is_local else fallback_url


class RequestContext:
    def __init__(self, app_state: AppState, request: Request, form: FormData | None = None) -> None:
        self.site, self.request, self.form = app_state, request, form
        self.role = app_state.get_role(request.cookies.get(app_state.cookie_name, ""))
        self.admin = self.role == "admin"
        # (tone, text) pairs.
        self.notices: list[tuple[str, str]] = []
        self._notice_cookie = f"{app_state.cookie_name}_notice"

    @cached_property
    def workspace(self) -> Workspace:
        """The server's workspace, with settings reloaded for this request."""
        server_workspace = self.site.workspace
        return dataclasses.replace(
            server_workspace, settings=read_settings(server_workspace.settings_file), notify=self.add_notice
        )

    @property
    def launcher(self) -> LocalLauncher:
        """A launcher that queues runs for the daemon, so that they outlive this request."""
        return LocalLauncher(dataclasses.replace(self.workspace, notify=lambda _: None), uses_daemon=True)

    @property
    def is_panel_request(self) -> bool:
        """Whether the request is for the case panel only, not the full page."""
        return self.request.headers.get("x-part") == "panel"

    def add_notice(self, text: str, tone: str = "plain") -> None:
        self.notices.append((tone, text))

    def get_texts(self, name: str) -> list[str]:
        """Return the values of `name` from the path, or else from the POST form or the GET query."""
        if name in self.request.path_params:
            return [self.request.path_params[name]]
        values = (self.request.query_params if self.form is None else self.form).getlist(name)
        # Browsers send every line break as CRLF.
        return [value.replace("\r\n", "\n") for value in values if isinstance(value, str)]

    def text(self, name: str, default: str = "") -> str:
        return next(iter(self.get_texts(name)), default)

    def get_choice(self, name: str, choices: Iterable[str]) -> str:
        """Return the value of `name`, which must be in `choices`. The first choice is the default."""
        valid_choices = list(choices)
        if (value := self.text(name) or valid_choices[0]) not in valid_choices:
            raise InputError(f"{name} is {value!r}. Use one of: {', '.join(valid_choices)}.")
        return value

    def get_int(self, name: str, default: int = 1, maximum: int = 10**9) -> int:
        text = self.text(name).strip() or str(default)
        if not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= maximum):
            raise InputError(f"{name} is {text!r}. Give a whole number from 1 to {maximum:,}.")
        return int(text)

    def get_float(self, name: str) -> float | None:
        if not (text := self.text(name).strip()):
            return None
        if not (text.replace(".", "", 1).isdecimal() and len(text) < 20):
            raise InputError(f"{name} is {text!r}. Give a number, such as 0.9.")
        return float(text)

    def save_upload(self) -> str | None:
        """Save the uploaded file temporarily. Return its key in `AppState.uploads`, or None if absent."""
        file = self.form.get("file") if self.form else None
        if not isinstance(file, UploadFile) or not file.filename:
            return None
        name = Path(file.filename).name
        if not name.strip(".") or not name.isprintable() or len(name.encode()) > _MAX_FILENAME_BYTES:
            raise InputError("The file's name cannot be used. Give it a short, plain one.")
        path = Path(tempfile.mkdtemp(dir=self.site.temp_directory)) / name
        with path.open("wb") as output:
            shutil.copyfileobj(file.file, output)
        return self.site.uploads.add(path)

    def here(self, **overrides: object) -> str:
        """Return the current URL with `overrides` applied to its query parameters."""
        query = self.request.query_params
        return build_url(
            self.request.scope["path"], **{name: query.getlist(name) for name in query} | overrides
        )

    def render_page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        previous_notices = self.site.notices.pop(self.request.cookies.get(self._notice_cookie, "")) or []
        html = render_template(
            template,
            request_context=self,
            url=build_url,
            notices=[*previous_notices, *self.notices],
            **values,
        )
        return HTMLResponse(html, status)

    def render_error(self, status: int, message: str) -> Response:
        return self.render_page("problem", status, status=status, message=self.strip_temp_paths(message))

    def strip_temp_paths(self, message: str) -> str:
        """Remove temporary directories from `message`, leaving each upload's original file name."""
        for directory in self.site.temp_directory.iterdir():
            message = message.replace(f"{directory}/", "")
        return message

    def redirect(self, url: str) -> Response:
        response = RedirectResponse(url, 303)
        if self.notices:
            key = self.site.notices.add(self.notices)
            response.set_cookie(self._notice_cookie, key, max_age=60, httponly=True, samesite="strict")
        return response

    def redirect_back(self, fallback_url: str = "/") -> Response:
        return self.redirect(sanitize_redirect_url(self.text("back"), fallback_url))

    def send_file(self, name: str, write: Callable[[BinaryIO], object]) -> Response:
        """Return the output of `write` as a download called `name`.

        A temporary file bounds memory use and prevents an error from appearing as a truncated download.
        """
        path = Path(tempfile.mkdtemp(dir=self.site.temp_directory)) / name
        try:
            with path.open("wb") as output:
                write(output)
        except BaseException:
            shutil.rmtree(path.parent)
            raise
        return FileResponse(path, filename=name, background=BackgroundTask(shutil.rmtree, path.parent))
