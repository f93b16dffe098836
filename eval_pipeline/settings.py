"""evalpipe.yaml: the settings that are not part of a plan's version."""

import io
import math
import os
import re
import zoneinfo
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from eval_pipeline.errors import InputError, format_suggestion
from eval_pipeline.names import NAME_RULE, is_safe_name
from eval_pipeline.plans.questions import Probability
from eval_pipeline.plans.target_specs import TargetSpec
from eval_pipeline.plans.url_validation import Url, VariableName, normalize_url
from eval_pipeline.statistics.paired import DEFAULT_CONFIDENCE_LEVEL
from eval_pipeline.yaml_files import StrictSpec, read_yaml

MIN_CONFIDENCE_LEVEL, MAX_CONFIDENCE_LEVEL = 0.70, 0.95
MAX_CONCURRENCY = 4096
MAX_BATCHES = 200
# Fewer calls are not worth a process on a worker, and more would take much memory.
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 20, 25_000

ConfidenceLevel = Annotated[float, Field(ge=MIN_CONFIDENCE_LEVEL, le=MAX_CONFIDENCE_LEVEL)]
Concurrency = Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]

CRON_RULE = "Give minute, hour, day, month and weekday, as in '30 2 * * 1-5'."
_CRON_ALIASES = ("@hourly", "@daily", "@weekly", "@monthly")
_CRON_RANGES = (range(60), range(24), range(1, 32), range(1, 13), range(8))


def _check_cron(cron: str) -> str:
    """Reject common errors in `cron`, so that the message has a line number. Dagster validates fully."""
    fields = [re.findall(r"(?<![/#\d])\d+", field) for field in cron.split()]
    if cron not in _CRON_ALIASES and (
        len(fields) != len(_CRON_RANGES)
        or any(
            int(number) not in valid_range
            for numbers, valid_range in zip(fields, _CRON_RANGES, strict=True)
            for number in numbers
        )
    ):
        raise ValueError(f"{cron!r} is not a cron schedule. {CRON_RULE}")
    return cron


def _check_timezone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except KeyError, ValueError, OSError:
        hint = format_suggestion(name, sorted(zoneinfo.available_timezones()), "time zones")
        raise ValueError(f"{name!r} is not an IANA time zone, such as Europe/Berlin. {hint}") from None
    return name


def _check_name(name: str) -> str:
    if not is_safe_name(name):
        raise ValueError(f"{name!r} is not the bare name of a saved plan or set. {NAME_RULE}")
    return name


def _check_schedule_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError(f"{name!r} cannot name a schedule. Use letters, digits, '-' and '_'.")
    return name


SafeName = Annotated[str, AfterValidator(_check_name)]


class CallSettings(StrictSpec):
    concurrency: Concurrency = 8
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 4


class EndpointSettings(StrictSpec):
    url: Url
    # Without a model, each model at the URL gets these limits.
    model: str | None = None
    concurrency: Concurrency | None = None
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    take_turns: bool = True


class GateSettings(StrictSpec):
    checks: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    required_sets: tuple[SafeName, ...] = ()
    accept_review: bool = False
    margin: Annotated[float, Field(gt=0, lt=1)] | None = None
    min_pairs: PositiveInt = 20
    min_rate: dict[str, Probability] = Field(default_factory=dict)
    max_p95_ms: PositiveFloat | None = None
    max_cost_per_case: NonNegativeFloat | None = None
    baseline_days: PositiveFloat = 7


class PlanSettings(StrictSpec):
    leaning_edge: ConfidenceLevel | None = None
    near_edge: bool = True
    gate: GateSettings = Field(default_factory=GateSettings)
    # The sets on which each newly saved version is tested.
    test_on_save: tuple[SafeName, ...] = ()
    # The spend cap of each run that `test_on_save` makes.
    max_cost: PositiveFloat | None = None


class ScheduleSettings(StrictSpec):
    cron: Annotated[str, AfterValidator(_check_cron)]
    timezone: Annotated[str, AfterValidator(_check_timezone)] = "UTC"
    plan: SafeName
    set: SafeName
    kind: Literal["compare", "drift"] = "compare"
    publish: bool = False
    early_stop: bool = False
    concurrency: Concurrency | None = None
    max_cost: PositiveFloat | None = None

    @model_validator(mode="after")
    def _reject_drift_publish(self) -> Self:
        if self.publish and self.kind == "drift":
            raise ValueError("a drift check has nothing to publish. Remove 'publish'.")
        return self


class WatchSettings(StrictSpec):
    file: str
    reference: str | None = None
    expected: dict[str, str] = Field(default_factory=dict)
    encoding: str = "utf-8"
    replace: bool = False


