"""Serves calls from the parent process: one JSON value per line, on an inherited socket."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import json
import os
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any, BinaryIO

from . import hooks
from .loading import describe_error, load_function
from .roles import call_function, convert_result

_TICK_SECONDS = 0.02
# The event loop counts as blocked when it has run no callback for this long.
_BLOCKED_SECONDS = 0.08
_MAX_LINE_BYTES = 64_000_000


class _Call:
    def __init__(self, call_id: int, name: str, role: str, arguments: dict[str, Any], timeout: float) -> None:
        self.id, self.name, self.role, self.arguments, self.timeout = call_id, name, role, arguments, timeout
        self.started = 0.0
        self.is_on_loop = False


class _Server:
    def __init__(
        self, connection: socket.socket, loop: asyncio.AbstractEventLoop, functions: dict[str, Any]
    ) -> None:
        self._connection, self._loop, self._functions = connection, loop, functions
        self._async_names = {name for name, value in functions.items() if inspect.iscoroutinefunction(value)}
        self._write_lock = threading.Lock()
        self._running: dict[int, _Call] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._queue: SimpleQueue[_Call] = SimpleQueue()
        # One token per idle thread. Unlike the standard pool's, these threads cannot delay the exit.
        self._idle_threads: list[None] = []
        self._last_tick = time.perf_counter()
        self._has_warned = False
        self.is_closed = False

    def read_calls(self, stream: BinaryIO) -> None:
        with contextlib.suppress(OSError):
            for line in stream:
                call = _Call(*json.loads(line))
                if call.name in self._async_names:
                    self._loop.call_soon_threadsafe(self._start_task, call, None)
                    continue
                if self._idle_threads:
                    self._idle_threads.pop()
                else:
                    _start_thread(self._serve_queue)
                self._queue.put(call)
        self.is_closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _start_call(self, call: _Call) -> Any:
        call.started = time.perf_counter()
        self._running[call.id] = call
        return call_function(self._functions[call.name], call.role, call.arguments)

    def _serve_queue(self) -> None:
        while True:
            call, result, failure = self._queue.get(), None, None
            try:
                result = self._start_call(call)
            except BaseException as error:
                failure = error
            # Marked before the reply, so that sequential calls stay on one thread.
            self._idle_threads.append(None)
            if inspect.isawaitable(result):
                self._loop.call_soon_threadsafe(self._start_task, call, result)
            else:
                self._finish_call(call, result, failure)

    def _start_task(self, call: _Call, awaitable: Awaitable[Any] | None) -> None:
        task = self._loop.create_task(self._await_call(call, awaitable))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _await_call(self, call: _Call, awaitable: Awaitable[Any] | None) -> None:
        call.is_on_loop = True
        try:
            result = await (awaitable or self._start_call(call))
        except GeneratorExit:
            raise
        except BaseException as error:
            self._finish_call(call, None, error)
        else:
            self._finish_call(call, result, None)

    def _finish_call(self, call: _Call, result: Any, error: BaseException | None) -> None:
        seconds = time.perf_counter() - call.started
        if self._running.pop(call.id, None) is None:
            return  # It has timed out.
        try:
            status, payload = (
                ("raised", describe_error(error)) if error else ("ok", convert_result(call.role, result))
            )
        except BaseException as conversion_error:  # Converting runs the returned object's own methods.
            status, payload = "unconvertible", describe_error(conversion_error)
        self._send_reply(call, status, payload, seconds)

    def _send_reply(self, call: _Call, status: str, payload: Any = None, seconds: float = 0) -> None:
        line = json.dumps([call.id, status, payload, seconds]).encode()
        if len(line) > _MAX_LINE_BYTES:
            line = json.dumps([call.id, "too_large", None, seconds]).encode()
        with self._write_lock, contextlib.suppress(OSError):
            self._connection.sendall(line + b"\n")

    def record_tick(self) -> None:
        self._last_tick = time.perf_counter()
        self._loop.call_later(_TICK_SECONDS, self.record_tick)

    def enforce_timeouts(self) -> None:
        """Report calls that are overdue. The parent ends them by killing this process."""
        while True:
            before = time.perf_counter()
            time.sleep(_TICK_SECONDS)
            now = time.perf_counter()
            is_loop_blocked = before - self._last_tick > _BLOCKED_SECONDS
            for call in list(self._running.values()):
                is_blocked = is_loop_blocked and call.is_on_loop
                # If this thread was held up too, another call may have held the interpreter lock.
                is_ambiguous = is_blocked or now - before > call.timeout / 2
                if now - call.started > call.timeout and self._running.pop(call.id, None) is call:
                    self._send_reply(call, "blocked" if is_ambiguous else "timeout")
                elif is_blocked and len(self._tasks) > 1 and before - call.started > _BLOCKED_SECONDS:
                    self._warn_of_blocking(call)

    def _warn_of_blocking(self, call: _Call) -> None:
        if not self._has_warned:
            self._has_warned = True
            print(
                f"{call.name} is async but blocks the event loop, so calls wait for each other and their "
                "latency can include that wait. Await the blocking work, or make it a plain function.",
                file=sys.stderr,
            )


def _start_thread(target: Callable[..., None], *arguments: Any) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()


def _start_reaper(temporary_directories: list[str]) -> None:
    """Fork a process that kills this process group once the parent's end of standard input closes.

    A thread could not do so while a function holds the interpreter lock.
    """
    worker_pid = os.getpid()
    if child_pid := os.fork():
        os.waitpid(child_pid, 0)
        with open(os.devnull) as empty:
            os.dup2(empty.fileno(), 0)
        return
    try:
        # The second fork hides it from a function that waits for all of its children.
        if not os.fork():
            os.closerange(1, 1 << 16)
            os.read(0, 1)
            with contextlib.suppress(OSError):
                os.kill(worker_pid, signal.SIGKILL)
            for directory in temporary_directories:
                shutil.rmtree(directory, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)
    finally:
        os._exit(0)


def main() -> None:
    connection = socket.socket(fileno=int(sys.argv.pop()))
    connection.set_inheritable(False)
    stream = connection.makefile("rb")
    config = json.loads(stream.readline())
    _start_reaper(config["temporary_directories"])
    os.environ["PYTHONPATH"] = config["child_python_path"]
    sys.path[:] = config["sys_path"]
    hooks.resume_reporting()
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    functions, descriptions = {}, {}
    for name, (module_name, function_name) in config["functions"].items():
        functions[name], descriptions[name] = load_function(module_name, function_name)
        if functions[name] is None:
            break
    connection.sendall(json.dumps(descriptions).encode() + b"\n")
    server = _Server(connection, loop, functions)
    loop.call_soon(server.record_tick)
    _start_thread(server.read_calls, stream)
    _start_thread(server.enforce_timeouts)
    while not server.is_closed:
        # asyncio lets these out of a task that the application started.
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()
