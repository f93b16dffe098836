"""Computes each option's probability from token log-probabilities, where they determine it.

A server lists alternatives only along the path that the model took. So this follows the written answer
token by token, and gives each alternative's probability to the option that it leads to.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from eval_pipeline.plans.questions import Question
from eval_pipeline.targets.answer_parsing import TOLERANCE, parse_answers


class _AnswerToken(NamedTuple):
    """A token that holds part of an answer. `lead` is what it has before the answer, such as a quote."""

    prefix: bytes
    entry: dict[str, Any]


class _OptionMatcher:
    def __init__(self, spellings: Mapping[str, str], endings: bytes) -> None:
        self._terminators = endings
        self.spellings = {_encode_spelling(spelling): answer for spelling, answer in spellings.items()}

    def find_complete(self, text: bytes) -> set[str]:
        """Return the answers that `text` starts with in full, followed by a terminator."""
        return {
            answer
            for spelling, answer in self.spellings.items()
            if len(text) > len(spelling)
            and text.startswith(spelling)
            and text[len(spelling)] in self._terminators
        }

    def find_reachable(self, text: bytes) -> frozenset[str]:
        """Return the answers that a value starting with `text` can complete to."""
        prefixed = {answer for spelling, answer in self.spellings.items() if spelling.startswith(text)}
        return frozenset(prefixed | self.find_complete(text))


def compute_answer_probabilities(
    questions: Mapping[str, Question], output: str, entries: Any
) -> dict[str, dict[str, float]] | None:
    """Return the answer probabilities by question id, for the questions where the tokens determine them."""
    by_question = {}
    try:
        tokens = [_get_token_bytes(entry) for entry in entries]
        for (name, question), parsed in zip(questions.items(), parse_answers(questions, output), strict=True):
            if parsed.answer is None or parsed.probability is not None:
                continue
            if located := _locate_answer(
                name, question, parsed.answer, b"".join(tokens), len(questions) == 1
            ):
                start, matcher = located
                if probabilities := _accumulate_probabilities(
                    _list_answer_tokens(tokens, entries, start), matcher, parsed.answer
                ):
                    by_question[name] = probabilities
    except AttributeError, KeyError, TypeError, ValueError, OverflowError:
        return None  # Absent, or in a server-specific format. The answer itself still counts.
    return by_question or None


def _encode_spelling(text: str) -> bytes:
    return json.dumps(text.strip(), ensure_ascii=False)[1:-1].encode().lower()


def _get_token_bytes(entry: dict[str, Any]) -> bytes:
    # A token may hold part of a character, which only its bytes can show.
    byte_values = entry.get("bytes")
    return (
        bytes(byte_values) if byte_values and isinstance(byte_values, list) else entry["token"].encode()
    ).lower()


def _get_probability(entry: dict[str, Any]) -> float:
    probability: float = entry["prob"] if "prob" in entry else math.exp(entry["logprob"])
    if not 0 <= probability <= 1.001:
        raise ValueError("not a probability")
    return probability


def _locate_answer(
    name: str, question: Question, answer: str, text: bytes, is_only_question: bool
) -> tuple[int, _OptionMatcher] | None:
    """Find the answer's offset in the token `text`, which may have code fences that the output lacks."""
    after_reasoning = text.rfind(b"</think>") + len(b"</think>") if b"</think>" in text else 0
    key_pattern = re.compile(b'"' + re.escape(_encode_spelling(name)) + rb'"\s*:\s*("?)')
    if matches := list(key_pattern.finditer(text, after_reasoning)):
        start, endings = matches[-1].end(), b'"' if matches[-1][1] else b",} \r\n"
    elif is_only_question:
        start, endings = len(text) - len(text[after_reasoning:].lstrip(b" \r\n\"'`*")), b"\"'`*.!\r\n"
    else:
        return None
    # Spellings such as `true` and `1` count only where the model used one; a schema forbids them.
    for spellings in ({answer: answer for answer in question.answers}, question.spellings):
        matcher = _OptionMatcher(spellings, endings)
        if answer in matcher.find_complete(text[start:] + b"\n"):
            return start, matcher
    return None


def _list_answer_tokens(tokens: list[bytes], entries: list[dict[str, Any]], start: int) -> list[_AnswerToken]:
    steps, position = [], 0
    for token, entry in zip(tokens, entries, strict=True):
        if position + len(token) > start:
            steps.append(_AnswerToken(token[: max(0, start - position)], entry))
        position += len(token)
    return steps


def _accumulate_probabilities(
    steps: list[_AnswerToken], matcher: _OptionMatcher, answer: str
) -> dict[str, float] | None:
    # Alternatives that several options start with cannot be split between them.
    masses: dict[frozenset[str], float] = defaultdict(float)
    prefix, path_probability = b"", 1.0
    for step in steps:
        branches = _compute_branches(step, prefix, matcher)
        if branches is None:
            return None
        prefix += _get_token_bytes(step.entry).removeprefix(step.prefix)
        total = sum(branches.values())
        reachable = matcher.find_reachable(prefix)
        chosen_mass = branches.pop(reachable, 0.0)
        for answers, probability in branches.items():
            masses[answers] += path_probability * probability / total
        path_probability *= chosen_mass / total
        if reachable == {answer}:
            masses[frozenset([answer])] += path_probability
            return _drop_ambiguous_options(masses, answer)
    return None


def _compute_branches(
    step: _AnswerToken, prefix: bytes, matcher: _OptionMatcher
) -> dict[frozenset[str], float] | None:
    """Return the probability of each reachable set of options, or None if unlisted tokens might matter."""
    entries = step.entry.get("top_logprobs") or step.entry.get("top_probs") or []
    probabilities = [_get_probability(entry) for entry in entries]
    if not any(_is_same_token(entry, step.entry) for entry in entries):
        entries = [*entries, step.entry]
    branches: dict[frozenset[str], float] = defaultdict(float)
    for entry in entries:
        token = _get_token_bytes(entry)
        is_blank = not token or not (prefix + token).strip()
        if is_blank or not token.lstrip().startswith(step.prefix.lstrip()):
            continue
        text = (prefix + token).lstrip().removeprefix(step.prefix.lstrip()).lstrip()
        # Some servers list tokens that the schema then forbids.
        if answers := matcher.find_reachable(text):
            branches[answers] += _get_probability(entry)
    total = sum(branches.values())
    seen = frozenset().union(*branches)
    # An unlisted option is bounded by the lowest listed probability and by the remaining mass.
    max_unlisted = (
        min([*probabilities, 1 - sum(map(_get_probability, entries))])
        if matcher.find_reachable(prefix) - seen
        else 0
    )
    return branches if total > 0 and max_unlisted <= TOLERANCE * total else None


def _is_same_token(left: dict[str, Any], right: dict[str, Any]) -> bool:
    return bool(left["token"] == right["token"] and _get_token_bytes(left) == _get_token_bytes(right))


def _drop_ambiguous_options(masses: Mapping[frozenset[str], float], answer: str) -> dict[str, float] | None:
    """Omit each option that may have more than TOLERANCE probability in a shared alternative."""
    probabilities: dict[str, float] = {}
    ambiguous: dict[str, float] = defaultdict(float)
    for answers, mass in masses.items():
        for name in answers:
            if len(answers) == 1:
                probabilities[name] = round(mass, 6)
            else:
                ambiguous[name] += mass
    probabilities = {name: mass for name, mass in probabilities.items() if ambiguous[name] <= TOLERANCE}
    return probabilities if answer in probabilities else None
