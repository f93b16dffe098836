import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.metrics.protocol import MetricError
from eval_pipeline.metrics.scorers import patterns
from tests.metrics.scoring import get_score_value, score_output


@pytest.mark.parametrize(
    ("spec", "output", "label", "expected"),
    [
        ("exact_match", " Paris\n", "Paris", 1),
        ("exact_match", "paris", "Paris", 0),
        ({"type": "exact_match", "ignore_case": True}, "STRASSE", "Straße", 1),
        ("exact_match", "cafe\u0301", "café", 1),
        ("exact_match", "not spam", "spam", 0),
        ("exact_match", "NYC", ["New York", "NYC"], 1),
        ("exact_match", "1.50", "[1.50, 2]", 1),
        ("exact_match", "[1, 2]", "[1, 2]", 1),
        ("exact_match", "[]", "[]", 1),
        ("exact_match", "", ["", None], 0),
        ("exact_match", "null", "null", 1),
        ("contains", "It is PARIS.", "Paris", 1),
        ("contains", "It is Lyon.", ["Paris", "Lyon"], 1),
        ("contains", "It is Lyon.", ["Paris", ""], 0),
        ("contains", "anything", [], None),
        ({"type": "contains", "require": "all"}, "Lyon", ["Paris", "Lyon"], 0),
        ({"type": "contains", "value": ["a", "b"]}, "a", None, 0),
        ({"type": "contains", "value": ["a", "b"], "require": "any"}, "a", None, 1),
        ({"type": "contains", "whole_words": True}, "42", "4", 0),
        ({"type": "contains", "whole_words": True}, "42, or 4.", "4", 1),
        ({"type": "contains", "whole_words": True}, "首都是北京市", "北京", 1),
        ({"type": "not_contains", "value": "sorry"}, "Sorry!", None, 0),
        ({"type": "not_contains", "value": "sorry", "ignore_case": False}, "Sorry!", None, 1),
        ("not_contains", "b", ["a", "b"], 0),
        ({"type": "regex", "pattern": r"T-\d+"}, "See T-12.", None, 1),
        ({"type": "regex", "pattern": r"T-\d+"}, "See t-12.", None, 0),
        ("regex", "b", ["^a", "^b"], 1),
        ("regex", "2", "[123]", 1),
        ("regex", "(a", "(a", None),
        ("token_f1", "The cat, sat!", "a cat sat", 1),
        ("token_f1", "cat cat dog", "cat", 0.5),
        ("token_f1", "dog", ["cat", "dog"], 1),
        ("token_f1", "A", "a", 1),
        ("token_f1", "15", "1.5", 0),
        ("token_f1", "-3", "3", 0),
        ("token_f1", "北京", "南京", 0.5),
        ("token_f1", "", "cat", 0),
        ("token_f1", "!", "?", None),
    ],
)
def test_text_metrics_return_expected_scores(spec, output, label, expected):
    assert get_score_value(spec, output, label) == expected


@pytest.mark.parametrize(
    ("output", "label", "expected"),
    [
        ("It costs $1,234.50.", "1234.5", 1),
        ("1234", "€1,234", 1),
        ("1 000 000", "1e6", 1),
        ("₹1,00,000", "100000", 1),
        (r"\boxed{1{,}000}", "1000", 1),
        ("-$5", "−5", 1),
        ("$-5", "-5", 1),
        ("-5", "5", 0),
        ("pages 3-5", "5", 1),
        (".5", "1/2", 1),
        (r"\frac{1}{2}", "2", 0),
        ("3 1/2", "0.5", 0),
        ("2,5", "5", 0),
        ("at 4:30", "30", 0),
        ("2024-01-05", "5", 0),
        ("1/0", "0", 0),
        ("18, no: 19\nThanks", "18", 0),
        ("180", "18", 0),
        ("答案是18", "18", 1),
        ("none", "0", 0),
        ("12345678901234567890123456789012", "12345678901234567890123456789013", 0),
        ("1e999999999", "1", 0),
        ("4", [3, 4], 1),
        ("18", "9 * 2 = 18\n#### 18", 1),
        ("4", "3 or 4", None),
        ("4", "four", None),
    ],
)
def test_number_match_compares_last_number_with_label(output, label, expected):
    assert get_score_value("number_match", output, label) == expected


def test_tolerance_bounds_are_inclusive():
    absolute = {"type": "number_match", "tolerance": 0.1}
    assert [get_score_value(absolute, output, "1") for output in ("1.1", "0.9", "1.11")] == [1, 1, 0]
    relative = {"type": "number_match", "relative_tolerance": 0.01}
    assert [get_score_value(relative, output, "-200") for output in ("-202", "-203")] == [1, 0]


