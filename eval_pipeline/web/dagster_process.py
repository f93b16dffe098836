"""The Dagster UI and daemon, as a group of child processes on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx

from eval_pipeline.errors import DagsterProcessError, InputError
from eval_pipeline.operations.monitoring.status import list_open_runs
from eval_pipeline.operations.runs import run_state
from eval_pipeline.operations.runs.lifecycle import wait_for_run
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store import files
from eval_pipeline.store.locks import is_locked, lock_file
from eval_pipeline.store.runs import attempts

LOOPBACK_HOST = "127.0.0.1"
_START_TIMEOUT_SECONDS = 300
_STOP_TIMEOUT_SECONDS = 30


@dataclass
class DagsterProcess:
    process: subprocess.Popen[bytes]
    url: str
    log_path: Path

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            raise DagsterProcessError(f"Dagster stopped. {self.log_path} says why.")

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        with httpx.Client(trust_env=False) as client:
            while time.monotonic() < deadline:
                self.require_alive()
                with contextlib.suppress(httpx.HTTPError):
                    if client.get(f"{self.url}/server_info").is_success:
                        return
                time.sleep(0.2)
        raise DagsterProcessError(
            f"Dagster did not start within {_START_TIMEOUT_SECONDS} s. {self.log_path} says why."
        )


@contextlib.contextmanager
def run_dagster_process(workspace: Workspace, port: int) -> Iterator[DagsterProcess]:
    from eval_pipeline.definitions import build_definitions
    from eval_pipeline.jobs.instances import get_instance_home, open_instance
    from eval_pipeline.resources.dagster_internals import CODE_LOCATION, DEFINITIONS_MODULE

    store, lock_path = workspace.store, workspace.store.prepare_lock_path("serve")
    if is_locked(lock_path):
        raise InputError(
            f"{store.home} has a daemon already. Stop that `evalpipe serve` first, or add --no-dagster."
        )
    # Report invalid settings here, not in Dagster's log.
    build_definitions(workspace.settings)
    # Create the instance's tables once, before three processes race to create them.
    with open_instance(workspace):
        instance_home = get_instance_home(workspace)
    workspace_path, log_path = (store.home / "serve" / name for name in ("workspace.yaml", "dagster.log"))
    location = {"python_module": {"module_name": DEFINITIONS_MODULE, "location_name": CODE_LOCATION}}
    files.write_record(workspace_path, {"load_from": [location]})
    environment_paths = {
        "DAGSTER_HOME": instance_home,
        "EVALPIPE_HOME": store.home,
        "EVALPIPE_SETTINGS": workspace.settings_file,
    }
    with lock_file(lock_path), log_path.open("wb") as log_file:
        # A separate process group receives Ctrl-C only once, from this process, and is killed as a unit.
        process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "dagster",
                "dev",
                "-w",
                str(workspace_path),
                "-h",
                LOOPBACK_HOST,
                "-p",
                str(port),
            ],
            env=os.environ | {name: str(path) for name, path in environment_paths.items()},
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            yield DagsterProcess(process, f"http://{LOOPBACK_HOST}:{port}", log_path)
        finally:
            _stop_process(workspace, process)


def _stop_process(workspace: Workspace, process: subprocess.Popen[bytes]) -> None:
    try:
        # A second Ctrl-C skips the wait.
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            _stop_runs(workspace)
            process.send_signal(signal.SIGINT)
            process.wait(_STOP_TIMEOUT_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _stop_runs(workspace: Workspace) -> None:
    """Stop the daemon's runs and wait for calls in flight to be stored. Unstarted runs stay queued."""
    started_runs = [
        run
        for run in list_open_runs(workspace)
        if (attempt := attempts.read_attempt(workspace.store, run)).for_daemon
        and attempt.status in attempts.ACTIVE_STATUSES
        and not attempt.awaits_daemon
    ]
    for run in started_runs:
        run_state.cancel_attempt(workspace.store, run, "`evalpipe serve` was stopped.")
    for run in started_runs:
        wait_for_run(workspace, run, _STOP_TIMEOUT_SECONDS)
        workspace.notify(f"Stopped {run.id}. `evalpipe resume {run.id}` asks what is left.")
