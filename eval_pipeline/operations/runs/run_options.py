"""The options for making a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from eval_pipeline.errors import NoEvidenceError
from eval_pipeline.store.runs.call_options import (
    CALL_OPTION_SPECS,
    RUN_OPTION_SPECS,
    CallOptions,
    select_options,
    validate_options,
)


@dataclass(frozen=True)
class RunOptions:
    calls: CallOptions = field(default_factory=CallOptions)
    repeats: int = 1
    reuse: bool = False
    batch_size: int | None = None
    # Set by the gate: the baseline run against which this one may stop early.
    early_against: str | None = None
    # Set by the gate: the earlier run of the same version, in a drift check.
    drift_against: str | None = None

    def __post_init__(self) -> None:
        validate_options(RUN_OPTION_SPECS, self)

    def deduct_cost(self, spent_usd: float) -> RunOptions:
        """Return these options with what is left of the spend cap."""
        cap = self.calls.max_cost
        if cap is None:
            return self
        if spent_usd >= cap:
            raise NoEvidenceError(f"The cap of ${cap:g} has been spent. Repeat the command to go on.")
        return replace(self, calls=msgspec.structs.replace(self.calls, max_cost=cap - spent_usd))


def build_run_options(values: Mapping[str, Any]) -> RunOptions:
    """Build the options from a flat mapping of option names. Other keys are ignored."""
    calls = CallOptions(**select_options(CALL_OPTION_SPECS, values))
    return RunOptions(calls, **select_options(RUN_OPTION_SPECS, values))
