"""Stands in for a model that plays the user. The last message holds the goal and the conversation."""

import json


def speak(case):
    brief = json.loads(case["messages"][-1]["content"])
    if not brief["conversation"]:
        return {"message": "I would like a table.", "done": False}
    return {"message": brief["goal"], "done": "Booked" in brief["conversation"][-1]["assistant"]}
