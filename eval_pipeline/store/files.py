"""Atomic, durable writes and verified reads: a file is complete, absent, or reported as corrupt."""

import getpass
import hashlib
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import msgspec

from eval_pipeline.errors import StoreError

_COMMITTED_NAME_PATTERN = re.compile(r".+\.([0-9a-f]{16})\.parquet")


class CorruptFileError(StoreError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(
            f"{path} is damaged or missing ({problem}). Restore it from a backup; "
            "`evalpipe doctor` checks the whole store."
        )
        self.path, self.problem = path, problem


class _ChecksummedRecord(msgspec.Struct):
    crc32: int
    record: msgspec.Raw


def get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def compute_age_seconds(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()


def get_author() -> str:
    try:
        return os.environ.get("EVALPIPE_USER") or getpass.getuser()
    except KeyError, OSError:  # A container may run under an id that has no name.
        return f"uid {os.getuid()}"


def fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _reserve_temp_path(directory: Path) -> Iterator[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f".{secrets.token_hex(8)}.tmp"
    try:
        yield path
        fsync_path(directory)
    finally:
        path.unlink(missing_ok=True)


def _has_checksum(path: Path) -> bool:
    # Dagster reads the YAML files, and every release must be able to read the format number.
    return path.suffix != ".yaml" and path.name != "format.json"


def _encode_record(path: Path, record: object) -> bytes:
    body = msgspec.json.encode(record)
    return (
        msgspec.json.encode(_ChecksummedRecord(zlib.crc32(body), msgspec.Raw(body)))
        if _has_checksum(path)
        else body
    )


def write_record(path: Path, record: object) -> None:
    write_bytes(path, _encode_record(path, record))


def write_bytes(path: Path, content: bytes) -> None:
    with _reserve_temp_path(path.parent) as temp_path:
        temp_path.write_bytes(content)
        fsync_path(temp_path)
        temp_path.replace(path)


def create_record(path: Path, record: object) -> bool:
    """Write `record` unless `path` exists; return whether it was written. One concurrent writer wins."""
    with _reserve_temp_path(path.parent) as temp_path:
        temp_path.write_bytes(_encode_record(path, record))
        fsync_path(temp_path)
        try:
            os.link(temp_path, path)
        except FileExistsError:
            return False
    return True


def read_record[T](path: Path, record_type: type[T]) -> T:
    record = find_record(path, record_type)
    if record is None:
        raise CorruptFileError(path, "no such file")
    return record


def find_record[T](path: Path, record_type: type[T]) -> T | None:
    try:
        body = path.read_bytes()
        if _has_checksum(path):
            envelope = msgspec.json.decode(body, type=_ChecksummedRecord)
            if zlib.crc32(body := bytes(envelope.record)) != envelope.crc32:
                raise CorruptFileError(path, "it fails its checksum")
        return msgspec.json.decode(body, type=record_type)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError, UnicodeDecodeError:
        raise CorruptFileError(path, "it cannot be read") from None


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@lru_cache(maxsize=16_384)
def _get_cached_checksum(path: Path, *stat_key: int) -> str:
    return compute_checksum(path)


def verify_checksum(path: Path) -> None:
    """Verify a committed file against its name, once per process. DuckDB does not detect bit flips."""
    if match := _COMMITTED_NAME_PATTERN.fullmatch(path.name):
        try:
            stat = path.stat()
            checksum = _get_cached_checksum(path, stat.st_size, stat.st_ctime_ns, stat.st_ino)
        except FileNotFoundError:
            raise CorruptFileError(path, "no such file") from None
        if checksum != match[1]:
            raise CorruptFileError(path, "it fails its checksum")


def commit_parquet_file(source: Path, directory: Path, stem: str) -> str:
    """Move `source` into `directory` under a name that contains its checksum, and return the name."""
    name = f"{stem}.{compute_checksum(source)}.parquet"
    with _reserve_temp_path(directory) as temp_path:
        shutil.move(source, temp_path)
        fsync_path(temp_path)
        temp_path.replace(directory / name)
    return name


def list_entry_names(directory: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(directory) if not name.startswith("."))
    except FileNotFoundError:
        return []


def list_record_numbers(directory: Path) -> list[int]:
    """Return the sorted numbers of the records named N.json."""
    stems = (name.removesuffix(".json") for name in list_entry_names(directory))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def remove_directory(directory: Path) -> None:
    """Rename `directory` atomically before deleting it, so that a crash leaves no partial contents."""
    if directory.exists():
        directory.rename(directory.with_name(f".{secrets.token_hex(8)}.removed"))
    for removed_path in directory.parent.glob(".*.removed"):
        shutil.rmtree(removed_path, ignore_errors=True)
