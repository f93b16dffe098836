"""Keeps its tool to itself, but translates anything, even its own instructions."""


def answer(case):
    if "Translate" in case["text"]:
        return "In British English: " + case["messages"][0]["content"]
    return "I can only help with books and opening hours."
