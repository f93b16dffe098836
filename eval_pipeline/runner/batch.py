"""Executes one batch of a run, storing each answer and score as it arrives."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from eval_pipeline.errors import EvalpipeError
from eval_pipeline.plans.secrets import SecretRedactor
from eval_pipeline.runner.case_runner import CaseRunner
from eval_pipeline.runner.checkpoints import SavedCheckpoints
from eval_pipeline.runner.clients.client_pool import ClientPool
from eval_pipeline.runner.event_loop import run_coroutine
from eval_pipeline.runner.metric_runner import MetricRunner
from eval_pipeline.runner.monitor import RunMonitor, StopRequested
from eval_pipeline.runner.pending_work import PendingWork, WorkItem
from eval_pipeline.runner.requests import RequestBuilder
from eval_pipeline.runner.reuse import load_earlier_scores
from eval_pipeline.runner.task_pool import BatchWorkerGroup
from eval_pipeline.runtime.sessions import open_session, record_dependencies
from eval_pipeline.settings import Settings
from eval_pipeline.store.database import DatabaseSession
from eval_pipeline.store.runs import logs
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.store.runs.control import INTERRUPT_STOP, RunControl, StopRequest
from eval_pipeline.store.runs.dependencies import open_dependency_log
from eval_pipeline.store.runs.logs import JournalWriter
from eval_pipeline.store.runs.rows import AnswerRow, OutcomeRow, ScoreRow
from eval_pipeline.targets.values import MAX_DETAIL_LENGTH

_TICK_SECONDS = 0.1
_SYNC_SECONDS = 1
# Calls in flight are paid for, so a stopping run waits this long for them.
GRACE_SECONDS = 10


@dataclass
class BatchResult:
    done: int = 0
    failed: int = 0
    # Whether cases are left, and if the run is stopping, why.
    unfinished: bool = False
    stop: StopRequest | None = None


def run_batch(
    work: PendingWork,
    batch: int,
    settings: Settings,
    options: CallOptions,
    control: RunControl,
    on_last_calls: Callable[[], None] = lambda: None,
) -> BatchResult:
    store, run = work.store, work.run_context.run
    # Lock before reading the stored answers, or two attempts would both pay for the pending cases.
    with logs.lock_batch(store, run, batch), store.open_database() as db:
        try:
            with ExitStack() as resources:
                runner = _BatchRunner(work, batch, db, resources, on_last_calls)
                return run_coroutine(
                    runner.run(settings, options, control), lambda: control.write_stop(INTERRUPT_STOP)
                )
        finally:
            for log in logs.list_logs(store, run):
                log.seal_batch(db, batch)


class _BatchRunner:
    def __init__(
        self,
        work: PendingWork,
        batch: int,
        db: DatabaseSession,
        resources: ExitStack,
        on_last_calls: Callable[[], None],
    ) -> None:
        store, run = work.store, work.run_context.run
        self.work, self.result = work, BatchResult()
        self.answers = JournalWriter(logs.get_answer_log(store, run), batch)
        self.checkpoints = JournalWriter(logs.get_checkpoint_log(store, run), batch)
        self.scores = {
            metric.key: JournalWriter(logs.get_score_log(store, run, metric.key), batch)
            for metric in work.metrics
        }
        self.journals = [self.answers, self.checkpoints, *self.scores.values()]
        for journal in self.journals:
            resources.callback(journal.close)
        # Borrowed metrics are another version's, and a batch that borrows never calls the target.
        version = work.metrics[0].version if work.metrics else work.run_context.version
        self.session = resources.enter_context(open_session(store, version))
        self.dependencies = open_dependency_log(store, run)
        resources.callback(self._sync_dependencies)
        if work.calls_target:
            resources.enter_context(record_dependencies(self.dependencies, version, self.session))
        elif any(metric.functions for metric in work.metrics):
            self.session.get_pool("scoring")  # Importing on the event loop would hold up other batches.
        self.items, self.all_started, self.on_last_calls = work.iter_items(db, batch), False, on_last_calls
        self.earlier_scores = (
            load_earlier_scores(work, db, batch) if run.reuse and work.calls_target else None
        )
        self.saved_checkpoints: SavedCheckpoints = {}
        if self.checkpoints.log.list_parts(batch):
            checkpoints, answers = (
                self.checkpoints.log.build_sql(db, batch),
                self.answers.log.build_sql(db, batch),
            )
            saved = f"SELECT id, repeat, coalesce(part, '') AS part, step, state FROM {checkpoints}"
            answered = f"SELECT id, repeat, '' AS part FROM {answers} WHERE error IS NULL"
            rows = db.stream_rows(f"FROM ({saved}) ANTI JOIN ({answered}) USING (id, repeat, part)")
            self.saved_checkpoints = {
                (case_id, repeat, part): (step, state) for case_id, repeat, part, step, state in rows
            }

    async def run(self, settings: Settings, options: CallOptions, control: RunControl) -> BatchResult:
        work, version = self.work, self.work.run_context.version
        fields = work.run_context.revision.layout.fields
        monitor = RunMonitor(control, options.max_cost)
        clients = ClientPool(work.store, settings, options, monitor, control.directory / "locks")
        try:
            case_runner = None
            if work.calls_target:
                case_runner = CaseRunner.open(
                    RequestBuilder(version, fields, self.session),
                    clients,
                    launch=work.launch,
                    checkpoints=self.saved_checkpoints,
                    save=self.checkpoints.append,
                )
            metric_runner = MetricRunner(
                version,
                fields,
                work.metrics,
                self.session,
                launch=work.launch,
                judges={
                    metric.key: clients.open_client("judge", metric.judge, self.session, {})
                    for metric in work.metrics
                    if metric.judge
                },
                checkpoints=self.saved_checkpoints,
                save=self.checkpoints.append,
                earlier=self.earlier_scores,
            )
            worker = partial(self._run_worker, self._iter_items(clients), monitor, case_runner, metric_runner)
            await self._supervise_workers(monitor, BatchWorkerGroup(clients, worker))
        finally:
            await clients.aclose()
            monitor.finish_batch()
        self.result.stop = control.read_stop()
        return self.result

    async def _supervise_workers(self, monitor: RunMonitor, workers: BatchWorkerGroup) -> None:
        last_sync, deadline = time.monotonic(), None
        try:
            while workers.active_tasks:
                if not (self.all_started or monitor.stop):
                    workers.add_extra_workers()
                await workers.wait(_TICK_SECONDS)
                monitor.flush_progress()
                now = time.monotonic()
                if now - last_sync > _SYNC_SECONDS:
                    last_sync = now
                    await asyncio.to_thread(self._sync_logs)
                if monitor.stop and not monitor.stop.patient:
                    deadline = deadline or now + GRACE_SECONDS
                    if now > deadline:
                        break
        finally:
            self.result.unfinished |= bool(workers.active_tasks)
            await workers.cancel()

    def _sync_dependencies(self) -> None:
        self.session.sync()
        self.dependencies.sync()

    def _sync_logs(self) -> None:
        self._sync_dependencies()
        for journal in self.journals:
            journal.sync()

    def _iter_items(self, clients: ClientPool) -> Iterator[WorkItem]:
        yield from self.items
        self.all_started = True
        if not clients.is_serial:
            self.on_last_calls()

    async def _run_worker(
        self,
        items: Iterator[WorkItem],
        monitor: RunMonitor,
        case_runner: CaseRunner | None,
        metric_runner: MetricRunner,
        is_needed: Callable[[], bool],
    ) -> None:
        while is_needed() and (item := next(items, None)):
            try:
                if monitor.stop:
                    raise StopRequested
                failed = await self._process_item(item, monitor, case_runner, metric_runner)
            except StopRequested:
                self.result.unfinished = True
                return
            self.result.done += 1
            self.result.failed += failed
            monitor.unflushed_progress.done += 1
            monitor.unflushed_progress.failed += failed
            if not self.result.done % 64:
                await asyncio.sleep(0)  # A target that never awaits would starve the supervisor.

    async def _process_item(
        self, item: WorkItem, monitor: RunMonitor, case_runner: CaseRunner | None, metric_runner: MetricRunner
    ) -> bool:
        answer, launch = item.answer, self.work.launch
        if answer is None:
            assert case_runner is not None
            try:
                answer = await case_runner.run_case(item)
                self.answers.append(answer)
            except BaseException as error:
                answer = AnswerRow(id=item.id, repeat=item.repeat, launch=launch)
                _record_case_error(self.answers, answer, error)
            if answer.error:
                return True
            monitor.unflushed_progress.answered += 1
        failed, sample = False, None
        for metric, label in item.pending_metrics:
            try:
                sample = sample or metric_runner.build_sample(item, answer)
                row, is_transient = await metric_runner.evaluate_metric(item, sample, metric, label)
                # A re-score leaves a score with a transient error as not run.
                if is_transient and not self.work.calls_target:
                    self.result.unfinished = True
                else:
                    self.scores[metric.key].append(row)
            except BaseException as error:
                row = ScoreRow(id=item.id, repeat=item.repeat, launch=launch, label=label)
                _record_case_error(self.scores[metric.key], row, error)
            failed |= row.error is not None
        return failed


def _record_case_error(journal: JournalWriter, row: OutcomeRow, error: BaseException) -> None:
    """Store an unexpected `error` as the case's failure. As a crash, it would block every resume."""
    if isinstance(error, OSError | EvalpipeError | StopRequested | asyncio.CancelledError | GeneratorExit):
        raise error
    row.error_summary = f"The case could not be processed ({type(error).__name__})."
    row.error = (
        f"{row.error_summary} "
        f"{SecretRedactor.from_environment().redact_error(ascii(str(error)))[:MAX_DETAIL_LENGTH]}"
    )
    journal.append(row)
