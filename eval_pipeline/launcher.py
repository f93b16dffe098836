"""Starts Dagster's jobs for a command or the Python API. Dagster is imported only when a job starts."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from eval_pipeline.errors import EvalpipeError
from eval_pipeline.operations.runs import run_state
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store.dagster_home import has_instance
from eval_pipeline.store.runs import attempts
from eval_pipeline.store.runs.records import Run

_SIGNAL_POLL_SECONDS = 0.2


class GracefulInterrupt(KeyboardInterrupt):
    """Ctrl-C, re-raised after in-flight calls are stored, so that a calling script's loop ends too."""


@dataclass
class LocalLauncher:
    workspace: Workspace
    uses_daemon: bool = False
    # Whether to wait for a run that is left to the daemon.
    waits_for_run: bool = False
    # Context manager that displays a run's progress.
    progress: Callable[[Run], AbstractContextManager[object]] = nullcontext
    interrupted: bool = False

    def execute_run(self, run: Run) -> None:
        from eval_pipeline.runner.batch import GRACE_SECONDS
        from eval_pipeline.runner.event_loop import run_in_thread

        if self.interrupted:
            raise KeyboardInterrupt  # A command that makes several runs must not go on to the next.
        if self.uses_daemon:
            self.workspace.notify("It is queued for the daemon, which `evalpipe serve` starts.")
            if self.waits_for_run:
                from eval_pipeline.operations.runs.lifecycle import wait_for_run

                with self.progress(run):
                    wait_for_run(self.workspace, run)
            return
        with self.progress(run):
            # Dagster installs its SIGINT handler on the main thread, so the job runs on another.
            job = run_in_thread(lambda: self._execute_or_fail_run(run), "evalpipe-job")
            try:
                # A signal that lands on another thread would not end a wait without a timeout.
                while not wait([job], _SIGNAL_POLL_SECONDS).done:
                    pass
            except KeyboardInterrupt:
                self.interrupted = True
                run_state.interrupt_attempt(self.workspace.store, run)
                self.workspace.notify(
                    f"Stopping. Calls in flight get {GRACE_SECONDS} seconds; press Ctrl-C again to drop them."
                )
                job.result()
                raise GracefulInterrupt from None
            job.result()

    def _execute_or_fail_run(self, run: Run) -> None:
        try:
            self._execute_run_job(run)
        except EvalpipeError as error:
            if self.workspace.settings.celery is None:
                raise
            if attempts.read_attempt(self.workspace.store, run).status == "completed":
                self.workspace.notify(str(error))
            # The run is already stored, so `resume` can continue it once the services are fixed.
            run_state.fail_attempt(self.workspace.store, run, str(error))

    def _execute_run_job(self, run: Run) -> None:
        from eval_pipeline.assets.answers import LAUNCH_TAG
        from eval_pipeline.jobs import asset_jobs, in_process, instances, partition_sync

        workspace = self.workspace
        with instances.open_instance(workspace) as instance:
            partition_sync.sync_partitions(instance, workspace)
            partition = partition_sync.register_run(instance, workspace, run)
            tags = {LAUNCH_TAG: attempts.read_attempt(workspace.store, run).token}
            error_message = in_process.execute_job(
                instance, workspace, asset_jobs.run_job.name, partition, tags
            )
        # A stopped run reports its own stop reason.
        if error_message and attempts.get_run_control(workspace.store, run).read_stop() is None:
            workspace.notify(error_message)

    def execute_comparison(self, a: Run, b: Run) -> None:
        from eval_pipeline.jobs import asset_jobs, in_process, instances, partition_sync

        with instances.open_instance(self.workspace) as instance:
            partition = partition_sync.register_comparison(instance, self.workspace, a, b)
            if error_message := in_process.execute_job(
                instance, self.workspace, asset_jobs.compare_job.name, partition, {}
            ):
                self.workspace.notify(error_message)

    def delete_partitions(self, revision_names: Sequence[str], gone: Sequence[Run]) -> None:
        if has_instance(self.workspace.store):
            from eval_pipeline.jobs import instances, partition_sync

            with instances.open_all_instances(self.workspace) as open_instances:
                for instance in open_instances:
                    partition_sync.delete_partitions(instance, revision_names, gone)
