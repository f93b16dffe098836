"""Which files' content may be stored. The others are only hashed."""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path, PurePosixPath

from eval_pipeline.plans.secrets import SecretRedactor, contains_credential
from eval_pipeline.plans.snapshot import Snapshot
from eval_pipeline.store.home import Store
from eval_pipeline.store.plans import blobs

MAX_STORED_BYTES = 10_000_000

_CREDENTIAL_FILE = re.compile(
    r"(^|[._-])(secrets?|credentials?|passwords?|api[_-]?keys?)([._-]|$)|^(token|keys?|env)(\.\w+)?$|^id_(rsa|dsa|ed25519|ecdsa)"
    r"|\.(pem|key|p12|pfx|jks|keytab|env)$|(^|/)service[_-]?account",
    re.IGNORECASE,
)


def is_credential_path(path: str) -> bool:
    """Source code is judged by its content instead, since `secrets.py` usually only loads them."""
    parts = PurePosixPath(path).parts
    return not path.endswith(".py") and any(map(_CREDENTIAL_FILE.search, parts))


def is_dotenv_path(path: str) -> bool:
    return PurePosixPath(path).name.startswith(".env")


@lru_cache(maxsize=1)
def _build_secrets(environment: frozenset[tuple[bytes, bytes]]) -> SecretRedactor:
    """`environment` is only the cache's key."""
    return SecretRedactor.from_environment()


def read_storable_content(snapshot: Snapshot, path: str, source: Path, sha256: str) -> bytes | None:
    """Return the content of `source` if it has the hash `sha256`, and the snapshot may store it as `path`."""
    entry = snapshot.index.files.get(path)
    is_hidden = any(part.startswith(".") for part in PurePosixPath(path).parts)
    if entry is None or entry.is_ignored or is_hidden or is_credential_path(path):
        return None
    try:
        with source.open("rb") as file:
            content = file.read(MAX_STORED_BYTES + 1)
    except OSError:
        return None
    if len(content) > MAX_STORED_BYTES or hashlib.sha256(content).hexdigest() != sha256:
        return None
    text = content.decode(errors="replace")
    has_key = (
        contains_credential(text, is_python=path.endswith(".py"))
        or _build_secrets(frozenset(os.environb.items())).redact_text(text) != text
    )
    return None if has_key else content


def store_content(store: Store, snapshot: Snapshot, path: str, source: Path, sha256: str) -> None:
    if not blobs.has_blob(store, sha256):
        content = read_storable_content(snapshot, path, source, sha256)
        if content is not None:
            blobs.write_blob(store, content)
