"""CSV, TSV and plain lines of text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

from eval_pipeline.test_sets.formats.cells import unescape_formula
from eval_pipeline.test_sets.formats.decoding import SEPARATORS, open_text, read_lines
from eval_pipeline.test_sets.formats.header import MAX_HEADER_ROW, find_header, has_reserved_name, parse_grid
from eval_pipeline.test_sets.formats.table import (
    MAX_ROW_CHARACTERS,
    NumberedRow,
    SourceFile,
    SourceTable,
    check_column_names,
)

_SAMPLE_CHARACTERS = 65_536
_EXCEL_HINT = re.compile(r"sep=(.)[\r\n]")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_MARKDOWN_TABLE = re.compile(r"\s*+\|.*\n *\| *:?---")
_QUOTED_CELL = re.compile(r'"[^"]*"')
_QUOTE_IN_BARE_CELL = re.compile(r'(?:^|\t)[^"\t][^"\t]*"')
_REQUIRED_QUOTES = re.compile(r'(?:^|\t)"[^"\t]*(?:""|[,;])')


@dataclass(frozen=True)
class _CsvDialect:
    separator: str
    skip_initial_space: bool = False
    quoted: bool = True

    def parse_lines(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.separator,
            skipinitialspace=self.skip_initial_space,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=strict,
        )


def read_delimited(source: SourceFile) -> SourceTable:
    # The limit is shared by the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    with open_text(source) as file:
        sample = file.read(_SAMPLE_CHARACTERS)
    if sample.lstrip().startswith("```"):
        raise source.build_error("the file starts with a Markdown code fence. Delete the ``` lines.")
    if _MARKDOWN_TABLE.match(sample):
        raise source.build_error(
            "this is a Markdown table. Paste it into a spreadsheet, and save that as CSV."
        )
    if source.columns is None and _JSON_START.match(sample):
        raise source.build_error("this looks like JSON, not a table. Rename the file to end in .json.")
    hint = _EXCEL_HINT.match(sample)
    lines = io.StringIO(sample, newline="").readlines()[bool(hint) :]
    dialect = _CsvDialect(hint[1] if hint and hint[1] in SEPARATORS else _find_separator(lines, source))
    header_row, header = _parse_header(lines, dialect, source)
    if len(header) > 1 and all(name.startswith(" ") for name in header[1:]):
        dialect = replace(dialect, skip_initial_space=True)
    if dialect.separator == "\t":
        dialect = replace(dialect, quoted=_uses_quoting(source, dialect, header_row + bool(hint)))
    table = parse_grid(islice(_read_records(source, dialect), bool(hint), None), source)
    # Only an export has escaped formulas, and every export has this column.
    if "reference" not in table.names:
        return table
    names = check_column_names(source, map(unescape_formula, table.names))
    return SourceTable(names, _unescape_rows(table.rows))


def read_text(source: SourceFile) -> SourceTable:
    """Read one case per line, or a spreadsheet's tab-delimited export, which has the same extension."""
    with closing(read_lines(source)) as lines:
        first_cells = next(lines, "").split("\t")
    if len(source.columns or ()) > 1 or (len(first_cells) > 1 and has_reserved_name(first_cells, source)):
        return read_delimited(source)
    numbered = enumerate(read_lines(source), 1)
    rows = ((number, [line.rstrip("\r\n")]) for number, line in numbered if line.strip())
    return SourceTable(check_column_names(source, source.columns or ["text"]), rows, unit="line")


def _parse_header(lines: list[str], dialect: _CsvDialect, source: SourceFile) -> NumberedRow:
    head = list(islice(enumerate(dialect.parse_lines(lines, strict=False), 1), MAX_HEADER_ROW))
    return find_header(head, source) or (0, [])


