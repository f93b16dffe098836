"""Opens the clients that a batch needs. Roles that share an endpoint share its limits."""

from collections.abc import Mapping
from pathlib import Path

from eval_pipeline.names import compute_digest
from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.target_specs import TargetSpec
from eval_pipeline.runner.clients.client import RetryingClient
from eval_pipeline.runner.clients.rate_limiter import EndpointLimiter
from eval_pipeline.runner.monitor import CircuitBreakerState, RunMonitor
from eval_pipeline.runtime.sessions import Session
from eval_pipeline.settings import EndpointSettings, Settings
from eval_pipeline.store.endpoints import EndpointFiles
from eval_pipeline.store.home import Store
from eval_pipeline.store.runs.call_options import CallOptions
from eval_pipeline.targets.factory import open_target
from eval_pipeline.targets.prices import CostCalculator


def _get_min_limit(*limits: float | None) -> float | None:
    return min(filter(None, limits), default=None)


class ClientPool:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        options: CallOptions,
        monitor: RunMonitor,
        lock_directory: Path,
    ) -> None:
        """`lock_directory` holds the limits of targets without a URL, which apply only within the run."""
        self._store, self._settings, self._options, self._monitor = store, settings, options, monitor
        self._lock_directory = lock_directory
        self._limiters: dict[object, EndpointLimiter] = {}
        self._clients: list[RetryingClient] = []

    def open_client(
        self, role: str, spec: TargetSpec, session: Session, questions: Mapping[str, Question]
    ) -> RetryingClient:
        options, defaults = self._options, self._settings.calls
        timeout = options.timeout or defaults.timeout
        client = RetryingClient(
            target=open_target(spec, questions, session, role, timeout),
            prices=CostCalculator(spec),
            limiter=self._get_limiter(spec),
            monitor=self._monitor,
            breaker=CircuitBreakerState(role, has_answered=self._monitor.get_reply_count(role) > 0),
            timeout=timeout,
            is_self_timed=bool(spec.functions),
            retries=defaults.retries if options.retries is None else options.retries,
            billed=spec.is_billed,
        )
        self._clients.append(client)
        return client

    def _get_limiter(self, spec: TargetSpec) -> EndpointLimiter:
        key = spec.endpoint or spec.model_name
        if key not in self._limiters:
            if spec.endpoint:
                files, limits = (
                    EndpointFiles.open_shared(self._store, spec.endpoint),
                    self._settings.get_endpoint(*spec.endpoint),
                )
            else:
                files = EndpointFiles(self._store, self._lock_directory / compute_digest(spec.model_name))
                limits = EndpointSettings.model_construct(url="")
            options = self._options
            self._limiters[key] = EndpointLimiter(
                files,
                self._monitor,
                int(
                    _get_min_limit(options.concurrency, limits.concurrency)
                    or self._settings.calls.concurrency
                ),
                _get_min_limit(options.requests_per_minute, limits.requests_per_minute),
                _get_min_limit(options.tokens_per_minute, limits.tokens_per_minute),
            )
        return self._limiters[key]

    @property
    def total_concurrency(self) -> int:
        """The number of concurrent cases needed to saturate every endpoint."""
        concurrencies = [limiter.concurrency for limiter in self._limiters.values()]
        return sum(concurrencies) or self._options.concurrency or self._settings.calls.concurrency

    @property
    def is_serial(self) -> bool:
        """Whether concurrency is 1, which is how users run code that is not thread-safe."""
        return self.total_concurrency == 1

    @property
    def is_throttled(self) -> bool:
        return any(limiter.is_throttled for limiter in self._limiters.values())

    async def aclose(self) -> None:
        for client in self._clients:
            await client.target.aclose()
        for limiter in self._limiters.values():
            limiter.close()
