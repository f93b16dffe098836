import math

import pytest
from pytest import approx

from eval_pipeline.targets.answer_parsing import parse_answers
from eval_pipeline.targets.http.logprobs import compute_answer_probabilities
from tests.targets.support import TEAM_QUESTIONS, URGENT_QUESTIONS, parse_questions

CARD_QUESTIONS = parse_questions(
    {"q": {"type": "choice", "options": ["card", "card_lost", "card_late", "refund"]}}
)


def build_logprob_entry(token, probability):
    raw = token if isinstance(token, bytes) else token.encode()
    return {"token": raw.decode(errors="replace"), "bytes": list(raw), "logprob": math.log(probability)}


def parse_token_steps(questions, *steps, output=None):
    """Parse `steps`: each is a token of probability 1, or alternatives with the sampled one first."""
    entries = []
    for step in steps:
        alternatives = [
            build_logprob_entry(*pair) for pair in (step if isinstance(step, dict) else {step: 1}).items()
        ]
        entries.append(alternatives[0] | {"top_logprobs": alternatives})
    output = output or b"".join(bytes(item["bytes"]) for item in entries).decode()
    parsed_answers = parse_answers(
        questions, output, compute_answer_probabilities(questions, output, entries)
    )
    return parsed_answers if len(parsed_answers) > 1 else parsed_answers[0]


def test_probabilities_are_computed_per_question():
    team, urgent = parse_token_steps(
        TEAM_QUESTIONS | URGENT_QUESTIONS,
        *('{"team":"', {"bill": 0.5, "Bill": 0.1, "tech": 0.3, "sales": 0.1}, 'ing","urgent":"'),
        *({"no": 0.6, "yes": 0.2, "not": 0.2}, '"}'),
    )
    assert team.probabilities == approx({"billing": 0.6, "technical": 0.3, "sales": 0.1})
    assert (team.margin, urgent.answer, urgent.probability) == (approx(0.3), "no", approx(0.25))


def test_shared_prefix_probability_is_split_at_diverging_token():
    steps = {"card": 0.8, "ref": 0.2}, {"_l": 0.75, '"}': 0.25}, {"ost": 0.5, "ate": 0.5}
    parsed = parse_token_steps(CARD_QUESTIONS, '{"q":"', *steps, '"}')
    assert parsed.probabilities == approx({"refund": 0.2, "card": 0.2, "card_lost": 0.3, "card_late": 0.3})


def test_option_that_prefixes_another_gets_separate_probability():
    parsed = parse_token_steps(CARD_QUESTIONS, '{"q":"', "card", {'"}': 0.7, "_lost": 0.3})
    assert parsed.probabilities == approx({"card": 0.7, "card_lost": 0.3})


def test_ambiguous_prefix_of_other_options_is_not_split():
    parsed = parse_token_steps(CARD_QUESTIONS, '{"q":"', {"refund": 0.6, "card": 0.4}, '"}')
    assert (parsed.probability, parsed.margin, parsed.probabilities) == (0.6, None, {"refund": 0.6})


def test_ambiguous_prefix_of_answer_gives_no_probability():
    parsed = parse_token_steps(CARD_QUESTIONS, '{"q":"', {"card_lost": 0.6, "card": 0.4}, '"}')
    assert (parsed.answer, parsed.probability) == ("card_lost", None)


def test_an_unlisted_option_matters_only_if_it_could_be_likely():
    assert (
        parse_token_steps(URGENT_QUESTIONS, '{"urgent":"', {"yes": 0.4, "maybe": 0.3}, '"}').probability
        is None
    )
    assert (
        parse_token_steps(URGENT_QUESTIONS, '{"urgent":"', {"yes": 0.9, "maybe": 0.001}, '"}').probability
        == 1
    )


@pytest.mark.parametrize(
    "steps",
    [
        ('{"urgent":', {' "yes': 0.8, ' "no': 0.2}, '"}'),
        ('{"urgent":', {" true": 0.8, " false": 0.2}, "}"),
        ({"Yes": 0.8, "No": 0.2}, "."),
        ({" yes": 0.8, "no": 0.2},),
    ],
)
def test_probability_is_independent_of_token_boundaries(steps):
    assert parse_token_steps(URGENT_QUESTIONS, *steps).probability == approx(0.8)


def test_draft_answer_in_reasoning_is_ignored():
    steps = (
        '<think>{"urgent":"',
        {"yes": 0.5, "no": 0.5},
        '"}</think>{"urgent":"',
        {"yes": 0.9, "no": 0.1},
        '"}',
    )
    assert parse_token_steps(URGENT_QUESTIONS, *steps, output='{"urgent":"yes"}').probability == approx(0.9)


def test_tokens_that_differ_from_output_give_no_probability():
    assert (
        parse_token_steps(
            URGENT_QUESTIONS, '{"urgent":"', {"no": 0.8, "yes": 0.2}, '"}', output="yes"
        ).probability
        is None
    )


def test_multibyte_character_split_across_tokens_is_decoded():
    questions = parse_questions({"q": {"type": "choice", "options": ["是", "否"]}})
    parsed = parse_token_steps(questions, '{"q":"', {b"\xe6\x98": 0.7, b"\xe5\x90": 0.3}, b"\xaf", '"}')
    assert parsed.probabilities == approx({"是": 0.7, "否": 0.3})


@pytest.mark.parametrize(
    "entries",
    [
        None,
        [],
        "x",
        [None],
        [{"token": 3}],
        [{"token": "yes", "logprob": None}],
        [{"token": "yes", "logprob": 9e9}],
    ],
)
def test_malformed_entries_return_none(entries):
    assert compute_answer_probabilities(URGENT_QUESTIONS, "yes", entries) is None


def test_alternatives_with_same_candidate_options_are_merged():
    parsed = parse_token_steps(
        CARD_QUESTIONS, '{"q":"', {"card": 0.6, "C": 0.2, "ref": 0.2}, {"_lost": 0.75, '"': 0.25}, '"}'
    )
    assert parsed.probabilities == approx({"card_lost": 0.6, "card": 0.2, "refund": 0.2})
