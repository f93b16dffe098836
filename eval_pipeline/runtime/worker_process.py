"""One function worker, as its parent sees it."""

import asyncio
import codecs
import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from eval_pipeline.function_worker.hooks import PAUSE_VARIABLE, STARTUP_DIRECTORY
from eval_pipeline.function_worker.reporter import CONFIG_VARIABLE
from eval_pipeline.runtime.report_server import ReportServer

IMPORT_TIMEOUT_SECONDS = 600
# How long the application's exit handlers may take.
_EXIT_TIMEOUT_SECONDS = 3
# A worker reports its own timeouts. One that is this late with that is unresponsive.
_UNRESPONSIVE_SECONDS = 1
_CHECK_INTERVAL_SECONDS = 0.1
_COMMAND = "import sys; del sys.path[0]; from _evalpipe_worker.server import main; main()"

# `crashed` and `blocked` concern the whole process, so any call in flight may be the cause.
type Status = Literal["ok", "raised", "unconvertible", "too_large", "timeout", "crashed", "blocked"]


class Outcome(NamedTuple):
    status: Status
    payload: Any = None
    seconds: float = 0


@dataclass(frozen=True)
class WorkerConfig:
    executable: str
    working_directory: Path
    sys_path: list[str]
    # What the worker's own Python children get as PYTHONPATH.
    source_path: list[str]
    # Each function's name in the plan, to its module and attribute.
    functions: dict[str, tuple[str, str]]
    roots: list[Path]
    temporary_directories: list[Path]
    handle_report: Callable[..., bytes]


