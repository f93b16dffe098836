"""Normalizes a message before it is encoded."""

MAX_CHARACTERS = 1000


def normalize_message(message: str) -> str:
    """Collapse whitespace and truncate `message` to MAX_CHARACTERS."""
    return " ".join(message.split())[:MAX_CHARACTERS]
