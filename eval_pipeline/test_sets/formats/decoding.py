"""Decodes a file in the encoding that the user specified."""

import codecs
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TextIO

from eval_pipeline.errors import InputError
from eval_pipeline.test_sets.formats.table import MAX_ROW_CHARACTERS, SourceFile, is_oversized

SEPARATORS = ",\t;|"
SURROGATE = re.compile("[\ud800-\udfff]")
_ENCODING_HINT = "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."


def replace_lone_surrogates(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode, with U+FFFD."""
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)


@contextmanager
def open_text(source: SourceFile) -> Iterator[TextIO]:
    """Open `source` past any byte-order mark, without newline translation."""
    try:
        "".encode(source.encoding)
        codecs.lookup(source.encoding)
    except LookupError, ValueError:
        raise InputError(
            f"--encoding {source.encoding!r} names no text encoding. Try utf-8, utf-16 or cp1252."
        ) from None
    try:
        with source.path.open(encoding=source.encoding, newline="") as file:
            prefix = file.read(4)
            # UTF-16 without a byte-order mark is valid UTF-8, with a NUL next to each letter.
            if "\0" in prefix:
                raise source.build_error(
                    f"this is not {source.encoding} text: it has NUL bytes. {_ENCODING_HINT}"
                )
            file.seek(0)
            if prefix.startswith("\ufeff"):
                file.read(1)
            yield file
    except UnicodeError as error:
        description = (
            f"byte 0x{error.object[error.start]:02x}" if isinstance(error, UnicodeDecodeError) else "this"
        )
        raise source.build_error(
            f"{description} is not {source.encoding} text. {_ENCODING_HINT}", _find_undecodable_line(source)
        ) from None


def read_lines(source: SourceFile) -> Generator[str]:
    with open_text(source) as file:
        for line_number, line in enumerate(iter(partial(file.readline, MAX_ROW_CHARACTERS), ""), 1):
            if is_oversized(line, SEPARATORS):
                raise source.build_size_error(f"line {line_number}")
            yield line


def _find_undecodable_line(source: SourceFile) -> str:
    """Locate the first undecodable line. Text is decoded in blocks, so the error has no line number."""
    with suppress(UnicodeError), source.path.open(encoding=source.encoding, errors="surrogateescape") as file:
        for line_number, line in enumerate(iter(partial(file.readline, MAX_ROW_CHARACTERS), ""), 1):
            if SURROGATE.search(line):
                return f"line {line_number}"
    return ""
