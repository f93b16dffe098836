"""Books a table once the conversation has named a day and a number of people."""

import re


def answer(case):
    said = " ".join(message["content"] for message in case["messages"] if message["role"] == "user")
    day, people = re.search(r"[A-Z][a-z]+day", said), re.search(r"\d+", said)
    if "table" not in said:
        return "Sorry, I only book tables."
    if not day:
        return "For which day?"
    return f"Booked: {day[0]} for {people[0]}." if people else "For how many people?"
