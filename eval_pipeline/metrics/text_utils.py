"""Text normalization for comparisons, and quoting for score reasons."""

import re
import unicodedata
from collections.abc import Sequence

# Scripts that put no space between words: Thai, kana and Han.
UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_SPACED_LETTER = re.compile(rf"[^\W{UNSPACED_SCRIPTS}]")


def normalize_text(text: str, ignore_case: bool) -> str:
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text)


def normalize_alphanumeric(text: str) -> str:
    """Return only the letters and digits of `text`, without case, accents or width."""
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKD", text).casefold())


def has_words(text: str, words: str) -> bool:
    """Return whether `words` occurs in `text` other than as part of a longer word."""
    match_letter = _SPACED_LETTER.match
    start = text.find(words)
    while start >= 0:
        starts_mid_word = start > 0 and match_letter(words) and match_letter(text, start - 1)
        if not starts_mid_word and not (match_letter(words[-1]) and match_letter(text, start + len(words))):
            return True
        start = text.find(words, start + 1)
    return False


def truncate_text(text: str, limit: int = 60) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def quote_text(text: str) -> str:
    return repr(truncate_text(text))


def join_truncated(items: Sequence[str], separator: str = ", ") -> str:
    suffix = f" and {len(items) - 3} more" if len(items) > 3 else ""
    return separator.join(items[:3]) + suffix


def join_quoted(texts: Sequence[str], separator: str = ", ") -> str:
    return join_truncated([quote_text(text) for text in texts], separator)


def sanitize_unicode(text: str) -> str:
    """Replace the lone surrogates that JSON escapes and user code can produce."""
    return text.encode(errors="replace").decode()
