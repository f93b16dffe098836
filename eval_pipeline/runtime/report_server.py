"""Receives the reports of one worker, and of the Python processes that it starts."""

import contextlib
import json
import os
import socket
import tempfile
import threading
from collections.abc import Callable

# The address of a Unix socket is limited to about 100 bytes.
_MAX_DIRECTORY_LENGTH = 60


class ReportServer:
    def __init__(self, handle: Callable[..., bytes], on_error: Callable[[Exception], None]) -> None:
        """If `handle` raises, `on_error` must kill the processes, since their access gets no reply."""
        self._handle, self._on_error = handle, on_error
        parent = None if len(os.fsencode(tempfile.gettempdir())) < _MAX_DIRECTORY_LENGTH else "/tmp"
        self._temporary = tempfile.TemporaryDirectory(
            prefix="evalpipe-", dir=parent, ignore_cleanup_errors=True
        )
        self.directory = self._temporary.name
        self.address = os.path.join(self.directory, "reports")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(128)
        self._is_closed = False
        threading.Thread(target=self._accept_connections, name="evalpipe-reports", daemon=True).start()

    def _accept_connections(self) -> None:
        with self._listener:
            while not self._is_closed:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as stream, contextlib.suppress(ConnectionError):
            for line in stream:
                if self._is_closed or not line.endswith(b"\n"):
                    return
                try:
                    reply = self._handle(*json.loads(line))
                except Exception as error:
                    self._on_error(error)
                    return
                connection.sendall(reply)

    def close(self) -> None:
        self._is_closed = True
        # Closing a socket does not wake a thread that is accepting on it.
        with socket.socket(socket.AF_UNIX) as client, contextlib.suppress(OSError):
            client.connect(self.address)
        self._temporary.cleanup()
