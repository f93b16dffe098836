"""Retrieves the two chunks that share most words with the question, and answers with the first."""

import re

CHUNKS = [
    "doc-1: Returns are accepted within 30 days.",
    "doc-2: Delivery takes 3 working days.",
    "doc-3: Delivery is free over 50 euros.",
    "doc-4: Gift cards are valid for 2 years.",
]


def words(text):
    return set(re.findall(r"\w+", text.lower()))


def answer(case):
    ranked = sorted(CHUNKS, key=lambda chunk: -len(words(chunk) & words(case["question"])))
    return {"output": ranked[0].partition(": ")[2], "context": ranked[:2]}
