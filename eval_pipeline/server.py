"""`serve`: the review app in this process, and the Dagster UI and daemon as its children."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import uvicorn

from eval_pipeline.errors import DagsterProcessError, InputError
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.web.app import build_app
from eval_pipeline.web.app_state import AppState, open_app_state
from eval_pipeline.web.dagster_process import LOOPBACK_HOST, run_dagster_process


def serve_app(
    workspace: Workspace, host: str, port: int, dagster_port: int | None, announce: Callable[[str], None]
) -> None:
    """Serve until interrupted. If `dagster_port` is None, serve only the review app."""
    # SIGHUP must stop the child processes too, unless nohup ignores it.
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(_open_listener(host, port, "--port"))
            dagster = None
            if dagster_port is not None:
                with _open_listener(LOOPBACK_HOST, dagster_port, "--dagster-port") as probe_socket:
                    dagster_port = probe_socket.getsockname()[1]
                dagster = stack.enter_context(run_dagster_process(workspace, dagster_port))
            app_state = stack.enter_context(
                open_app_state(workspace, host, listener.getsockname()[1], dagster.url if dagster else None)
            )
            app_thread = stack.enter_context(_run_app_thread(app_state, listener))
            announce(f"Review app: {app_state.build_login_url('admin')}")
            announce(f"Read-only:  {app_state.build_login_url('reader')}")
            if dagster:
                dagster.wait_until_ready()
                announce(f"Dagster UI: {dagster.url}")
                workspace.notify(f"The daemon is running. Its log is {dagster.log_path}.")
            workspace.notify("The links log you in, and last until Ctrl-C stops this.")
            while app_thread.is_alive():
                app_thread.join(0.5)
                if dagster:
                    dagster.require_alive()
            raise DagsterProcessError("The review app stopped. The messages above say why.")
        except KeyboardInterrupt:
            workspace.notify("Stopping.")


def _open_listener(host: str, port: int, option: str) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except OSError, UnicodeError:
        raise InputError(f"{host!r} is not an address of this machine. Choose another with --host.") from None
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on {host}:{port}: {reason}. Choose another {option}.") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _run_app_thread(app_state: AppState, listener: socket.socket) -> Iterator[threading.Thread]:
    """Run uvicorn on a background thread, where it installs no signal handlers."""
    # There is no access log, which would hold the login tokens.
    config = uvicorn.Config(
        build_app(app_state), log_level="warning", access_log=False, ws="none", timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="evalpipe-app", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join()