class WorkerProcess(asyncio.Protocol):
    """`load_functions` blocks. The methods for calls run on the event loop. `close` may run on any thread."""

    def __init__(self, config: WorkerConfig) -> None:
        self.config = config
        # Why an access was refused, if that ended the process.
        self.refusal: Exception | None = None
        self.is_retired = False
        # How many calls were in flight when the process failed.
        self.suspect_count = 0
        self._pending: dict[int, tuple[asyncio.Future[Outcome], float]] = {}
        self._timed_out: list[asyncio.Future[Outcome]] = []
        self._call_ids = itertools.count()
        self._received, self._outgoing = bytearray(), bytearray()
        self._transport: asyncio.Transport | None = None
        self._failure: Status = "crashed"
        self._exited, self._kill_lock = threading.Event(), threading.Lock()
        self._reports = ReportServer(config.handle_report, self._refuse)
        self._socket, child_socket = socket.socketpair()
        observer = {"address": self._reports.address, "roots": list(map(str, config.roots))}
        with child_socket:
            self._process = subprocess.Popen(
                [config.executable, "-u", "-c", _COMMAND, str(child_socket.fileno())],
                cwd=config.working_directory,
                env={name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
                | {"PYTHONPATH": STARTUP_DIRECTORY, "PWD": str(config.working_directory)}
                | {CONFIG_VARIABLE: json.dumps(observer), PAUSE_VARIABLE: "1"},
                # The worker ends when this pipe closes, which the system does if this process is killed.
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[child_socket.fileno()],
                start_new_session=True,
            )
        self._output_thread = threading.Thread(target=self._forward_output, daemon=True)
        self._output_thread.start()
        threading.Thread(target=self._wait_for_exit, daemon=True).start()

    @property
    def is_available(self) -> bool:
        return not (self.is_retired or self._exited.is_set())

    @property
    def has_exited(self) -> bool:
        return self._exited.is_set()

    def describe_exit(self) -> str:
        code = self._process.returncode or 0
        return f"signal {signal.Signals(-code).name}" if -code in signal.Signals else f"exit code {code}"

    def _forward_output(self) -> None:
        """Standard output is for results, so what a function prints goes to standard error."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        assert self._process.stdout
        with self._process.stdout as stream:
            while chunk := os.read(stream.fileno(), 65_536):
                with contextlib.suppress(OSError, ValueError):
                    sys.stderr.write(decoder.decode(chunk))
                    sys.stderr.flush()

    def _wait_for_exit(self) -> None:
        self._process.wait()
        # The worker's reaper keeps the process group, and so its id, alive until now.
        self.kill()
        with self._kill_lock:
            assert self._process.stdin
            self._process.stdin.close()
            self._reports.close()
            self._exited.set()
            # A detached child may still hold the other end.
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def _refuse(self, error: Exception) -> None:
        self.refusal = self.refusal or error
        self.kill()

    def kill(self) -> None:
        with self._kill_lock, contextlib.suppress(ProcessLookupError, PermissionError):
            if not self._exited.is_set():
                os.killpg(self._process.pid, signal.SIGKILL)

    def load_functions(self) -> dict[str, Any] | None:
        """Return each function's description, or None if the process ended. Raises TimeoutError."""
        config = self.config
        message = {
            "sys_path": config.sys_path,
            "child_python_path": os.pathsep.join([STARTUP_DIRECTORY, *config.source_path]),
            "functions": config.functions,
            "temporary_directories": [self._reports.directory, *map(str, config.temporary_directories)],
        }
        line = b""
        self._socket.settimeout(IMPORT_TIMEOUT_SECONDS)
        with contextlib.suppress(ConnectionError), self._socket.makefile("rb") as stream:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
            line = stream.readline()
        if not line.endswith(b"\n"):
            self.kill()
            self._exited.wait()
            return None
        descriptions: dict[str, Any] = json.loads(line)
        return descriptions

    async def connect(self) -> None:
        if self._transport is None:
            loop = asyncio.get_running_loop()
            self._transport, _ = await loop.create_unix_connection(lambda: self, sock=self._socket.dup())
            loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_deadlines)

    @property
    def is_connected(self) -> bool:
        return self._transport is not None

    def send_call(self, name: str, role: str, arguments: str, timeout: float) -> asyncio.Future[Outcome]:
        loop, call_id = asyncio.get_running_loop(), next(self._call_ids)
        future: asyncio.Future[Outcome] = loop.create_future()
        assert self._transport
        if self._transport.is_closing():
            future.set_result(Outcome("crashed"))
            return future
        line = msgspec.json.encode((call_id, name, role, msgspec.Raw(arguments), timeout))
        self._pending[call_id] = future, loop.time() + timeout + _UNRESPONSIVE_SECONDS
        # The calls of one loop iteration share a write.
        if not self._outgoing:
            loop.call_soon(self._write_calls)
        self._outgoing += line + b"\n"
        return future

    def _write_calls(self) -> None:
        data, self._outgoing = self._outgoing, bytearray()
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if b"\n" not in data or self.refusal:
            return
        *lines, self._received = self._received.split(b"\n")
        for line in lines:
            call_id, status, payload, seconds = msgspec.json.decode(line)
            if status == "blocked":
                self._kill_unresponsive()
            elif call_id in self._pending and self._failure != "blocked":
                future, _ = self._pending.pop(call_id)
                if status == "timeout":
                    # A thread cannot be stopped. The call keeps its concurrency slot until the process ends.
                    self.is_retired = True
                    self._timed_out.append(future)
                elif not future.done():
                    future.set_result(Outcome(status, payload, seconds))
        if self.is_retired and not self._pending:
            self.kill()

    def _kill_unresponsive(self) -> None:
        self._failure, self.is_retired = "blocked", True
        self.kill()

    def _check_deadlines(self) -> None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        if any(deadline < now for _, deadline in self._pending.values()):
            self._kill_unresponsive()
        elif not self.has_exited:
            loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_deadlines)

    def connection_lost(self, error: Exception | None) -> None:
        self.is_retired = True
        # The exit status follows at once, unless the function only closed the socket.
        if (self._pending or self._timed_out) and not self._exited.wait(_CHECK_INTERVAL_SECONDS):
            self.kill()
            self._exited.wait()
        self.suspect_count = len(self._pending) + len(self._timed_out)
        outcomes = [(future, Outcome(self._failure)) for future, _ in self._pending.values()]
        for future, outcome in outcomes + [(future, Outcome("timeout")) for future in self._timed_out]:
            if not future.done():
                future.set_result(outcome)
        self._pending.clear()

    def close(self) -> None:
        """Let an idle worker exit normally, so that the application flushes its files."""
        self.is_retired = True
        if not self._pending:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
            self._exited.wait(_EXIT_TIMEOUT_SECONDS)
        self.kill()
        self._exited.wait()
        self._output_thread.join(_CHECK_INTERVAL_SECONDS)
        self._socket.close()
