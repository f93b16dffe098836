"""Reads a label, which is one text or a JSON list of them."""

from typing import Any

import msgspec

_LIST_DECODER = msgspec.json.Decoder(list[msgspec.Raw])


class InvalidLabelError(Exception):
    """The case is not checked. The message completes the sentence "The label ..."."""


def parse_json_list(text: str) -> list[str] | None:
    """Return each entry of a JSON list as a string, with "" for null, or None if `text` is not a list."""
    if not text.startswith("["):
        return None
    try:
        # Raw entries keep numbers as typed: 1.50 is not 1.5 to a text metric.
        raw_entries = [bytes(entry).decode() for entry in _LIST_DECODER.decode(text)]
        return [_decode_entry(entry).strip() for entry in raw_entries]
    except ValueError, RecursionError:
        return None


def _decode_entry(raw_entry: str) -> str:
    if raw_entry.startswith('"'):
        return msgspec.json.decode(raw_entry, type=str)
    return "" if raw_entry == "null" else raw_entry


def parse_list(text: str | None) -> list[str]:
    """Return the entries of a JSON list, or else `[text]`. Drop blanks, which would match anything."""
    text = (text or "").strip()
    entries = parse_json_list(text)
    return [entry for entry in ([text] if entries is None else entries) if entry]


def parse_accepted_answers(label: str | None) -> list[str]:
    if answers := parse_list(label):
        return answers
    raise InvalidLabelError("lists nothing")


def parse_label_json(label: str | None) -> Any:
    try:
        return msgspec.json.decode(label or "")
    except ValueError:
        raise InvalidLabelError("is not JSON") from None
