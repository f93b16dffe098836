"""Choice and Yes/No questions, and the lenses that their answers are read through."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize

import msgspec
from pydantic import BeforeValidator, Field, model_validator

from eval_pipeline.yaml_files import StrictSpec

YES, NO = "yes", "no"
OTHER, NOT_ENOUGH_INFORMATION = "Other", "Not enough information"
YES_NO_SPELLINGS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), YES) | dict.fromkeys(
    ("no", "n", "false", "0", "0.0"), NO
)

Probability = Annotated[float, Field(ge=0, le=1)]


def normalize_label(text: str) -> str:
    """Return `text` in the form used to match labels and answers to options."""
    # Python lowers these two letters differently from DuckDB, which matches the labels.
    return normalize("NFC", text.strip()).replace("İ", "i").lower().replace("ς", "σ")


class ChoiceOption(StrictSpec):
    description: str = ""
    examples: tuple[str, ...] = ()

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return {"description": value} if isinstance(value, str) else value


def _parse_options(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    options: dict[str, Any] = {}
    for item in value:
        if not isinstance(item, str | dict):
            raise ValueError(f"{item!r} is not an option. Write a name, or 'name: description'.")
        for name, option in item.items() if isinstance(item, dict) else [(item, None)]:
            if name in options:
                raise ValueError(f"the option {name!r} is listed twice. Keep one.")
            options[str(name)] = option
    return options


class ChoiceLens(StrictSpec):
    other: bool = False
    not_enough_information: bool = False


class ChoiceQuestion(StrictSpec):
    type: Literal["choice"]
    title: str = ""
    ask: str = ""
    options: Annotated[dict[str, ChoiceOption], BeforeValidator(_parse_options)]
    lens: ChoiceLens = Field(default_factory=ChoiceLens)

    @model_validator(mode="after")
    def _check_distinct_options(self) -> Self:
        seen: dict[str, str] = {}
        for name in self.answers:
            if not name.strip():
                raise ValueError("an option has no name. Name it or remove it.")
            if normalize_label(name) in seen and name in self.abstentions:
                raise ValueError(f"the lens adds {name!r}, which is already an option. Keep one of them.")
            if normalize_label(name) in seen:
                raise ValueError(
                    f"the options {seen[normalize_label(name)]!r} and {name!r} read the same. Keep one."
                )
            seen[normalize_label(name)] = name
        if len(seen) < 2:
            raise ValueError("a choice needs at least two options. Add one.")
        return self

    @property
    def abstentions(self) -> tuple[str, ...]:
        return (OTHER,) * self.lens.other + (NOT_ENOUGH_INFORMATION,) * self.lens.not_enough_information

    @property
    def answers(self) -> tuple[str, ...]:
        """Every valid answer: the options, then the lens's ways to abstain."""
        return (*self.options, *self.abstentions)

    @cached_property
    def spellings(self) -> dict[str, str]:
        """A map from normalized text to the answer that it names."""
        as_keys = {normalize_label(name).replace(" ", "_"): name for name in self.abstentions}
        return as_keys | {normalize_label(name): name for name in self.answers}


class YesNoLens(StrictSpec):
    yes_at: Probability = 0.5
    no_at: Probability | None = None

    @model_validator(mode="after")
    def _check_cutoff_order(self) -> Self:
        if self.no_at is not None and self.no_at > self.yes_at:
            raise ValueError(f"no_at ({self.no_at}) is above yes_at ({self.yes_at}). Swap them.")
        return self


class YesNoExamples(StrictSpec):
    yes: tuple[str, ...] = ()
    no: tuple[str, ...] = ()


class YesNoQuestion(StrictSpec):
    type: Literal["yes_no"]
    title: str = ""
    ask: str = ""
    examples: YesNoExamples = Field(default_factory=YesNoExamples)
    lens: YesNoLens = Field(default_factory=YesNoLens)

    @property
    def abstentions(self) -> tuple[str, ...]:
        return ()

    @property
    def answers(self) -> tuple[str, ...]:
        return (YES, NO)

    @property
    def spellings(self) -> dict[str, str]:
        return YES_NO_SPELLINGS


Question = Annotated[ChoiceQuestion | YesNoQuestion, Field(discriminator="type")]


class ParsedAnswer(msgspec.Struct, frozen=True, gc=False):
    """The parsed answer to one question, before the lens's cutoffs are applied."""

    # As the plan spells it, or None for no valid answer.
    answer: str | None = None
    # Of yes for a Yes/No question, and of the answer for a Choice.
    probability: float | None = None
    # The gap between the two highest probabilities.
    margin: float | None = None
    probabilities: dict[str, float] | None = None


UNSURE = "Unsure"


def apply_lens(question: ChoiceQuestion | YesNoQuestion, parsed_answer: ParsedAnswer) -> str | None:
    """Return the final answer after applying the lens of `question` to `parsed_answer`."""
    if isinstance(question, ChoiceQuestion) or parsed_answer.probability is None:
        return parsed_answer.answer
    if parsed_answer.probability >= question.lens.yes_at:
        return YES
    return NO if question.lens.no_at is None or parsed_answer.probability <= question.lens.no_at else UNSURE
