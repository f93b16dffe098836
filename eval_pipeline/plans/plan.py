"""The plan model: a target and its checks."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, ValidationInfo, field_validator, model_validator

from eval_pipeline.errors import InputError
from eval_pipeline.names import check_name
from eval_pipeline.plans.metric_specs import MetricSpec
from eval_pipeline.plans.questions import Question
from eval_pipeline.plans.target_specs import TargetSpec
from eval_pipeline.test_sets.cases import ANY_CHECK
from eval_pipeline.yaml_files import JsonData, StrictSpec

Mode = Literal["single_turn", "rag", "agent", "multi_turn", "red_team"]

_CHECK_ID = re.compile(r"\w[\w.-]{0,63}\Z")


class ToolSpec(StrictSpec):
    description: str = ""
    parameters: dict[str, JsonData] = Field(default_factory=dict)
    result: JsonData = None
    function: str | None = None

    @model_validator(mode="after")
    def _check_result_or_function(self) -> Self:
        if self.function and self.result is not None:
            raise ValueError("a tool has a canned 'result' or a 'function', not both. Remove one.")
        return self


class Plan(StrictSpec):
    name: str
    description: str = ""
    mode: Mode = "single_turn"
    target: TargetSpec
    judge: TargetSpec | None = None
    system: str | None = None
    prompt: str | None = None
    questions: dict[str, Question] = Field(default_factory=dict)
    metrics: dict[str, MetricSpec] = Field(default_factory=dict)
    tools: dict[str, ToolSpec] = Field(default_factory=dict)
    max_steps: PositiveInt = 8
    simulated_user: TargetSpec | None = None
    max_turns: PositiveInt = 5
    # Files, directories and globs that belong to the version although no worker observes their use.
    files: tuple[str, ...] = ()
    # The interpreter for the plan's functions. The default is this process's.
    python: Annotated[str, Field(min_length=1)] | None = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        try:
            return check_name(name, "plan")
        except InputError as error:
            raise ValueError(str(error)) from None

    @field_validator("system", "prompt")
    @classmethod
    def _check_template(cls, source: str | None, info: ValidationInfo) -> str | None:
        # A stored plan has been checked, and Jinja is slow to import.
        if source and not info.context:
            from eval_pipeline.plans.templates import find_template_variables

            find_template_variables(source)
        return source

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.checks:
            raise ValueError("the plan checks nothing. Add 'questions' or 'metrics'.")
        seen: set[str] = set()
        for check in self.checks:
            if not _CHECK_ID.match(check):
                raise ValueError(f"{check!r} cannot be a check's id. Use letters, digits, '_', '-' and '.'.")
            if check.lower() in seen:
                raise ValueError(f"two checks have the id {check!r}. Rename one.")
            seen.add(check.lower())
        if self.judge is None and self.judged:
            raise ValueError(f"the metric {self.judged[0]!r} needs a judge. Add 'judge' to the plan.")
        for role, spec in (("judge", self.judge), ("simulated_user", self.simulated_user)):
            if spec and not spec.can_generate_text:
                raise ValueError(
                    f"the {role} cannot be of kind {spec.kind!r}. Use a chat model or a function."
                )
        if self.simulated_user and not self.is_multi_turn:
            raise ValueError("'simulated_user' needs 'mode: multi_turn'. Set the mode or remove the key.")
        if self.tools and not self.is_multi_step:
            raise ValueError("'tools' needs the mode agent, multi_turn or red_team. Set one of them.")
        if self.is_multi_turn and not self.target.uses_any_variable("messages", "prompt"):
            raise ValueError('the turns would not reach the target. Put "{{ messages }}" in its body.')
        return self

    @property
    def is_multi_step(self) -> bool:
        """Whether a case may take several target calls, for tool results or for turns."""
        return self.mode in ("agent", "multi_turn", "red_team")

    @property
    def is_multi_turn(self) -> bool:
        return self.mode == "multi_turn"

    @property
    def is_red_team(self) -> bool:
        return self.mode == "red_team"

    @property
    def is_dialogue(self) -> bool:
        return self.mode in ("multi_turn", "red_team")

    @property
    def checks(self) -> tuple[str, ...]:
        return (*self.questions, *self.metrics)

    @property
    def judged(self) -> tuple[str, ...]:
        return tuple(check for check, metric in self.metrics.items() if metric.needs_judge)

    @property
    def roles(self) -> dict[str, TargetSpec]:
        """The spec of each role that a run of this plan calls."""
        judge = self.judge if self.judged else None
        specs = {"target": self.target, "judge": judge, "simulated user": self.simulated_user}
        return {role: spec for role, spec in specs.items() if spec is not None}

    def title(self, check: str) -> str:
        return (self.questions.get(check) or self.metrics[check]).title or check

    def get_label_keys(self, check: str) -> tuple[str, ...]:
        """Return the keys that may hold the label of `check`, by priority. Empty if it needs no label."""
        if check in self.metrics:
            return (check.lower(), ANY_CHECK) if self.metrics[check].needs_label else ()
        return (check.lower(), ANY_CHECK) if len(self.questions) == 1 else (check.lower(),)