class WebhookSettings(StrictSpec):
    # A webhook's URL is its secret, so the file names a variable.
    url_env: VariableName


class SensorSettings(StrictSpec):
    interval: PositiveInt = 5
    # Debounce period in seconds, so that many quick label fixes trigger one re-score.
    quiet: NonNegativeFloat = 10


class CelerySettings(StrictSpec):
    # Either URL may hold a password, so the file names variables.
    broker_env: VariableName
    # Without it, DAGSTER_HOME names an instance that has Postgres storage.
    postgres_env: VariableName | None = None
    # A worker process executes one batch at a time, so too few batches would leave workers idle.
    batches: Annotated[int, Field(ge=1, le=MAX_BATCHES)] = 16
    # Timeout in seconds while the broker or every worker is unavailable.
    patience: PositiveFloat = 60


class Settings(StrictSpec):
    leaning_edge: ConfidenceLevel = DEFAULT_CONFIDENCE_LEVEL
    calls: CallSettings = Field(default_factory=CallSettings)
    endpoints: tuple[EndpointSettings, ...] = ()
    plans: dict[SafeName, PlanSettings] = Field(default_factory=dict)
    schedules: dict[Annotated[str, AfterValidator(_check_schedule_name)], ScheduleSettings] = Field(
        default_factory=dict
    )
    # Keyed by the set that the file is imported into.
    watch: dict[SafeName, WatchSettings] = Field(default_factory=dict)
    webhook: WebhookSettings | None = None
    sensors: SensorSettings = Field(default_factory=SensorSettings)
    # The model that writes a report's summary.
    summary_model: TargetSpec | None = None
    celery: CelerySettings | None = None

    def compute_batch_size(self, calls: int) -> int | None:
        """Return the batch size that distributes `calls` over Celery workers, or None without Celery."""
        if self.celery is None:
            return None
        return min(max(_MIN_BATCH_SIZE, math.ceil(calls / self.celery.batches)), _MAX_BATCH_SIZE)

    def get_plan(self, name: str) -> PlanSettings:
        return self.plans.get(name) or PlanSettings()

    def get_confidence_level(self, plan: str) -> float:
        return self.get_plan(plan).leaning_edge or self.leaning_edge

    def get_endpoint(self, url: str, model: str) -> EndpointSettings:
        """Return the entry for `url` and `model`, else the one for `url` alone, else one without limits."""
        url_entries = [
            entry for entry in self.endpoints if f"{url}/".startswith(f"{normalize_url(entry.url)}/")
        ]
        matches = [
            entry for model_name in (model, None) for entry in url_entries if entry.model == model_name
        ]
        return matches[0] if matches else EndpointSettings.model_construct(url=url)


def get_settings_path() -> Path:
    return Path(os.environ.get("EVALPIPE_SETTINGS") or "evalpipe.yaml").absolute()


def read_settings(path: Path) -> Settings:
    return read_yaml(path, Settings) if path.exists() else Settings()


def check_confidence_level(confidence_level: float) -> float:
    if not MIN_CONFIDENCE_LEVEL <= confidence_level <= MAX_CONFIDENCE_LEVEL:
        raise InputError(
            f"The leaning edge is {confidence_level}. "
            f"Give a value from {MIN_CONFIDENCE_LEVEL} to {MAX_CONFIDENCE_LEVEL}."
        )
    return confidence_level


def save_confidence_level(path: Path, plan: str, confidence_level: float) -> None:
    """Set `leaning_edge` of `plan` in the file at `path`, preserving other content and comments."""
    from ruamel.yaml import YAML

    check_confidence_level(confidence_level)
    read_settings(path)
    yaml, text = YAML(), path.read_text(encoding="utf-8-sig") if path.exists() else ""
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    loaded = yaml.load(text)
    # The parser returns None for a file with only comments, so they are copied as text.
    buffer = io.StringIO(newline="")
    buffer.write(f"{text.rstrip()}\n" if loaded is None and text.strip() else "")
    document: dict[Any, Any] = {} if loaded is None else loaded
    plans = document["plans"] = document.get("plans") or {}
    key = next((key for key in plans if str(key) == plan), plan)
    plan_settings = plans.get(key) or {}
    # Plans may share their settings through an anchor, and only this one is to change.
    if sum(other is plan_settings for other in plans.values()) > 1:
        plan_settings = dict(plan_settings)
    plan_settings["leaning_edge"] = confidence_level
    plans[key] = plan_settings
    yaml.dump(document, buffer)
    temporary_path = path.resolve().with_name(f".{path.name}.{os.urandom(4).hex()}")
    temporary_path.write_text(buffer.getvalue(), encoding="utf-8")
    temporary_path.replace(path.resolve())
