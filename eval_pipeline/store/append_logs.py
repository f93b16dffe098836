"""Small records that several processes append to one file, each on a line with its CRC-32."""

import fcntl
import os
import threading
import zlib
from pathlib import Path

import msgspec

from eval_pipeline.store import files


class AppendLog[T]:
    def __init__(self, path: Path, record_type: type[T]) -> None:
        self.path, self._record_type = path, record_type
        self._offset, self._is_synced = 0, True
        self._read_lock = threading.Lock()

    def read_new_records(self) -> list[T]:
        """Return the records appended since the last call. A last line without a newline is a torn write."""
        with self._read_lock:
            try:
                with self.path.open("rb") as file:
                    file.seek(self._offset)
                    *lines, _ = file.read().split(b"\n")
            except FileNotFoundError:
                return []
            records = list(map(self._decode_line, lines))
            self._offset += sum(len(line) + 1 for line in lines)
            return records

    def _decode_line(self, line: bytes) -> T:
        checksum, _, body = line.partition(b" ")
        if checksum != b"%08x" % zlib.crc32(body):
            raise files.CorruptFileError(self.path, "a line fails its checksum")
        return msgspec.json.decode(body, type=self._record_type)

    def append(self, record: T) -> None:
        body = msgspec.json.encode(record)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.truncate(os.pread(file.fileno(), size, 0).rfind(b"\n") + 1)
            file.write(b"%08x %b\n" % (zlib.crc32(body), body))
        self._is_synced = False

    def sync(self) -> None:
        if not self._is_synced:
            self._is_synced = True
            files.fsync_path(self.path)
            files.fsync_path(self.path.parent)
