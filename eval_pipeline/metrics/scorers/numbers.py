"""Compares the last number in the output with the label's."""

import re
from decimal import Decimal

from eval_pipeline.metrics.labels import InvalidLabelError, parse_accepted_answers
from eval_pipeline.metrics.protocol import MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer
from eval_pipeline.metrics.text_utils import join_truncated, quote_text, truncate_text
from eval_pipeline.plans.metric_specs.computed import NumberMatchSpec

_MAX_LENGTH = 1000
_SPACES = " \u00a0\u2009\u202f"
_GROUPING = f",'’_{_SPACES}"
_CURRENCY = "$¢£¤¥฿\u20a0-\u20c0"

# Matches all of 3,5 or 4:30 or 3 1/2, so that a suffix is never parsed as a separate number.
_NUMBER_PATTERN = re.compile(
    rf"""(?P<minus>(?<![\w)%-])[-−–](?:[A-Z]{{0,3}}\\?[{_CURRENCY}][ ]?)?|(?<=[{_CURRENCY}])[-−–])?
    (?P<digits>
        (?:\d{{1,3}}(?:[{_SPACES}]\d{{3}}(?!\d))+ | \d+(?:[ ]\d+(?=/\d))? | (?<![\w.])\.\d+)
        (?:[.,:/'’_^]\d+ | [eE][-+]?\d+ | -\d\d-\d\d)*
    )""",
    re.VERBOSE,
)
_DECIMAL = re.compile(
    rf"(?:\d*|[1-9]\d{{0,2}}(?:[{_GROUPING}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:\.\d+)?(?:[eE][-+]?\d{{1,3}})?"
)
_REMOVE_GROUPING = dict.fromkeys(map(ord, _GROUPING))
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")


@register_scorer(NumberMatchSpec)
def score_number_match(spec: NumberMatchSpec, sample: MetricInput) -> MetricResult:
    expected = [_parse_expected(answer) for answer in parse_accepted_answers(sample.label)]
    if not (matches := _find_last_line_numbers(sample.output)):
        return MetricResult(0.0, "The output holds no number.")
    if (actual := _parse_number(*matches[-1])) is None:
        return MetricResult(0.0, f"{quote_text(matches[-1][1])} is not one number.")
    actual_text = truncate_text(str(actual))
    for number in expected:
        if actual == number or abs(actual - number) <= _compute_tolerance(spec, number):
            return MetricResult(1.0, f"{actual_text} matches {truncate_text(str(number))}.")
    return MetricResult(
        0.0,
        f"Expected {join_truncated([truncate_text(str(number)) for number in expected], ' or ')}, "
        f"got {actual_text}.",
    )


def find_last_number(text: str) -> Decimal | None:
    return _parse_number(*matches[-1]) if (matches := _find_last_line_numbers(text)) else None


def _compute_tolerance(spec: NumberMatchSpec, number: Decimal) -> Decimal:
    return max(Decimal(str(spec.tolerance)), Decimal(str(spec.relative_tolerance)) * abs(number))


def _parse_expected(answer: str) -> Decimal:
    matches = _find_last_line_numbers(answer)
    if len(matches) != 1 or (number := _parse_number(*matches[0])) is None:
        raise InvalidLabelError("is not one number")
    return number


def _find_last_line_numbers(text: str) -> list[tuple[str, str]]:
    """Return the sign and digits of each number on the last line that has any."""
    if text.isdecimal():
        return [("", text)]
    for line in reversed(text.splitlines()):
        if "{" in line:
            line = _LATEX_FRACTION.sub(r"\1/\2", line.replace("{,}", ","))
        if matches := _NUMBER_PATTERN.findall(line):
            return matches
    return []


def _parse_number(minus: str, digits: str) -> Decimal | None:
    if len(digits) > _MAX_LENGTH:
        return None
    if digits.isdecimal():
        number = Decimal(digits)
    else:
        parts = digits.split("/")
        if len(parts) > 2 or not all(map(_DECIMAL.fullmatch, parts)):
            return None
        number, *divisor = (Decimal(part.translate(_REMOVE_GROUPING)) for part in parts)
        if divisor:
            if not divisor[0]:
                return None
            number /= divisor[0]
    return number.copy_negate() if minus else number
