"""Export output, as a file or as one JSON array."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from eval_pipeline.cli.options import resolve_export_format
from eval_pipeline.cli.terminal import Terminal

if TYPE_CHECKING:
    from eval_pipeline.test_sets.writing import ExportFormat


class _JsonArrayWriter(io.RawIOBase):
    """A stream that converts JSON Lines, one line per write, to a JSON array."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.is_empty = stream, True

    def write(self, line: Any) -> int:
        self.stream.write((b"[\n" if self.is_empty else b",\n") + line.rstrip(b"\n"))
        self.is_empty = False
        return len(line)


def write_export(
    terminal: Terminal,
    write: Callable[[ExportFormat, BinaryIO], None],
    format: str | None,
    output: Path | None,
    as_json: bool,
) -> None:
    export_format = "jsonl" if as_json else resolve_export_format(format, output)
    with terminal.open_output(output, binary=export_format == "parquet") as stream:
        if not as_json:
            write(export_format, stream)
            return
        array_writer = _JsonArrayWriter(stream)
        write("jsonl", cast("BinaryIO", array_writer))
        stream.write(b"[]\n" if array_writer.is_empty else b"\n]\n")
