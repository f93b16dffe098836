"""State for the server's lifetime: its address, login tokens and short-lived entries."""

import secrets
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from eval_pipeline.operations.trial_cases import TrialResult
from eval_pipeline.operations.workspace import Workspace

UserRole = Literal["admin", "reader"]

MAX_UPLOAD_BYTES = 200_000_000

_ROLES: tuple[UserRole, ...] = ("admin", "reader")
_WILDCARD_HOSTS = ("0.0.0.0", "::")


class BoundedTokenStore[T]:
    """A store of the newest `max_entries` entries, each under an unguessable key."""

    def __init__(self, max_entries: int, on_discard: Callable[[T], object] = lambda _: None) -> None:
        self._max_entries, self._on_discard = max_entries, on_discard
        self._entries: dict[str, T] = {}
        self._lock = threading.Lock()

    def add(self, entry: T) -> str:
        key = secrets.token_hex(12)
        with self._lock:
            self._entries[key] = entry
            if len(self._entries) > self._max_entries:
                self._on_discard(self._entries.pop(next(iter(self._entries))))
        return key

    def get(self, key: str) -> T | None:
        return self._entries.get(key)

    def pop(self, key: str) -> T | None:
        with self._lock:
            entry = self._entries.pop(key, None)
        if entry is not None:
            self._on_discard(entry)
        return entry


@dataclass
class AppState:
    workspace: Workspace
    host: str
    port: int
    dagster_url: str | None
    # Holds uploads until they are imported.
    temp_directory: Path
    tokens: dict[UserRole, str] = field(
        default_factory=lambda: {role: secrets.token_urlsafe(24) for role in _ROLES}
    )
    uploads: BoundedTokenStore[Path] = field(
        default_factory=lambda: BoundedTokenStore(8, lambda path: shutil.rmtree(path.parent))
    )
    trials: BoundedTokenStore[TrialResult] = field(default_factory=lambda: BoundedTokenStore(20))
    # The (tone, text) notices of a POST, for the page that it redirects to.
    notices: BoundedTokenStore[list[tuple[str, str]]] = field(default_factory=lambda: BoundedTokenStore(200))

    @property
    def name(self) -> str:
        return (socket.gethostname() if self.host in _WILDCARD_HOSTS else self.host).lower()

    @property
    def cookie_name(self) -> str:
        # Browsers share cookies between the ports of a host.
        return f"evalpipe_{self.port}"

    def build_login_url(self, role: UserRole) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"http://{name}:{self.port}/login?token={self.tokens[role]}"

    def get_role(self, token: str) -> UserRole | None:
        encoded_token = token.encode(errors="replace")
        return next(
            (role for role in _ROLES if secrets.compare_digest(encoded_token, self.tokens[role].encode())),
            None,
        )


@contextmanager
def open_app_state(workspace: Workspace, host: str, port: int, dagster_url: str | None) -> Iterator[AppState]:
    with tempfile.TemporaryDirectory(prefix="evalpipe-") as temp_directory:
        yield AppState(workspace, host, port, dagster_url, Path(temp_directory))
