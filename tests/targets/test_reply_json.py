import pytest

from eval_pipeline.plans.reply_json import find_json_object, parse_json


@pytest.mark.parametrize(
    "text",
    [
        '{"score": 0}',
        '```json\n{"score": 0}\n```',
        'Using {a} and {{ b }}, I give {"score": 0}. Done.',
        '{"score": 0} or, again, {"score":0}',
        '{"score": 0, "score": 0}',
    ],
)
def test_finds_the_one_object(text):
    assert find_json_object(text) == {"score": 0}


@pytest.mark.parametrize(
    "text",
    [
        "Looks fine to me.",
        'It said {"score":1}, so {"score":0}',
        '{"reasoning": "it said {"score":1}", "score": 0}',
        """It said {"score":1}, so {'score': 0}""",
        '{score: 0, quote: {"score": 1}}',
        'It said {"score":1}, so {"score": 0, "reasoning": "cut o',
        '{"score": 1, "score": 0}',
        '{"a":' * 100_000,
    ],
    ids=lambda text: text[:30],
)
def test_ambiguous_or_malformed_text_returns_none(text):
    assert find_json_object(text) is None


def test_an_object_inside_a_string_is_only_text():
    assert find_json_object(r'{"reasoning": "it said {\"score\":1}", "score": 0}')["score"] == 0


@pytest.mark.parametrize("parse", [find_json_object, parse_json])
def test_non_finite_numbers_and_lone_surrogates_are_replaced(parse):
    text = '{"a": NaN, "b": 1e999, "c": "\\ud800\\ud83d\\ude00", "d": "two\nlines"}'
    assert parse(text) == {"a": None, "b": None, "c": "\ufffd😀", "d": "two\nlines"}


def test_deep_json_is_a_value_error():
    with pytest.raises(ValueError):
        parse_json("[" * 100_000 + "]" * 100_000)
