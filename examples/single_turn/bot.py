"""Adds up the prices in a question. It overlooks quantities."""

import re


def answer(case):
    prices = re.findall(r"\$([\d,.]*\d)", case["question"])
    total = sum(float(price.replace(",", "")) for price in prices)
    return f"Thank you for asking. Total: ${total:,.2f}"
