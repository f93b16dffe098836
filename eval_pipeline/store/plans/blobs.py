"""The content of versions' files, stored once under its SHA-256."""

import hashlib
import secrets
import threading
from pathlib import Path

from eval_pipeline.store import files
from eval_pipeline.store.home import Store

_unsynced_paths: list[Path] = []
_sync_lock = threading.Lock()


def _get_path(store: Store, sha256: str) -> Path:
    return store.home / "blobs" / f"{sha256}.blob"


def has_blob(store: Store, sha256: str) -> bool:
    return _get_path(store, sha256).exists()


def write_blob(store: Store, content: bytes) -> None:
    """Store `content`. The blob is durable after the next `sync_blobs`."""
    path = _get_path(store, hashlib.sha256(content).hexdigest())
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        temp_path = path.with_name(f".{secrets.token_hex(8)}.tmp")
        temp_path.write_bytes(content)
        _unsynced_paths.append(temp_path.replace(path))


def sync_blobs() -> None:
    """Fsync all new blobs. For thousands of files, this is much faster than an fsync per write."""
    with _sync_lock:
        directories = set()
        while _unsynced_paths:
            path = _unsynced_paths.pop()
            directories.add(path.parent)
            files.fsync_path(path)
        for directory in directories:
            files.fsync_path(directory)


def read_blob(store: Store, sha256: str) -> bytes | None:
    return read_verified_blob(_get_path(store, sha256)) if has_blob(store, sha256) else None


def read_verified_blob(path: Path) -> bytes:
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != path.stem:
        raise files.CorruptFileError(path, "it fails its checksum")
    return content
