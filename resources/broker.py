"""Celery on Redis: a queue of tasks' names. The tasks and their replies are in the store."""

import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import redis
from celery import Celery
from celery.signals import worker_ready
from kombu.exceptions import OperationalError

from eval_pipeline.errors import NoEvidenceError
from eval_pipeline.resources.celery_config import get_broker_url
from eval_pipeline.settings import CelerySettings

_QUEUE_NAME = "evalpipe"
_TASK_NAME = "evalpipe.step"
_TIMEOUTS: dict[str, Any] = {"socket_connect_timeout": 10, "socket_timeout": 10}
_PING_TIMEOUT_SECONDS = 1
_WORKER_ERROR_TTL_SECONDS = 600


class BrokerUnavailableError(NoEvidenceError):
    pass


class CeleryBroker:
    def __init__(self, settings: CelerySettings) -> None:
        url, self.variable = get_broker_url(settings), settings.broker_env
        self._redis = redis.Redis.from_url(url, decode_responses=True, **_TIMEOUTS)
        self.app = Celery(_QUEUE_NAME, broker=url, set_as_current=False)
        self.app.conf.update(
            task_default_queue=_QUEUE_NAME,
            # Another application's workers on the same Redis must not answer a ping.
            control_exchange=_QUEUE_NAME,
            task_ignore_result=True,
            broker_transport_options=_TIMEOUTS,
            # Celery's own default is to accept any certificate.
            broker_use_ssl=url.startswith("rediss:") and {"ssl_cert_reqs": ssl.CERT_REQUIRED},
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OperationalError, OSError) as error:
            raise BrokerUnavailableError(
                f"The broker in {self.variable} cannot be used: {str(error).rstrip('.')}. "
                "Start Redis, or correct the URL."
            ) from None

    @contextmanager
    def _open_connection(self) -> Iterator[Any]:
        """Open a new connection that fails immediately; Celery's pooled ones would retry forever."""
        with (
            self._translate_errors(),
            self.app.connection_for_write(transport_options={"max_retries": 0}) as connection,
        ):
            yield connection

    def get_queue_length(self) -> int:
        with self._translate_errors():
            return self._redis.llen(_QUEUE_NAME)

    def has_worker(self) -> bool:
        with self._open_connection() as connection:
            return bool(self.app.control.ping(timeout=_PING_TIMEOUT_SECONDS, limit=1, connection=connection))

    def enqueue_task(self, run_id: str, dagster_run: str, name: str) -> None:
        with self._open_connection() as connection:
            self.app.send_task(
                _TASK_NAME,
                (run_id, dagster_run, name),
                connection=connection,
                retry=False,
                ignore_result=True,
            )

    def report_worker_error(self, dagster_run: str, message: str) -> None:
        """Store `message` in Redis, for a worker that cannot reply through the store."""
        with self._translate_errors():
            self._redis.set(f"{_QUEUE_NAME}:complaint:{dagster_run}", message, ex=_WORKER_ERROR_TTL_SECONDS)

    def get_worker_error(self, dagster_run: str) -> str | None:
        with self._translate_errors():
            return cast(str | None, self._redis.get(f"{_QUEUE_NAME}:complaint:{dagster_run}"))

    def run_worker(
        self,
        name: str,
        processes: int,
        on_task: Callable[[str, str, str], None],
        on_ready: Callable[[], None],
    ) -> None:
        """Run a worker in this process until interrupted.

        `on_task` receives the arguments of `enqueue_task`.
        """
        self.app.task(on_task, name=_TASK_NAME, shared=False)
        self.app.conf.update(
            # With both settings, a busy worker prefetches no task that another could execute.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_proc_alive_timeout=60,
            # Batches continue while the broker is unavailable.
            broker_connection_max_retries=None,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_redirect_stdouts=False,
        )
        worker_ready.connect(lambda **_: on_ready(), weak=False)
        options = ("--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=WARNING")
        with suppress(SystemExit):
            self.app.start(
                ["--quiet", "worker", f"--hostname={name}", f"--concurrency={processes}", *options]
            )

    def close(self) -> None:
        self._redis.close()
        self.app.close()
