import asyncio
import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import try_to_load_from_cache

from eval_pipeline.encoder import DEFAULT_FILE, DEFAULT_MODEL, TOKENIZER_FILE, load_encoder
from eval_pipeline.errors import InputError
from eval_pipeline.targets.answer_parsing import parse_answers
from tests.targets.support import (
    TEAM_QUESTIONS,
    URGENT_QUESTIONS,
    build_request,
    call_target,
    check_target,
    open_test_target,
    parse_questions,
    parse_target_spec,
)

SPEC = {"kind": "embedded"}
OPTIONS = {"billing": "Invoices, charges and refunds", "technical": "Errors, crashes and login problems"}


def answer_question(text, question, spec=SPEC, directory=Path()):
    questions = parse_questions({"q": question})
    return parse_answers(questions, call_target(spec, build_request(text), questions, directory).output)[0]


@pytest.mark.parametrize("text", ["Hello", "", "\ud800\x00", "word " * 400_000], ids=len)
def test_any_text_gives_a_unit_vector(text):
    assert np.linalg.norm(load_encoder().encode(text)) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I was charged twice and want my money back", "billing"),
        ("The app crashes when I sign in", "technical"),
        ("Which flour is best for sourdough bread?", "Other"),
        ("hi, can someone help?", "Not enough information"),
    ],
)
def test_choice_selects_nearest_option_or_abstains(text, expected):
    lens = {"other": True, "not_enough_information": True}
    parsed = answer_question(text, {"type": "choice", "options": OPTIONS, "lens": lens})
    assert parsed.answer == expected and sum(parsed.probabilities.values()) == pytest.approx(1, abs=1e-3)
    assert answer_question(text, {"type": "choice", "options": OPTIONS}).answer in OPTIONS


def test_yes_no_probability_follows_examples():
    examples = {"yes": ["Everything is down, we need help now"], "no": ["An idea for some day, no rush"]}
    question = {"type": "yes_no", "examples": examples}
    assert answer_question("Urgent: the site is down!", question).probability > 0.7
    assert answer_question("Just a suggestion, take your time", question).probability < 0.3


@pytest.mark.parametrize(
    ("spec", "questions", "expected_message"),
    [
        (SPEC, {}, "only answers questions"),
        (SPEC, URGENT_QUESTIONS, "examples of each side"),
        (SPEC | {"model": "./nowhere"}, TEAM_QUESTIONS, "does not exist"),
    ],
)
def test_unsupported_configuration_raises_input_error(tmp_path, spec, questions, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check_target(parse_target_spec(spec), questions, tmp_path)


def test_model_loads_from_local_directory(tmp_path):
    load_encoder()
    (tmp_path / "model").mkdir()
    for name, source in {
        "a.onnx": DEFAULT_FILE,
        "b.onnx": TOKENIZER_FILE,
        TOKENIZER_FILE: TOKENIZER_FILE,
    }.items():
        (tmp_path / "model" / name).symlink_to(try_to_load_from_cache(DEFAULT_MODEL, source))
    spec, question = SPEC | {"model": "./model", "file": "a.onnx"}, {"type": "choice", "options": OPTIONS}
    assert answer_question("A refund", question, spec, tmp_path) == answer_question("A refund", question)
    assert all((tmp_path / name).is_file() for name in parse_target_spec(spec).files)
    with pytest.raises(InputError, match="sentence encoder in ONNX form"):
        answer_question("A refund", question, spec | {"file": "b.onnx"}, tmp_path)


def test_the_hub_is_asked_only_for_what_is_not_cached(server):
    load_encoder()
    code = "from eval_pipeline.encoder import *; load_encoder(); print('loaded'); load_encoder('no/such')"
    server.reply("", 404)
    environment = os.environ | {"HF_ENDPOINT": server.url, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert result.stdout == "loaded\n" and "InputError: Cannot download" in result.stderr
    assert server.seen and not any(DEFAULT_MODEL in request.path for request in server.seen)


@pytest.mark.parametrize(("examples", "min_accuracy"), [(0, 0.61), (5, 0.76)])
def test_banking77_reaches_minimum_accuracy(public_data, examples, min_accuracy):
    def read_rows(name):
        with (public_data / "banking77" / name).open(encoding="utf-8", newline="") as file:
            return [(row["text"], row["category"]) for row in csv.DictReader(file)]

    texts = {}
    for text, category in read_rows("train.csv"):
        texts.setdefault(category, []).append(text)
    # Spread out, because neighbouring rows are near copies of each other.
    options = {name: {"examples": values[:: len(values) // 5][:examples]} for name, values in texts.items()}
    questions = parse_questions({"q": {"type": "choice", "options": options}})

    async def compute_accuracy(cases):
        async with open_test_target(SPEC, questions) as target:
            replies = await asyncio.gather(
                *(target.send_request(build_request(text), "") for text, _ in cases)
            )
        answers = [parse_answers(questions, reply.output)[0].answer for reply in replies]
        return np.mean([predicted == label for predicted, (_, label) in zip(answers, cases, strict=True)])

    accuracy = asyncio.run(compute_accuracy(read_rows("test.csv")))
    print(f"{accuracy:.1%}")
    assert accuracy >= min_accuracy
