"""The values of a JSON list or of JSON Lines, one at a time, without loading the file."""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any, TextIO

from eval_pipeline.errors import InputError
from eval_pipeline.test_sets.formats.decoding import open_text
from eval_pipeline.test_sets.formats.json_values import MAX_DEPTH_MESSAGE, InvalidValueError
from eval_pipeline.test_sets.formats.table import SourceFile, is_oversized, quote_value

_BLOCK_SIZE = 1 << 18
# Concatenated files have byte-order marks between their lines.
_WHITESPACE = re.compile("[ \t\r\n\ufeff]*")


def is_json_list(source: SourceFile) -> bool:
    with open_text(source) as file:
        return _JsonScanner(file, source, json.JSONDecoder()).peek() == "["


def read_values(source: SourceFile, decoder: json.JSONDecoder) -> Generator[tuple[int, Any]]:
    """Yield each list item with its 1-based index or, for JSON Lines, each value with its line number."""
    with open_text(source) as file:
        scanner = _JsonScanner(file, source, decoder)
        if scanner.peek() == "[":
            yield from enumerate(scanner.read_items(), 1)
            if scanner.peek():
                raise scanner.build_syntax_error(
                    "Each line must be one object, or the whole file one list of objects"
                )
        while scanner.peek():
            yield scanner.get_line_number(), scanner.read_value()


class _JsonScanner:
    def __init__(self, file: TextIO, source: SourceFile, decoder: json.JSONDecoder) -> None:
        self._file, self._source, self._decode = file, source, decoder.raw_decode
        self._text, self._offset = "", 0
        self._line, self._line_count_offset = 1, 0

    def peek(self) -> str:
        """Return the next non-whitespace character, or an empty string at the end of the file."""
        while True:
            if space := _WHITESPACE.match(self._text, self._offset):
                self._offset = space.end()
            if self._offset < len(self._text) or not self._read_block():
                return self._text[self._offset : self._offset + 1]

    def get_line_number(self) -> int:
        self._line += self._text.count("\n", self._line_count_offset, self._offset)
        self._line_count_offset = self._offset
        return self._line

    def read_items(self) -> Iterator[Any]:
        self._offset += 1
        while self.peek() != "]":
            yield self.read_value()
            if (next_character := self.peek()) == ",":
                self._offset += 1
            elif next_character != "]":
                raise self.build_syntax_error("Expecting ',' or ']'")
        self._offset += 1

    def read_value(self) -> Any:
        while True:
            try:
                value, self._offset = self._decode(self._text, self._offset)
            except json.JSONDecodeError as error:
                # A block can end anywhere, even inside `false` or an escape.
                is_truncated = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if is_truncated and is_oversized(self._text[self._offset :], ",[{"):
                    raise self._build_size_error() from None
                if not (is_truncated and self._read_block()):
                    raise self.build_syntax_error(error.msg.removesuffix(" at"), error.pos) from None
            except RecursionError:
                raise self._source.build_error(MAX_DEPTH_MESSAGE, f"line {self.get_line_number()}") from None
            except InvalidValueError as error:
                raise self._source.build_error(str(error), f"line {self.get_line_number()}") from None
            else:
                return value

    def build_syntax_error(self, reason: str, position: int | None = None) -> InputError:
        start_line = self.get_line_number()
        self._offset = self._offset if position is None else position
        remainder = self._text[self._offset : self._offset + 40].partition("\n")[0]
        if remainder.startswith("```"):
            return self._source.build_error(
                "this is a Markdown code fence. Delete the ``` lines.", f"line {start_line}"
            )
        excerpt = quote_value(remainder) if self._offset < len(self._text) else "the end of the file"
        value_location = (
            f", in the value that starts on line {start_line}" if self.get_line_number() != start_line else ""
        )
        return self._source.build_error(
            f"this is not valid JSON. {reason} at {excerpt}{value_location}. "
            "Correct it, or export the file again.",
            f"line {self.get_line_number()}",
        )

    def _build_size_error(self) -> InputError:
        error = self._source.build_size_error(f"line {self.get_line_number()}")
        return InputError(f"{error} If this object holds many cases, make their list the whole file.")

    def _read_block(self) -> bool:
        # Doubling reduces parse attempts for a large value; the cap bounds reading past the size limit.
        block = self._file.read(min(max(_BLOCK_SIZE, len(self._text) - self._offset), 8 * _BLOCK_SIZE))
        if block.endswith("\r"):
            block += self._file.read(1)
        if block:
            self.get_line_number()
            block = block.replace("\r\n", "\n").replace("\r", "\n")
            self._text, self._offset, self._line_count_offset = self._text[self._offset :] + block, 0, 0
        return bool(block)
