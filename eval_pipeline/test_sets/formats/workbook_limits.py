"""Checks a workbook's size before loading it, since the reader aborts the process when out of memory."""

import re
from collections.abc import Iterator
from zipfile import ZipFile, ZipInfo

from eval_pipeline.test_sets.formats.table import MAX_ROW_CHARACTERS, SourceFile

MAX_UNPACKED_BYTES = 300_000_000
MAX_CELLS = 10_000_000

_STRING_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")
_ROW_END = re.compile(rb"</(?:\w+:)?row>")
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*?\s)?r=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>/]*>""")
_SHARED_STRING = re.compile(rb"""\st=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d{1,10})<""")
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^<>]*t="str")[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)


def check_workbook(source: SourceFile) -> None:
    with ZipFile(source.path) as archive:
        parts = archive.infolist()
        if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
            raise source.build_error(_format_limit_error(f"{MAX_UNPACKED_BYTES // 1_000_000} MB"))
        lengths: list[int] = []
        for part in parts:
            if part.filename.lower().endswith("sharedstrings.xml"):
                for block in _read_blocks(archive, part, _STRING_END, source):
                    lengths += map(len, _STRING_END.split(block)[:-1])
                    if len(lengths) > MAX_CELLS:
                        raise source.build_error(_format_limit_error(f"{MAX_CELLS:,} cells"))
        for part in parts:
            if "sheets/" in part.filename.lower():
                _check_sheet(_read_blocks(archive, part, _ROW_END, source), lengths, source)


def _check_sheet(blocks: Iterator[bytes], lengths: list[int], source: SourceFile) -> None:
    height = width = text_bytes = 0
    for block in blocks:
        # The reader keeps every cell of the rectangle, and a copy of a shared string for each use.
        if cells := _FILLED_CELL.findall(block):
            height = max(height, *map(int, {row for _, row in cells}))
            width = max(width, *map(_parse_column_number, {letters for letters, _ in cells}))
        text_bytes += sum(
            lengths[index] for index in map(int, _SHARED_STRING.findall(block)) if index < len(lengths)
        )
        if height * width > MAX_CELLS:
            raise source.build_error(
                f"a sheet spans {height:,} rows by {width:,} columns, over the limit of {MAX_CELLS:,} cells. "
                "Delete stray cells far from the table, or save the sheet as CSV."
            )
        if text_bytes > MAX_UNPACKED_BYTES:
            raise source.build_error(_format_limit_error(f"{MAX_UNPACKED_BYTES // 1_000_000} MB"))
        if b"</f>" in block and (formula := _UNSAVED_FORMULA.search(block)):
            raise source.build_error(
                "the formula has no saved result, so it would read as empty. Open and save the workbook "
                "in a spreadsheet program, or store the cell as text.",
                f"cell {formula[1].decode()}",
            )


def _read_blocks(
    archive: ZipFile, part: ZipInfo, end_pattern: re.Pattern[bytes], source: SourceFile
) -> Iterator[bytes]:
    """Yield `part` in blocks that end at `end_pattern`, so that no match spans two blocks."""
    buffer = b""
    with archive.open(part) as file:
        while chunk := file.read(1 << 20):
            buffer += chunk
            boundary = max((match.end() for match in end_pattern.finditer(buffer)), default=0)
            yield buffer[:boundary]
            buffer = buffer[boundary:]
            if len(buffer) > MAX_ROW_CHARACTERS:
                raise source.build_size_error("one row")
    yield buffer


def _parse_column_number(letters: bytes) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + letter - ord("A") + 1
    return number


def _format_limit_error(limit: str) -> str:
    return f"the workbook unpacks to more than the limit of {limit}. Save the sheet as CSV."
