"""Base classes and shared field types of metric specifications."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from eval_pipeline.plans.questions import Probability
from eval_pipeline.yaml_files import StrictSpec


def _check_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("the text is empty. Fill it in or remove it.")
    return text


def check_pattern(pattern: str) -> str:
    import regex

    try:
        regex.compile(pattern)
    # For some malformed patterns, `regex` raises exceptions other than `regex.error`.
    except Exception as error:
        raise ValueError(f"{pattern!r:.80} is not a regular expression: {error}. Correct it.") from None
    return pattern


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


NonBlankText = Annotated[str, AfterValidator(_check_not_blank)]
NonBlankTexts = Annotated[tuple[NonBlankText, ...], BeforeValidator(_wrap_in_list)]
RegexPattern = Annotated[NonBlankText, AfterValidator(check_pattern)]


class BaseMetricSpec(StrictSpec):
    title: str = ""
    threshold: Probability = 0.5
    extract: RegexPattern | None = None
    per_turn: bool = False

    # False for a metric of the case as a whole, such as its latency or its tool calls.
    scores_reply: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_reply_options(self) -> Self:
        if not self.scores_reply and (self.extract or self.per_turn):
            key = "extract" if self.extract else "per_turn"
            raise ValueError(f"this metric scores the whole case, not one reply. Remove {key!r}.")
        return self

    @property
    def needs_label(self) -> bool:
        """Whether the score depends on the case's label. Without one, the case is not checked."""
        return False

    @property
    def needs_judge(self) -> bool:
        return False

    @property
    def needs_context(self) -> bool:
        """Whether it is useless unless the set or the target supplies context."""
        return False

    @property
    def is_binary(self) -> bool:
        """Whether only a perfect output passes, so that no score is near the threshold."""
        return False

    @property
    def passes_below(self) -> bool:
        """Whether lower is better: the metric passes at or below its threshold."""
        return False

    @property
    def functions(self) -> tuple[str, ...]:
        """The `module:function` names whose source belongs to the version."""
        return ()

    @property
    def files(self) -> tuple[str, ...]:
        """The data files, relative to the plan, that belong to the version."""
        return ()

    @property
    def is_scored_on_read(self) -> bool:
        """Whether a reader may compute the score itself: it costs nothing and needs no user's file."""
        return not (self.needs_judge or self.functions or self.files)


class LabelMetricSpec(BaseMetricSpec):
    @property
    def needs_label(self) -> bool:
        return True


class BinaryMetricSpec(BaseMetricSpec):
    @property
    def is_binary(self) -> bool:
        return True


class FractionMetricSpec(BaseMetricSpec):
    """Scores the fraction of parts that match. At threshold 1, any mismatch is a failure, not noise."""

    @property
    def is_binary(self) -> bool:
        return self.threshold == 1


class ContextMetricSpec(BaseMetricSpec):
    @property
    def needs_context(self) -> bool:
        return True


class DirectionalMetricSpec(BaseMetricSpec):
    lower_is_better: bool = False

    @property
    def passes_below(self) -> bool:
        return self.lower_is_better
