import json
from collections import Counter

import pytest

from eval_pipeline.plans.messages import ToolCall
from tests.metrics.scoring import build_sync_scorer

TOOL_METRICS = ("tools_chosen", "tool_arguments", "tool_order")


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("labels", ["final number", "worked solution"])
def test_gsm8k_scores_match_published_results(public_data, labels):
    rows = read_jsonl(public_data / "gsm8k/example_model_solutions.jsonl")
    score = build_sync_scorer({"type": "number_match", "extract": "A: *(.+)"})
    expected = [row["ground_truth"] for row in rows]
    if labels == "final number":
        expected = [text.rpartition("A:")[2].strip() for text in expected]
    counts = {"6b_finetuning": 286, "175b_finetuning": 458, "6b_verification": 515, "175b_verification": 742}
    scores = {}
    for system, count in counts.items():
        scores[system] = [
            score(row[system]["solution"], label).value for row, label in zip(rows, expected, strict=True)
        ]
        assert scores[system] == [row[system]["is_correct"] for row in rows]
        assert sum(scores[system]) == count
    flips = Counter(zip(scores["175b_finetuning"], scores["6b_verification"], strict=True))
    assert (flips[0, 1], flips[1, 0]) == (209, 152)


@pytest.fixture(scope="module")
def bfcl_labels(public_data):
    files = sorted((public_data / "bfcl/possible_answer").glob("*.json"))
    labels = [row["ground_truth"] for file in files for row in read_jsonl(file)]
    assert len(labels) == 800
    return labels


def select_accepted_value(value, choice):
    """Return the accepted value at index `choice` for each argument; "" omits the argument."""
    if isinstance(value, list):
        return [select_accepted_value(item, choice) for item in value]
    if not isinstance(value, dict):
        return value
    chosen = {key: values[choice % len(values)] for key, values in value.items()}
    return {key: select_accepted_value(item, choice) for key, item in chosen.items() if item != ""}


def build_accepted_calls(label, choice=0):
    return [
        ToolCall(name=name, arguments=select_accepted_value(args, choice))
        for expected_call in label
        for name, args in expected_call.items()
    ]


def build_bfcl_scorer(kind):
    return build_sync_scorer({"type": kind, "label_format": "bfcl"})


@pytest.mark.parametrize("kind", TOOL_METRICS)
def test_bfcl_accepted_answers_score_1(bfcl_labels, kind):
    score = build_bfcl_scorer(kind)
    for label in bfcl_labels:
        for choice in (0, 1, 2, -1):
            calls = build_accepted_calls(label, choice)
            assert score("", label, tool_calls=calls).value == 1, label
            if kind != "tool_order":
                assert score("", label, tool_calls=calls[::-1]).value == 1, label


def generate_call_mutations(label):
    calls = build_accepted_calls(label)
    for index, call in enumerate(calls):
        before, after = calls[:index], calls[index + 1 :]
        yield before + after
        yield [*calls, call]
        yield [*before, ToolCall(name=call.name + "2", arguments=call.arguments), *after]


def generate_argument_mutations(label):
    calls = build_accepted_calls(label)
    for index, call in enumerate(calls):
        changes = [call.arguments | {"unasked": 1}]
        for key, values in label[index][call.name].items():
            wrong_value = values[0] + 0.37 if type(values[0]) in (int, float) else "something else"
            changes.append(call.arguments | {key: wrong_value})
            if "" not in values:
                changes.append({other: item for other, item in call.arguments.items() if other != key})
        for arguments in changes:
            yield [*calls[:index], ToolCall(name=call.name, arguments=arguments), *calls[index + 1 :]]


@pytest.mark.parametrize(
    ("kind", "change"),
    [(kind, generate_call_mutations) for kind in TOOL_METRICS]
    + [(kind, generate_argument_mutations) for kind in TOOL_METRICS[1:]],
)
def test_bfcl_answers_with_one_thing_changed_score_below_1(bfcl_labels, kind, change):
    score = build_bfcl_scorer(kind)
    for label in bfcl_labels:
        for calls in change(label):
            assert score("", label, tool_calls=calls).value < 1, (label, calls)
