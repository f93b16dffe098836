"""A run's progress bar: completed and failed cases, retries, rate and remaining time."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

from eval_pipeline.errors import StoreError
from eval_pipeline.launcher import GracefulInterrupt
from eval_pipeline.operations.workspace import Workspace
from eval_pipeline.store.runs import attempts
from eval_pipeline.store.runs.control import RunProgress
from eval_pipeline.store.runs.records import Run

_REFRESH_SECONDS = 0.25
# Without a TTY, a line is logged at this interval instead of a bar.
_LOG_INTERVAL_SECONDS = 10


def _format_progress(progress: RunProgress, elapsed_seconds: float) -> str:
    text = (
        f"{progress.done:,.0f} of {progress.total:,.0f} done, {progress.failed:,.0f} failed, "
        f"{progress.retries:,.0f} {'retry' if progress.retries == 1 else 'retries'}"
    )
    if not progress.done or elapsed_seconds <= 0:
        return text
    rate = progress.done / elapsed_seconds
    remaining_time = timedelta(seconds=round(max(progress.total - progress.done, 0) / rate))
    return f"{text}, {rate:,.{0 if rate >= 10 else 1}f}/s, {remaining_time} left"


@contextmanager
def show_progress(workspace: Workspace, run: Run) -> Iterator[None]:
    store, stop_event, bar = workspace.store, threading.Event(), None
    control = attempts.get_run_control(store, run)

    def poll_progress() -> None:
        started_at = logged_at = time.monotonic()
        is_queued, last_reason = True, ""
        while not stop_event.wait(_REFRESH_SECONDS):
            now, run_progress = time.monotonic(), control.read_progress()
            if is_queued:
                attempt = attempts.read_attempt(store, run)
                is_queued = attempt.status == "queued"
                started_at = now if is_queued else now - _REFRESH_SECONDS / 2
                if is_queued and attempt.reason not in ("", last_reason):
                    workspace.notify(last_reason := attempt.reason)
            if bar:
                bar.update(
                    task,
                    completed=run_progress.done,
                    total=run_progress.total or None,
                    description=("Queued" if last_reason else "Starting")
                    if is_queued
                    else _format_progress(run_progress, now - started_at),
                )
                bar.refresh()
            elif not is_queued and now - logged_at > _LOG_INTERVAL_SECONDS:
                logged_at = now
                workspace.notify(_format_progress(run_progress, now - started_at))

    def poll_ignoring_errors() -> None:
        with suppress(OSError, StoreError):  # The run hits the same error, and reports it.
            poll_progress()

    with ExitStack() as stack:
        if sys.stderr.isatty():
            from rich import console, progress

            columns = (progress.BarColumn(24), progress.TextColumn("{task.description}"))
            stderr_console = console.Console(stderr=True)
            # The terminal echoes ^C, which would wrap a full-width line and prevent erasing it.
            stderr_console.width -= 3
            bar = progress.Progress(*columns, console=stderr_console, auto_refresh=False, transient=True)
            stack.enter_context(bar)
            task = bar.add_task("Starting", total=None)
        thread = threading.Thread(target=poll_ignoring_errors, daemon=True)
        thread.start()
        try:
            yield
        except GracefulInterrupt:
            pass  # The command continues, and prints the partial results.
        finally:
            stop_event.set()
            thread.join()
    if (final_progress := control.read_progress()).total:
        workspace.notify(_format_progress(final_progress, 0) + ".")
