"""Reads a target's output as answers to the plan's questions."""

import re
from collections.abc import Mapping
from typing import Any

from eval_pipeline.plans.questions import NO, YES, ParsedAnswer, Question, YesNoQuestion, normalize_label
from eval_pipeline.plans.reply_json import find_json_object

# The maximum unattributed probability mass for which a value is still reported.
TOLERANCE = 0.05
# A sum of 32-bit floats can slightly exceed 1.
_ROUNDING_TOLERANCE = 1e-6
_CODE_FENCE = re.compile(r"```(?:\w*\n)?(.*)```\Z", re.S)
_DECIMAL = re.compile(r"(\d+\.?\d*|\.\d+)([eE]-?\d+)?\Z", re.ASCII)


NO_VALID_ANSWER = ParsedAnswer()


def parse_answers(
    questions: Mapping[str, Question],
    output: str | dict[str, Any],
    probabilities: dict[str, dict[str, float]] | None = None,
) -> list[ParsedAnswer]:
    """Return one parsed answer per question, in order. `probabilities` come from token log-probabilities."""
    if not questions:
        return []
    values = find_json_object(output) if isinstance(output, str) else output
    answers = []
    for name, question in questions.items():
        parsed = _parse_answer(question, _get_answer_value(name, values)) if values else NO_VALID_ANSWER
        if parsed.answer is None and len(questions) == 1:
            parsed = _parse_answer(question, values or output)
        if parsed.answer is not None and probabilities and name in probabilities:
            parsed = _apply_token_probabilities(question, parsed.answer, probabilities[name])
        answers.append(parsed)
    return answers


def _get_answer_value(name: str, values: dict[str, Any]) -> Any:
    if name in values:
        return values[name]
    matches = [value for key, value in values.items() if normalize_label(key) == normalize_label(name)]
    return matches[0] if matches and all(value == matches[0] for value in matches) else None


def _parse_answer(question: Question, value: Any) -> ParsedAnswer:
    if isinstance(value, dict):
        return _parse_probability_map(question, value)
    if not isinstance(value, str | int | float):
        return NO_VALID_ANSWER
    if isinstance(question, YesNoQuestion) and not isinstance(value, str | bool):
        return _parse_yes_probability(question, value)
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if answer := question.spellings.get(normalize_label(text)):
        return ParsedAnswer(answer)
    text = _strip_markup(text)
    if answer := question.spellings.get(normalize_label(text)):
        return ParsedAnswer(answer)
    if isinstance(question, YesNoQuestion) and _DECIMAL.match(text):
        return _parse_yes_probability(question, float(text))
    return NO_VALID_ANSWER


def _strip_markup(text: str) -> str:
    """Strip the code fence, quotes, emphasis or period that models put around a bare answer."""
    fence_match = _CODE_FENCE.match(text.strip())
    return (fence_match[1] if fence_match else text).lstrip(" \t\r\n\"'`*").rstrip(" \t\r\n\"'`*.!")


def _is_probability(value: Any) -> bool:
    return (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and 0 <= value <= 1 + _ROUNDING_TOLERANCE
    )


def _parse_yes_probability(question: YesNoQuestion, probability: float) -> ParsedAnswer:
    if not _is_probability(probability):
        return NO_VALID_ANSWER
    return _build_yes_no_answer(
        YES if probability >= question.lens.yes_at else NO, min(float(probability), 1.0)
    )


def _build_yes_no_answer(answer: str, probability: float) -> ParsedAnswer:
    return ParsedAnswer(
        answer,
        probability,
        round(abs(2 * probability - 1), 12),
        {YES: probability, NO: round(1 - probability, 12)},
    )


def _parse_probability_map(question: Question, values: dict[str, Any]) -> ParsedAnswer:
    by_answer: dict[str, float] = {}
    max_unknown = 0.0
    for key, value in values.items():
        if not _is_probability(value):
            return NO_VALID_ANSWER
        if answer := question.spellings.get(normalize_label(key)):
            by_answer[answer] = min(by_answer.get(answer, 0.0) + value, 1.0)
        else:
            max_unknown = max(max_unknown, value)
    if isinstance(question, YesNoQuestion) and len(by_answer) == len(values) == 1:
        return _parse_yes_probability(
            question, by_answer[YES] if YES in by_answer else round(1 - by_answer[NO], 12)
        )
    highest = max(by_answer.values(), default=0.0)
    if highest <= max_unknown:
        return NO_VALID_ANSWER
    if isinstance(question, YesNoQuestion):
        yes, total = by_answer.get(YES, 0.0), sum(by_answer.values())
        return _parse_yes_probability(question, yes if abs(total - 1) <= _ROUNDING_TOLERANCE else yes / total)
    # A tie goes to the option that the plan lists first, whatever order the target used.
    answer = next(name for name in question.answers if by_answer.get(name) == highest)
    return ParsedAnswer(answer, highest, _compute_margin([*by_answer.values(), max_unknown]), by_answer)


def _apply_token_probabilities(
    question: Question, answer: str, probabilities: dict[str, float]
) -> ParsedAnswer:
    if isinstance(question, YesNoQuestion):
        return _build_yes_no_answer(answer, probabilities.get(YES, 0.0))
    # Probability that could not be split between options might belong to the runner-up.
    is_complete = sum(probabilities.values()) >= 1 - TOLERANCE
    return ParsedAnswer(
        answer,
        probabilities.get(answer),
        _compute_margin([*probabilities.values(), 0.0]) if is_complete else None,
        probabilities,
    )


def _compute_margin(probabilities: list[float]) -> float:
    second, first = sorted(probabilities)[-2:]
    return round(first - second, 12)