def _find_separator(lines: list[str], source: SourceFile) -> str:
    """Detect the separator. It must split the header, since commas in prose mislead `csv.Sniffer`."""
    default_separator = "," if source.path.suffix.lower() == ".csv" else "\t"
    headers = {
        separator: _parse_header(lines, _CsvDialect(separator), source)[1]
        for separator in dict.fromkeys(default_separator + SEPARATORS)
    }
    candidates = [separator for separator, cells in headers.items() if len(cells) > 1]
    if source.columns is not None:
        candidates = [separator for separator in candidates if len(headers[separator]) == len(source.columns)]
    elif reserved_candidates := [
        separator for separator in candidates if has_reserved_name(headers[separator], source)
    ]:
        return reserved_candidates[0]
    if len(candidates) < 2 or candidates[0] == "\t":
        return candidates[0] if candidates else default_separator
    outside_quotes = _QUOTED_CELL.sub("", "".join(lines[:MAX_HEADER_ROW])).replace("\r", "\n")
    # Tested one at a time, because the sniffer breaks ties by a fixed preference.
    if (
        len(
            consistent_candidates := [
                separator for separator in candidates if _is_consistent_separator(outside_quotes, separator)
            ]
        )
        == 1
    ):
        return consistent_candidates[0]
    raise source.build_error(
        f"the separator could be {' or '.join(map(repr, candidates))}. "
        f"Add a first line that names the right one, such as sep={candidates[-1]}"
    )


def _is_consistent_separator(sample: str, separator: str) -> bool:
    try:
        # Without quotes, the sniffer uses row consistency, not the characters adjacent to quotes.
        csv.Sniffer().sniff(re.sub("[\"']", "", sample), separator)
    except csv.Error:
        return False
    return True


def _uses_quoting(source: SourceFile, dialect: _CsvDialect, header_row: int) -> bool:
    """Return whether a TSV file uses quoting, as a spreadsheet's does. This needs a scan of the full file."""
    has_opening_quote = has_bare_quote = needs_quoting = False
    for number, line in enumerate(read_lines(source), 1):
        if '"' in line:
            line = line.replace("\t ", "\t") if dialect.skip_initial_space else line
            opens_quote = line.startswith('"') or '\t"' in line
            has_opening_quote |= opens_quote
            has_bare_quote = has_bare_quote or bool(_QUOTE_IN_BARE_CELL.search(line))
            needs_quoting = (
                needs_quoting or (opens_quote and number == header_row) or bool(_REQUIRED_QUOTES.search(line))
            )
    if not has_opening_quote:
        return False
    plain_rows, plain_valid = _count_regular_rows(source, replace(dialect, quoted=False), header_row)
    quoted_rows, quoted_valid = _count_regular_rows(source, dialect, header_row)
    if not (plain_valid and quoted_valid):
        # If neither dialect parses, the one that gets further has the more useful error.
        return quoted_valid or (not plain_valid and quoted_rows > plain_rows)
    quoted = quoted_rows == plain_rows and needs_quoting and not has_bare_quote
    source.report_notice(
        f"read double quotes around a cell as {'quoting' if quoted else 'part of its text'}."
    )
    return quoted


def _count_regular_rows(source: SourceFile, dialect: _CsvDialect, header_row: int) -> tuple[int, bool]:
    """Return the count of leading rows as wide as the header, and whether all rows are."""
    row_count = width = 0
    try:
        with closing(read_lines(source)) as lines:
            for cells in islice(dialect.parse_lines(lines), max(header_row - 1, 0), None):
                if "".join(cells).strip():
                    width = width or len(cells)
                    if len(cells) != width:
                        return row_count, False
                    row_count += 1
    except csv.Error:
        return row_count, False
    return row_count, True


def _read_records(source: SourceFile, dialect: _CsvDialect) -> Iterator[NumberedRow]:
    """Yield rows with the row numbers that a spreadsheet shows."""
    row_number = 0
    try:
        with closing(read_lines(source)) as lines:
            for row_number, cells in enumerate(dialect.parse_lines(lines), 1):
                yield row_number, cells
    except csv.Error as error:
        problem = "text follows a closing quote" if "expected after" in str(error) else "a quote never closes"
        raise source.build_error(
            f'{problem}. Put the whole cell in double quotes, and write each quote inside it twice ("").',
            f"row {row_number + 1}",
        ) from None


def _unescape_rows(rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    for number, cells in rows:
        yield number, list(map(unescape_formula, cells)) if "'" in "".join(cells) else cells
