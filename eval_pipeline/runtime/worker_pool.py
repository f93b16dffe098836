"""Calls a group's functions, replacing workers that crash or time out."""

import asyncio
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.plans.functions import build_missing_module_error
from eval_pipeline.plans.secrets import SecretRedactor
from eval_pipeline.runtime.file_recorder import RestartRequired
from eval_pipeline.runtime.worker_process import IMPORT_TIMEOUT_SECONDS, Outcome, WorkerConfig, WorkerProcess

# Each worker holds a copy of the application, so these bound its memory.
_MAX_ISOLATED_WORKERS = 2
_MAX_RETIRED_WORKERS = 2
_POLL_SECONDS = 0.02


class CallResult(NamedTuple):
    value: Any
    seconds: float


class FunctionError(Exception):
    """`summary` never quotes the case. `message` may, and holds no secret."""

    def __init__(
        self, status: str, summary: str, error_type: str = "", message: str = "", location: str = ""
    ) -> None:
        super().__init__(summary)
        self.status, self.summary, self.error_type = status, summary, error_type
        self.message, self.location = message, location


class WorkerPool:
    """Calls share one worker. After a failure of that process, its calls are repeated one to a process."""

    def __init__(self, build_config: Callable[[], WorkerConfig], secrets: SecretRedactor) -> None:
        self._build_config, self._secrets = build_config, secrets
        self._workers: list[WorkerProcess] = []
        self._workers_lock = threading.Lock()
        self._is_closed = False
        self._error: Exception | None = None
        self._start_lock = asyncio.Lock()
        self._isolation_slots = asyncio.Semaphore(_MAX_ISOLATED_WORKERS)
        self._idle_isolated: list[WorkerProcess] = []
        self._isolated_calls = 0
        self.descriptions: dict[str, Any] = {}
        self._shared: WorkerProcess | None = None

    def start(self) -> None:
        """Import the functions. Raises InputError if one cannot be imported."""
        self._shared = self._start_worker()

    def _start_worker(self) -> WorkerProcess:
        while True:
            config = self._build_config()
            with self._workers_lock:
                if self._is_closed:
                    raise asyncio.CancelledError
                exited = [worker for worker in self._workers if worker.has_exited]
                self._workers = [worker for worker in self._workers if worker not in exited]
                self._workers.append(worker := WorkerProcess(config))
            for other in exited:
                other.close()
            names = " and ".join(config.functions)
            try:
                descriptions = worker.load_functions()
            except TimeoutError:
                raise InputError(
                    f"Importing {names} took over {IMPORT_TIMEOUT_SECONDS} seconds. Fix the module."
                ) from None
            if isinstance(worker.refusal, RestartRequired):
                continue
            if worker.refusal:
                raise worker.refusal
            if descriptions is None:
                raise InputError(
                    f"Importing {names} ended the process with {worker.describe_exit()}. Fix the module."
                )
            for name, description in descriptions.items():
                if "problem" in description:
                    raise self._build_import_error(name, description, config)
            self.descriptions = descriptions
            return worker

    def _build_import_error(self, name: str, description: dict[str, Any], config: WorkerConfig) -> InputError:
        module_name, function_name = config.functions[name]
        match description["problem"]:
            case "no_module":
                return build_missing_module_error(name, Path(config.sys_path[0]))
            case "shadowed":
                return InputError(
                    f"{description['file']} has the name of a module that is already in use. Rename the file."
                )
            case "no_function":
                hint = format_suggestion(function_name, description["functions"], "functions")
                return InputError(f"{description['file']} has no function {function_name!r}. {hint}")
        error = description["error"]
        message = self._redact(error)[:2_000]
        location = f" at {error['location']}" if error["location"] else ""
        return InputError(
            f"Importing {module_name} raised {error['type']}: {message}{location}. Fix the module."
        )

    def _redact(self, error: dict[str, Any]) -> str:
        self._secrets.add_variables(error["environment"])
        return self.redact(error["message"])

    def redact(self, text: str) -> str:
        return self._secrets.redact_error(text)

    async def _start_connected_worker(self) -> WorkerProcess:
        try:
            worker = await asyncio.to_thread(self._start_worker)
        except Exception as error:
            self._error = error
            raise
        await worker.connect()
        return worker

    async def _get_shared_worker(self) -> WorkerProcess:
        async with self._start_lock:
            if self._error:
                raise self._error
            while not (self._shared and self._shared.is_available):
                if sum(w.is_retired and not w.has_exited for w in self._workers) < _MAX_RETIRED_WORKERS:
                    self._shared = await self._start_connected_worker()
                    break
                await asyncio.sleep(_POLL_SECONDS)
            await self._shared.connect()
            return self._shared

    async def _call_isolated(self, *call: Any) -> tuple[WorkerProcess, Outcome]:
        self._isolated_calls += 1
        try:
            async with self._isolation_slots:
                worker = self._idle_isolated.pop() if self._idle_isolated else None
                if worker is None or not worker.is_available:
                    worker = await self._start_connected_worker()
                outcome = await worker.send_call(*call)
                self._idle_isolated.append(worker)
                return worker, outcome
        finally:
            self._isolated_calls -= 1
            while self._idle_isolated and not self._isolated_calls:
                await asyncio.to_thread(self._idle_isolated.pop().close)

    async def call(self, name: str, role: str, arguments: str, timeout: float) -> CallResult:
        """Call the function `name` with `arguments`, a JSON object.

        Raises FunctionError or TimeoutError if this call fails, and EvalpipeError if no call can succeed.
        """
        is_isolated = False
        while True:
            if is_isolated:
                worker, outcome = await self._call_isolated(name, role, arguments, timeout)
            else:
                shared = self._shared
                is_ready = shared and shared.is_available and shared.is_connected
                worker = shared if shared and is_ready else await self._get_shared_worker()
                outcome = await worker.send_call(name, role, arguments, timeout)
            if outcome.status not in ("crashed", "blocked"):
                return self._read_outcome(name, outcome)
            if worker.refusal and not isinstance(worker.refusal, RestartRequired):
                self._error = worker.refusal
            if self._error:
                raise self._error
            if worker.refusal:
                continue
            if not is_isolated and worker.suspect_count != 1:
                is_isolated = True
            elif outcome.status == "blocked":
                raise TimeoutError
            else:
                raise FunctionError("crashed", f"{name} ended its process with {worker.describe_exit()}.")

    def _read_outcome(self, name: str, outcome: Outcome) -> CallResult:
        status, payload, seconds = outcome
        if status == "ok":
            return CallResult(payload, seconds)
        if status == "timeout":
            raise TimeoutError
        if status == "too_large":
            raise FunctionError(status, f"{name} returned over 64 MB.")
        summary = (
            f"{name} raised {payload['type']}."
            if status == "raised"
            else f"{name} returned something other than text or JSON data."
        )
        raise FunctionError(status, summary, payload["type"], self._redact(payload), payload["location"])

    def close(self) -> None:
        with self._workers_lock:
            self._is_closed = True
        for worker in self._workers:
            worker.close()
