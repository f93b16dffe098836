"""The state of a path: its SHA-256, `ABSENT`, `DIRECTORY`, or its stat signature."""

import hashlib
import os
import stat
from functools import lru_cache
from pathlib import Path

from eval_pipeline.plans.snapshot import ABSENT, DIRECTORY

_SIGNATURE_PREFIX = "stat:"
# Smaller files are hashed every time, since a quick edit can leave a coarse timestamp unchanged.
_CACHED_HASH_BYTES = 1_000_000


def format_signature(status: os.stat_result) -> str:
    return f"{_SIGNATURE_PREFIX}{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def get_signature_size(signature: str) -> int:
    return int(signature.split(":")[1])


def is_hash(state: str) -> bool:
    return state not in (ABSENT, DIRECTORY) and not state.startswith(_SIGNATURE_PREFIX)


def read_signature(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ABSENT
    if stat.S_ISREG(status.st_mode):
        return format_signature(status)
    return DIRECTORY if stat.S_ISDIR(status.st_mode) else ABSENT


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@lru_cache(maxsize=1024)
def _hash_large_file(path: Path, signature: str) -> str:
    return _hash_file(path)


def read_state(path: Path) -> str:
    signature = read_signature(path)
    if signature in (ABSENT, DIRECTORY):
        return signature
    is_large = get_signature_size(signature) > _CACHED_HASH_BYTES
    try:
        return _hash_large_file(path, signature) if is_large else _hash_file(path)
    except OSError:
        return signature


def read_link(path: Path) -> str | None:
    return os.readlink(path) if path.is_symlink() else None


def has_state(path: Path, state: str) -> bool:
    return state == (read_state(path) if is_hash(state) else read_signature(path))
