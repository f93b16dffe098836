"""A session: the workers of one version. The parts of a command share it, so modules are imported once."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from eval_pipeline.plans.functions import list_functions, split_function_name
from eval_pipeline.plans.snapshot import Group
from eval_pipeline.plans.versions import Version
from eval_pipeline.snapshots.dependencies import find_version_interpreter, list_plan_variables
from eval_pipeline.snapshots.interpreters import Interpreter, find_interpreter
from eval_pipeline.store.append_logs import AppendLog
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.dependencies import RunDependency

if TYPE_CHECKING:
    from eval_pipeline.runtime.access_recorder import AccessRecorder
    from eval_pipeline.runtime.checkout import Checkout
    from eval_pipeline.runtime.worker_pool import WorkerPool
    from eval_pipeline.runtime.worker_process import WorkerConfig


class Session:
    """Workers start on first use. `directory` holds the plan and the data files that it names."""

    def __init__(
        self,
        directory: Path,
        functions: dict[Group, list[str]],
        store: Store | None = None,
        version: Version | None = None,
    ) -> None:
        self.directory, self._functions, self._store, self._version = directory, functions, store, version
        self._pools: dict[Group, WorkerPool] = {}
        self._recorders: dict[Group, AccessRecorder] = {}
        self._checkout: Checkout | None = None
        self._cleanup, self._lock = ExitStack(), threading.RLock()

    @cached_property
    def _interpreter(self) -> Interpreter:
        return find_version_interpreter(self._version) if self._version else find_interpreter(None, ())

    def get_pool(self, group: Group) -> WorkerPool:
        """Raises InputError if a function of `group` cannot be imported."""
        # Commands that only read never get here, and skip the import of asyncio.
        from eval_pipeline.runtime.access_recorder import AccessRecorder
        from eval_pipeline.runtime.checkout import Checkout
        from eval_pipeline.runtime.worker_pool import WorkerPool

        with self._lock:
            if group not in self._pools:
                store, version = self._store, self._version
                if self._checkout is None and store and version and version.snapshot and version.root:
                    self._checkout = Checkout(
                        store, version.snapshot, version.root, is_isolated=version.is_isolated
                    )
                    self._cleanup.callback(self._checkout.close)
                name = version.plan.name if version else ""
                recorder = self._recorders[group] = AccessRecorder(
                    self._checkout, group, name, self._interpreter
                )
                pool = WorkerPool(partial(self._build_config, group, recorder), recorder.secrets)
                self._cleanup.callback(recorder.record_database_writes)
                self._cleanup.callback(pool.close)
                pool.start()
                recorder.record_database_writes()
                self._pools[group] = pool
            return self._pools[group]

    def _build_config(self, group: Group, recorder: AccessRecorder) -> WorkerConfig:
        from eval_pipeline.runtime.worker_process import WorkerConfig

        checkout, interpreter = self._checkout, self._interpreter
        directory, import_roots = None, []
        plan_directory = working_directory = self.directory.absolute()
        if checkout:
            directory, record = checkout.directory, checkout.snapshot.record
            plan_directory, working_directory = (
                directory / record.plan_directory,
                directory / record.working_directory,
            )
            import_roots = [str(directory / path) for path in record.import_roots]
        roots = recorder.refresh_roots()

        def is_shared(entry: str) -> bool:
            """The snapshot's import roots replace every entry that leads into a copy of the project."""
            is_project_path = any(Path(entry).resolve().is_relative_to(root) for root in roots)
            return interpreter.is_library_path(entry) or not is_project_path

        python_path = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
        return WorkerConfig(
            executable=interpreter.executable,
            working_directory=working_directory,
            sys_path=[str(plan_directory), *import_roots, *filter(is_shared, interpreter.sys_path)],
            source_path=[*import_roots, *filter(is_shared, python_path)],
            functions={name: split_function_name(name) for name in self._functions[group]},
            roots=roots,
            temporary_directories=[checkout.directory.parent] if checkout and checkout.is_copy else [],
            handle_report=partial(recorder.handle_report, directory),
        )

    @contextmanager
    def report_dependencies(self, listener: Callable[[RunDependency], None]) -> Iterator[None]:
        """Start every group's workers, and pass what they depend on to `listener`."""
        with ExitStack() as stack:
            for group in self._functions:
                self.get_pool(group)
                self._recorders[group].add_listener(listener)
                stack.callback(self._recorders[group].remove_listener, listener)
            yield

    def sync(self) -> None:
        """Make the observations durable. This precedes syncing the answers that depend on them."""
        if self._checkout:
            self._checkout.snapshot.storage.sync()

    def close(self) -> None:
        self._cleanup.close()


@contextmanager
def record_dependencies(log: AppendLog[RunDependency], version: Version, session: Session) -> Iterator[None]:
    """Append to a run's `log` what the plan and its workers depend on, before any answer that rests on it."""
    recorded = set(log.read_new_records())

    def record(dependency: RunDependency) -> None:
        if dependency not in recorded:
            recorded.add(dependency)
            log.append(dependency)

    for dependency in list_plan_variables(version):
        record(dependency)
    with session.report_dependencies(record):
        yield


_sessions: dict[object, tuple[Session, int]] = {}
_sessions_lock = threading.Lock()
_kept: ContextVar[dict[object, ExitStack] | None] = ContextVar("kept_sessions", default=None)
# A forked process has none of the threads that serve its parent's workers.
os.register_at_fork(after_in_child=_sessions.clear)


def _get_key(store: Store, version: Version) -> object:
    identity = version.snapshot.id if version.snapshot else version.digest
    return store.home, identity, version.directory, version.root, version.is_isolated


@contextmanager
def _share_session(store: Store, version: Version) -> Iterator[Session]:
    key = _get_key(store, version)
    with _sessions_lock:
        session, user_count = _sessions.get(key) or (
            Session(version.directory, list_functions(version.plan), store, version),
            0,
        )
        _sessions[key] = session, user_count + 1
    try:
        yield session
    finally:
        with _sessions_lock:
            user_count = _sessions.pop(key)[1] - 1
            if user_count:
                _sessions[key] = session, user_count
        if not user_count:
            session.close()


@contextmanager
def open_session(store: Store, version: Version) -> Iterator[Session]:
    with _share_session(store, version) as session:
        kept, key = _kept.get(), _get_key(store, version)
        if kept is not None and key not in kept:
            kept[key] = ExitStack()
            kept[key].enter_context(_share_session(store, version))
        yield session


@contextmanager
def keep_sessions() -> Iterator[None]:
    """Keep the sessions that this thread opens, until `release_session` or the end of the block."""
    if _kept.get() is not None:
        yield
        return
    kept: dict[object, ExitStack] = {}
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
        with ExitStack() as stack:
            for holder in kept.values():
                stack.push(holder)


def release_session(store: Store, version: Version) -> None:
    if holder := (_kept.get() or {}).pop(_get_key(store, version), None):
        holder.close()