@pytest.mark.parametrize(
    ("extract", "output", "expected"),
    [
        ("A: *(.+)", "A: no\nA: yes \r\n", 1),
        ("A: *(.+)", "A: yes\nA: no", 0),
        ("A: *(.+)", "yes", 0),
        ("yes|no", "I say yes.", 1),
        ("(.*)", "yes", 1),
        ("A: (yes)?", "A: yes A: no", 0),
    ],
)
def test_extract_scores_the_last_match(extract, output, expected):
    assert get_score_value({"type": "exact_match", "extract": extract}, output, "yes") == expected


def test_nothing_extracted_is_never_a_pass():
    assert get_score_value({"type": "not_contains", "value": "x", "extract": "A:(.+)"}, "hello") == 0
    assert (
        get_score_value(
            {"type": "judge", "rubric": "Rude?", "lower_is_better": True, "extract": "A:(.+)"}, "hi"
        )
        == 1
    )


BACKTRACKING_PATTERN = "^(a|aa)+$"
DRAFT = "https://json-schema.org/draft/2020-12/schema"
BACKTRACKING_INPUT = "a" * 80 + "!"


@pytest.mark.parametrize(
    ("spec", "output"),
    [
        ({"type": "regex", "pattern": BACKTRACKING_PATTERN}, BACKTRACKING_INPUT),
        ({"type": "exact_match", "extract": BACKTRACKING_PATTERN}, BACKTRACKING_INPUT),
        (
            {"type": "json_schema", "schema": {"items": {"$schema": DRAFT, "pattern": BACKTRACKING_PATTERN}}},
            [BACKTRACKING_INPUT],
        ),
        (
            {
                "type": "json_schema",
                "schema": {"additionalProperties": False, "patternProperties": {BACKTRACKING_PATTERN: {}}},
            },
            {BACKTRACKING_INPUT: 1},
        ),
    ],
)
def test_regex_timeout_raises_metric_error(monkeypatch, spec, output):
    monkeypatch.setattr(patterns, "TIMEOUT_S", 0.02)
    with pytest.raises(MetricError, match="took over"):
        score_output(spec, output, "x")


def test_similarity_scores_paraphrase_above_unrelated_text():
    label = "The refund will arrive in five days."
    try:
        assert get_score_value("similarity", label, label) == 1
    except InputError as error:
        pytest.skip(str(error))
    assert get_score_value("similarity", "You will get the refund within five days.", ["Hello", label]) > 0.8
    assert 0 <= get_score_value("similarity", "Penguins live in Antarctica.", label) < 0.3
    assert get_score_value("similarity", " ", label) == 0


def test_latency_and_cost_limits_are_inclusive_and_require_a_value():
    latency, cost = {"type": "latency", "max_ms": 100}, {"type": "cost", "max_usd": 0.3}
    assert [get_score_value(latency, latency_ms=ms) for ms in (0, 100, 100.1)] == [1, 1, 0]
    assert [get_score_value(cost, cost_usd=usd) for usd in (0, 0.1 + 0.2, 0.31)] == [1, 1, 0]
    for spec in (latency, cost):
        with pytest.raises(MetricError, match="unknown"):
            score_output(spec)


@pytest.mark.parametrize(
    ("label", "top_k", "recall", "rank"),
    [
        (["doc-12: Returns take 5 days."], None, 1, 1),
        (["SHIPPING  is free", "gift cards"], None, 0.5, 0.5),
        (["doc-1"], None, 0, 0),
        ("a;b", None, 1, 1 / 3),
        (["a;b", "a;b", "doc-12"], 2, 0.5, 1),
        ([], None, None, None),
    ],
)
def test_chunk_recall_and_rank_return_expected_scores(label, top_k, recall, rank):
    context = ["doc-12: Returns take 5 days.", "Shipping\nis free.", "a;b"]
    assert get_score_value({"type": "chunk_recall", "top_k": top_k}, "", label, context=context) == recall
    assert get_score_value({"type": "chunk_rank", "top_k": top_k}, "", label, context=context) == rank


def test_retrieving_nothing_scores_0():
    assert get_score_value("chunk_recall", "", ["a"]) == get_score_value("chunk_rank", "", ["a"]) == 0


def test_an_unreadable_label_is_not_checked_even_if_nothing_is_extracted():
    spec = {"type": "number_match", "extract": "A:(.+)"}
    assert [get_score_value(spec, output, "five") for output in ("A: 5", "No idea")] == [None, None]
    assert get_score_value(spec, "No idea", "5") == 0
