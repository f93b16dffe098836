import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline.targets.answer_parsing import ParsedAnswer, parse_answers
from tests.targets.support import TEAM_QUESTIONS, URGENT_QUESTIONS, parse_questions


def build_choice_questions(*options, **lens):
    return parse_questions({"q": {"type": "choice", "options": list(options), "lens": lens}})


@pytest.mark.parametrize(
    "output",
    [
        "billing",
        " **Billing**.\n",
        '"BILLING"',
        "```\nbilling\n```",
        '{"TEAM": " Billing"}',
        'Sure!\n```json\n{"team": "billing"}\n```',
        {"team": "billing", "why": "a refund"},
    ],
)
def test_choice_is_parsed_from_supported_formats(output):
    assert parse_answers(TEAM_QUESTIONS, output, None) == [ParsedAnswer("billing")]


@pytest.mark.parametrize(
    "output",
    [
        "It is billing",
        "billing or sales",
        "bill",
        "Other",
        "{}",
        '{"team": "billing"} {"team": "sales"}',
        {"team": None},
        {"team": ["billing"]},
        {"Team": "billing", "TEAM": "sales"},
        {"route": "billing"},
        {"team": {}},
        {"team": {"billing": 0, "sales": 0}},
        {"team": {"billing": 0.9, "sales": math.nan}},
        {"team": {"billing": 90, "sales": 10}},
        {"team": {"billing": 0.3, "legal": 0.7}},
    ],
)
def test_invalid_output_gives_no_answer(output):
    assert parse_answers(TEAM_QUESTIONS, output, None) == [ParsedAnswer()]


def test_never_matches_a_substring():
    questions = build_choice_questions("spam", "not spam")
    assert parse_answers(questions, "not spam (spam would have a link)")[0].answer is None
    assert parse_answers(questions, "Not spam.")[0].answer == "not spam"


def test_bare_option_is_accepted_only_for_single_question():
    assert parse_answers(TEAM_QUESTIONS | URGENT_QUESTIONS, "billing") == [ParsedAnswer(), ParsedAnswer()]
    assert parse_answers(TEAM_QUESTIONS | URGENT_QUESTIONS, {"urgent": "no"}) == [
        ParsedAnswer(),
        ParsedAnswer("no"),
    ]


@pytest.mark.parametrize("output", [{"team": {"Sales": 0.2, "billing": 0.7}}, {"Sales": 0.2, "billing": 0.7}])
def test_probability_map_gives_answer_and_margin(output):
    assert parse_answers(TEAM_QUESTIONS, output) == [
        ParsedAnswer("billing", 0.7, 0.5, {"sales": 0.2, "billing": 0.7})
    ]


def test_a_tie_goes_to_the_option_listed_first():
    [parsed] = parse_answers(TEAM_QUESTIONS, {"team": {"sales": 0.5, "technical": 0.5}})
    assert (parsed.answer, parsed.margin) == ("technical", 0)


@pytest.mark.parametrize(("value", "answer"), [(2, "2"), (2.0, "2"), (2.5, "2.5"), (True, "true"), (7, None)])
def test_non_string_values_match_string_options(value, answer):
    assert parse_answers(build_choice_questions("2", "2.5", "true", "007"), {"q": value})[0].answer == answer


def test_abstentions_need_the_lens():
    questions = build_choice_questions("a", "b", not_enough_information=True)
    assert parse_answers(questions, "not_enough_information")[0].answer == "Not enough information"
    assert parse_answers(questions, "other")[0].answer is None


@pytest.mark.parametrize(
    ("value", "answer", "probability"),
    [
        ("Yes", "yes", None),
        ("n", "no", None),
        (True, "yes", None),
        (False, "no", None),
        (0.5, "yes", 0.5),
        (0, "no", 0),
        ("0.25", "no", 0.25),
        ({"yes": 0.6, "no": 0.4}, "yes", 0.6),
        ({"false": 0.7}, "no", 0.3),
        ({"yes": 0.375, "no": 0.125}, "yes", 0.75),
        (1.5, None, None),
        (-0.1, None, None),
        (math.nan, None, None),
        ("maybe", None, None),
    ],
)
def test_yes_no_values_are_parsed_to_answer_and_probability(value, answer, probability):
    [parsed] = parse_answers(URGENT_QUESTIONS, {"urgent": value})
    assert (parsed.answer, parsed.probability) == (answer, probability)


def test_token_probabilities_do_not_override_answer():
    probabilities = {"team": {"billing": 0.7, "sales": 0.3}, "urgent": {"yes": 0.8, "no": 0.2}}
    team, urgent = parse_answers(
        TEAM_QUESTIONS | URGENT_QUESTIONS, '{"team": "sales", "urgent": "no"}', probabilities
    )
    assert (team.answer, team.probability, team.margin) == ("sales", 0.3, 0.4)
    assert (urgent.answer, urgent.probability) == ("no", 0.8)


WORDS = st.sampled_from(["team", "urgent", "billing", "yes", "no", "0.5"]) | st.text(max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
)


@given(
    st.sampled_from([TEAM_QUESTIONS, URGENT_QUESTIONS, TEAM_QUESTIONS | URGENT_QUESTIONS]),
    WORDS | st.dictionaries(WORDS, VALUES, max_size=3),
)
def test_any_output_parses_to_valid_answer_or_none(questions, output):
    for question, parsed in zip(questions.values(), parse_answers(questions, output), strict=True):
        assert parsed.answer in (None, *question.answers)
        assert all(0 <= (value or 0) <= 1 for value in (parsed.probability, parsed.margin))
