"""Results go to standard output; progress and messages go to standard error."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TextIO

import msgspec

from eval_pipeline.cli.rendering import build_renderable
from eval_pipeline.cli.rendering import replace_control_chars as replace_control_chars
from eval_pipeline.errors import InputError
from eval_pipeline.reports.formats.blocks import Block, HeadingBlock, TableBlock, flatten_blocks

if TYPE_CHECKING:
    from eval_pipeline.launcher import LocalLauncher
    from eval_pipeline.operations.workspace import Workspace
    from eval_pipeline.store.runs.records import Run


_PIPE_WIDTH = 160


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def print_message(self, message: str) -> None:
        print(replace_control_chars(message), file=sys.stderr, flush=True)

    @contextmanager
    def open_workspace(self) -> Iterator[Workspace]:
        from eval_pipeline.operations.workspace import open_workspace

        # Output printed by a user's function must not mix with the result.
        with redirect_stdout(sys.stderr), open_workspace(self.print_message) as workspace:
            yield workspace

    def create_launcher(
        self, workspace: Workspace, *, queue: bool = False, wait: bool = False
    ) -> LocalLauncher:
        from eval_pipeline.launcher import LocalLauncher

        def track_progress(run: Run) -> AbstractContextManager[object]:
            from eval_pipeline.cli.progress import show_progress

            return show_progress(workspace, run)

        return LocalLauncher(workspace, queue, wait, track_progress)

    def print_result[T](self, value: T, as_json: bool, build_blocks: Callable[[T], Sequence[Block]]) -> None:
        if as_json:
            self.write_bytes(msgspec.json.format(msgspec.json.encode(value, enc_hook=str)) + b"\n")
        else:
            self.print_blocks(build_blocks(value))

    def write_bytes(self, data: bytes) -> None:
        self.stream.buffer.write(data)
        self.stream.buffer.flush()

    def print_blocks(self, blocks: Iterable[Block]) -> None:
        from rich.console import Console

        width = None if self.stream.isatty() else shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns
        console = Console(file=self.stream, width=width, highlight=False, markup=False, emoji=False)
        with console.capture() as captured:
            previous = None
            for block in flatten_blocks(blocks):
                if previous and (
                    isinstance(block, TableBlock | HeadingBlock) or isinstance(previous, TableBlock)
                ):
                    console.print()
                if isinstance(block, TableBlock) and block.title:
                    console.print(replace_control_chars(block.title), style="italic", soft_wrap=True)
                # Text may contain commands to copy, so leave wrapping to the terminal.
                console.print(
                    build_renderable(block, console.width),
                    soft_wrap=not isinstance(block, TableBlock),
                    crop=False,
                )
                previous = block
        self.write_bytes("".join(line.rstrip() + "\n" for line in captured.get().splitlines()).encode())

    @contextmanager
    def open_output(self, path: Path | None, *, binary: bool = False) -> Iterator[BinaryIO]:
        """Yield standard output if `path` is None, otherwise a file that replaces `path` atomically."""
        if path is None:
            if binary and self.stream.isatty():
                raise InputError("Parquet is not text. Give --output FILE, or redirect it to one.")
            yield self.stream.buffer
            self.stream.buffer.flush()
            return
        in_place = path.exists() and not path.is_file()
        temp_path = path if in_place else path.with_name(f".{path.name}.partial")
        try:
            file = temp_path.open("wb")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Check the path.") from None
        try:
            with file:
                yield file
            if not in_place:
                temp_path.replace(path)
        finally:
            if not in_place:
                temp_path.unlink(missing_ok=True)
        self.print_message(f"Wrote {path}.")
