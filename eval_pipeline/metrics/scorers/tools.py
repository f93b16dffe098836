"""Compares the tool calls that were made with those that a label expects."""

from collections import Counter
from collections.abc import Iterator

from eval_pipeline.metrics.expected_calls import ExpectedCall, parse_expected_calls
from eval_pipeline.metrics.json_values import JsonComparator
from eval_pipeline.metrics.labels import InvalidLabelError
from eval_pipeline.metrics.protocol import MetricInput, MetricResult
from eval_pipeline.metrics.registry import register_scorer
from eval_pipeline.metrics.text_utils import join_truncated, truncate_text
from eval_pipeline.plans.messages import ToolCall
from eval_pipeline.plans.metric_specs.computed import ToolMatchSpec


@register_scorer(ToolMatchSpec)
def score_tool_match(spec: ToolMatchSpec, sample: MetricInput) -> MetricResult:
    match spec.type:
        case "tools_chosen":
            return score_tools_chosen(spec, sample)
        case "tool_arguments":
            return score_tool_arguments(spec, sample)
        case "tool_order":
            return score_tool_order(spec, sample)


def score_tools_chosen(spec: ToolMatchSpec, sample: MetricInput) -> MetricResult:
    expected = Counter(call.name for call in parse_expected_calls(sample.label or "", spec.label_format))
    actual = Counter(call.name for call in sample.tool_calls)
    problems = [f"{truncate_text(name)} was not called" for name in (expected - actual).elements()]
    problems += [f"{truncate_text(name)} was not expected" for name in (actual - expected).elements()]
    return _score_calls(spec, (expected & actual).total(), expected.total(), actual.total(), problems)


def score_tool_arguments(spec: ToolMatchSpec, sample: MetricInput) -> MetricResult:
    expected, actual = parse_expected_calls(sample.label or "", spec.label_format), sample.tool_calls
    if expected and all(call.arguments is None for call in expected):
        raise InvalidLabelError("gives no arguments")
    pairs = _find_maximum_matching(_find_matching_calls(spec, expected, actual))
    missing = [call for index, call in enumerate(expected) if index not in pairs.values()]
    unexpected = [call for index, call in enumerate(actual) if index not in pairs]
    return _score_calls(
        spec, len(pairs), len(expected), len(actual), list(_describe_mismatches(spec, missing, unexpected))
    )


def score_tool_order(spec: ToolMatchSpec, sample: MetricInput) -> MetricResult:
    expected, actual = parse_expected_calls(sample.label or "", spec.label_format), sample.tool_calls
    # The longest common subsequence, a row at a time.
    row = [0] * (len(actual) + 1)
    for matching in _find_matching_calls(spec, expected, actual):
        previous_row = row.copy()
        for index in range(len(actual)):
            row[index + 1] = max(
                row[index], previous_row[index + 1], previous_row[index] + (index in matching)
            )
    expected_names, actual_names = (
        truncate_text(", ".join(call.name for call in calls), 200) or "none" for calls in (expected, actual)
    )
    problem = (
        "the arguments differ or are out of order"
        if expected_names == actual_names
        else f"expected {expected_names}; made {actual_names}"
    )
    return _score_calls(spec, row[-1], len(expected), len(actual), [problem])


def _score_calls(
    spec: ToolMatchSpec, matched_count: int, expected_count: int, actual_count: int, problems: list[str]
) -> MetricResult:
    if not expected_count and not actual_count:
        return MetricResult(1.0, "No call was expected, and none was made.")
    # Where no call is expected, allowing extra ones would leave nothing to check.
    total = expected_count if spec.allow_extra and expected_count else max(expected_count, actual_count)
    suffix = "" if matched_count == total else f": {join_truncated(problems, '; ')}"
    return MetricResult(matched_count / total, f"{matched_count} of {total} calls match{suffix}.")


def _diff_arguments(spec: ToolMatchSpec, expected: ExpectedCall, actual: ToolCall) -> Iterator[str]:
    if expected.arguments is not None:
        yield from filter(
            None, JsonComparator(spec.ignore_case).compare_fields(expected.arguments, actual.arguments)
        )


def _find_matching_calls(
    spec: ToolMatchSpec, expected: list[ExpectedCall], actual: list[ToolCall]
) -> list[set[int]]:
    """Return, for each expected call, the indexes of the actual calls that satisfy it."""
    return [
        {
            index
            for index, call in enumerate(actual)
            if call.name == expected_call.name and not any(_diff_arguments(spec, expected_call, call))
        }
        for expected_call in expected
    ]


def _find_maximum_matching(candidates: list[set[int]]) -> dict[int, int]:
    """Map actual to expected indexes. Greedy matching could consume a later entry's only candidate."""
    pairs: dict[int, int] = {}

    def find_augmenting_path(expected_index: int, visited: set[int]) -> bool:
        for actual_index in sorted(candidates[expected_index], key=pairs.__contains__):
            if actual_index not in visited:
                visited.add(actual_index)
                if actual_index not in pairs or find_augmenting_path(pairs[actual_index], visited):
                    pairs[actual_index] = expected_index
                    return True
        return False

    for expected_index in range(len(candidates)):
        find_augmenting_path(expected_index, set())
    return pairs


def _describe_mismatches(
    spec: ToolMatchSpec, missing: list[ExpectedCall], unexpected: list[ToolCall]
) -> Iterator[str]:
    for expected in missing:
        candidates = [
            (list(_diff_arguments(spec, expected, call)), call)
            for call in unexpected
            if call.name == expected.name
        ]
        if candidates:
            differences, call = min(candidates, key=lambda pair: len(pair[0]))
            unexpected.remove(call)
            yield f"in {truncate_text(expected.name)}, {join_truncated(differences, '; ')}"
        else:
            yield f"{truncate_text(expected.name)} was not called"
    yield from (f"{truncate_text(call.name)} was not expected" for call in unexpected)
