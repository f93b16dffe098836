"""Stands in for a model: each call gives either tool calls or the final reply."""

import re


def call(name, order):
    return {"output": "", "tool_calls": [{"name": name, "arguments": {"id": order}}]}


def answer(case):
    number = re.search(r"\d+", case["text"])
    if not number:
        return "Which order is this about?"
    last = case["messages"][-1]
    if last["role"] == "user":
        return call("find_order", int(number[0]))
    if "delivered" in last["content"] and "refund" in case["text"]:
        return call("refund", int(number[0]))
    return f"Order {number[0]}: {last['content']}"
