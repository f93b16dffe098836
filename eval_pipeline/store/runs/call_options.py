"""The definition of every run and gate option, and the call options that are stored with each attempt.

The CLI, the Python API and Dagster's config take their options from these specs. The web forms use a subset.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from eval_pipeline.errors import InputError
from eval_pipeline.settings import MAX_CONCURRENCY, CallSettings

# Rejects infinity, and integers too large to store, where an option sets no maximum.
_MAX_NUMBER = 10**15
_DEFAULTS = CallSettings()


@dataclass(frozen=True)
class OptionSpec:
    """An int option is at least `minimum`; a float option is greater than it."""

    name: str
    value_type: type[int | float | bool | str]
    help: str
    default: int | float | bool | str | None = None
    minimum: int = 0
    maximum: int | None = None
    metavar: str | None = None

    @property
    def upper_bound(self) -> int:
        return _MAX_NUMBER if self.maximum is None else self.maximum

    def validate_value(self, value: Any) -> None:
        if self.value_type not in (int, float) or (value is None and self.default is None):
            return
        if self.value_type is int:
            is_valid = type(value) is int and self.minimum <= value <= self.upper_bound
            expected = f"an integer from {self.minimum} to {self.upper_bound:,}"
        else:
            is_valid = type(value) in (int, float) and self.minimum < value <= self.upper_bound
            expected = f"a number greater than {self.minimum} and at most {self.upper_bound:,}"
        if not is_valid:
            raise InputError(f"{self.name} is {value!r}. Give {expected}.")


CONCURRENCY = OptionSpec(
    "concurrency",
    int,
    f"Calls in flight on each endpoint. The default is {_DEFAULTS.concurrency}.",
    minimum=1,
    maximum=MAX_CONCURRENCY,
    metavar="N",
)
MAX_COST = OptionSpec(
    "max_cost", float, "Stop once the target and the judge have cost this many USD.", metavar="USD"
)
REPEATS = OptionSpec(
    "repeats", int, "Ask each case this many times.", default=1, minimum=1, maximum=1000, metavar="N"
)
REUSE = OptionSpec(
    "reuse", bool, "Take answers from earlier runs that sent the identical request.", default=False
)

# The fields of `CallOptions`.
CALL_OPTION_SPECS = (
    CONCURRENCY,
    MAX_COST,
    OptionSpec(
        "timeout", float, f"Seconds for one call. The default is {_DEFAULTS.timeout:g}.", metavar="SECONDS"
    ),
    OptionSpec("retries", int, f"For one call. The default is {_DEFAULTS.retries}.", metavar="N"),
    OptionSpec("requests_per_minute", float, "For each endpoint.", metavar="N"),
    OptionSpec("tokens_per_minute", float, "For each endpoint.", metavar="N"),
)
# The fields of `RunOptions` that a user sets, other than `calls`.
RUN_OPTION_SPECS = (
    REPEATS,
    REUSE,
    OptionSpec("batch_size", int, "Calls in one Dagster step, roughly.", minimum=1, metavar="N"),
)
# The keyword arguments of `gate`.
GATE_OPTION_SPECS = (
    OptionSpec("against", str, "The baseline. The default is the live version.", metavar="PLAN"),
    OptionSpec("against_ref", str, "The baseline is the same plan file at this git ref.", metavar="REF"),
    OptionSpec("fresh", bool, "Run both versions again.", default=False),
    OptionSpec("early_stop", bool, "Stop the candidate's run once the answer is settled.", default=False),
)


def select_options(specs: Iterable[OptionSpec], values: Mapping[str, Any]) -> dict[str, Any]:
    return {spec.name: values.get(spec.name, spec.default) for spec in specs}


def validate_options(specs: Iterable[OptionSpec], options: object) -> None:
    for spec in specs:
        spec.validate_value(getattr(options, spec.name))


class CallOptions(msgspec.Struct, frozen=True, kw_only=True):
    """None takes the value from the run's previous attempt, or else from the settings."""

    concurrency: int | None = None
    timeout: float | None = None
    retries: int | None = None
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    max_cost: float | None = None

    def __post_init__(self) -> None:
        validate_options(CALL_OPTION_SPECS, self)

    def merge_with_defaults(self, defaults: CallOptions) -> CallOptions:
        overrides = {key: value for key, value in msgspec.structs.asdict(self).items() if value is not None}
        return msgspec.structs.replace(defaults, **overrides)
