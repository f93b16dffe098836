"""`worker`: a Celery worker that executes the batches of this store's runs."""

import contextlib
import gc
import os
import re
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import dagster as dg

from eval_pipeline.errors import EvalpipeError, InputError
from eval_pipeline.jobs.asset_jobs import run_job
from eval_pipeline.jobs.celery_dispatcher import describe_release
from eval_pipeline.jobs.instances import open_instance, require_postgres
from eval_pipeline.operations.runs.preflight import check_version
from eval_pipeline.operations.workspace import Workspace, open_workspace
from eval_pipeline.resources.celery_internals import StepExecutor, build_reconstructable_job
from eval_pipeline.runner.event_loop import run_in_thread
from eval_pipeline.runtime.sessions import keep_sessions
from eval_pipeline.store.runs.worker_tasks import TaskReply, TaskStore, WorkerTask

if TYPE_CHECKING:
    from eval_pipeline.resources.broker import CeleryBroker

# Names from the broker must not allow path traversal out of the store.
_FILE_NAME_PATTERN = re.compile(r"\w[\w.-]*")
_SHARED_PATH_HINT = "Mount the shared folder at the same path on every machine, and start the worker in it."


def run_worker(workspace: Workspace, processes: int) -> None:
    """Run a worker with `processes` processes until interrupted."""
    if workspace.settings.celery is None:
        raise InputError(
            f"{workspace.settings_file} has no 'celery' setting. Add it, or start the worker in the "
            "project's folder."
        )
    with open_instance(workspace) as instance:
        require_postgres(instance)
    from eval_pipeline.resources.broker import CeleryBroker

    broker, name = CeleryBroker(workspace.settings.celery), f"{os.getpid()}@{socket.gethostname()}"
    broker.get_queue_length()
    worker = _CeleryWorker(name, workspace, broker, StepExecutor(broker.app, name))
    # Loaded once, since each batch's process is a fork of this one. Dagster warns about its own calls.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        build_reconstructable_job(run_job.name).get_definition()
    gc.freeze()
    ready_message = (
        f"The worker {name} is ready to do batches for {workspace.store.home}, {processes} at a time."
    )
    broker.run_worker(name, processes, worker.handle_task, lambda: workspace.notify(ready_message))


@dataclass
class _CeleryWorker:
    name: str
    workspace: Workspace
    broker: CeleryBroker
    step_executor: StepExecutor

    def handle_task(self, run_id: str, dagster_run: str, name: str) -> None:
        if not all(map(_FILE_NAME_PATTERN.fullmatch, (run_id, dagster_run, name))):
            return
        tasks = TaskStore(self.workspace.store, run_id, dagster_run)
        if (task := tasks.find_task(name)) is None:
            # This error is never read if the task was deleted because its run ended.
            error_message = f"The worker {self.name} cannot see it in {self.workspace.store.home}."
            self.broker.report_worker_error(dagster_run, f"{error_message} {_SHARED_PATH_HINT}")
            return

        def claim_and_execute() -> None:
            with tasks.claim_task(name, self.name) as is_claimed:
                if is_claimed:
                    tasks.write_reply(name, self._execute_task(run_id, dagster_run, task))

        if tasks.has_sender() and (exit_code := _run_in_fork(claim_and_execute)):
            exit_description = (
                f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with code {exit_code}"
            )
            self.workspace.notify(f"The process for a batch of {run_id} {exit_description}.")

    def _execute_task(self, run_id: str, dagster_run: str, task: WorkerTask) -> TaskReply:
        try:
            self._apply_sender_settings(task)
            with open_workspace(self.workspace.notify) as workspace, open_instance(workspace) as instance:
                storage_directory = Path(instance.storage_directory(), dagster_run)
                if not (instance.has_run(dagster_run) and storage_directory.is_dir()):
                    raise InputError(
                        f"Its Dagster instance, in {instance.root_directory}, lacks the run. Give every "
                        "machine the same Postgres database, and keep DAGSTER_HOME on the shared file system."
                    )
                with keep_sessions():
                    check_version(workspace, workspace.get_run_context(workspace.get_run(run_id)).version)
                    return TaskReply(events=self.step_executor.execute_step(instance, dagster_run, task.step))
        except EvalpipeError as error:
            return TaskReply(refusal=str(error))

    def _apply_sender_settings(self, task: WorkerTask) -> None:
        """Apply the sender's settings and working directory. Other environment variables are unchanged."""
        if task.release != describe_release():
            raise InputError(
                f"It has {describe_release()}, and the run has {task.release}. Install the same on both."
            )
        # Without the settings, a batch would ignore the endpoint's limits.
        for path in (task.home, task.settings_file):
            if not Path(path).exists():
                raise InputError(f"It cannot see {path}. {_SHARED_PATH_HINT}")
        if not self.workspace.store.home.samefile(task.home):
            raise InputError(f"Its {task.home} is not the run's store. {_SHARED_PATH_HINT}")
        os.environ.update(EVALPIPE_HOME=task.home, EVALPIPE_SETTINGS=task.settings_file)
        with contextlib.suppress(OSError):
            os.chdir(task.directory)


def _run_in_fork(function: Callable[[], None]) -> int:
    """Call `function` in a fork, which isolates the environment and working directory; return its exit code.

    Celery could replace its process after each task, but that takes up to five seconds.
    """
    if child_pid := os.fork():
        try:
            return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
        except BaseException:
            os.kill(child_pid, signal.SIGKILL)
            raise
    exit_code = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        # On the main thread, Dagster would take Ctrl-C at the worker as the end of the run.
        run_in_thread(function, "evalpipe-step").result()
        exit_code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(exit_code)
