"""Files outside the project root, which a run depends on but no version holds."""

from collections.abc import Callable
from pathlib import Path

from eval_pipeline.errors import NoEvidenceError
from eval_pipeline.function_worker.reporter import ALLOW, FIRST_PARTY, HIDE
from eval_pipeline.plans.snapshot import ABSENT
from eval_pipeline.runtime.checkout import Checkout
from eval_pipeline.snapshots.contents import is_credential_path, is_dotenv_path
from eval_pipeline.snapshots.dependencies import describe_listing
from eval_pipeline.snapshots.file_states import read_signature, read_state
from eval_pipeline.store.runs.dependencies import RunDependency


class ExternalFileRecorder:
    def __init__(self, checkout: Checkout | None, add_dependency: Callable[[RunDependency], None]) -> None:
        self._checkout, self._add_dependency = checkout, add_dependency
        self._read_paths: set[Path] = set()
        self._listed_directories: set[Path] = set()
        # Files that are open for reading and writing, with their signatures at that time.
        self._databases: dict[Path, str] = {}

    def record_access(self, kind: str, path: Path, detail: str) -> bytes:
        """Return the reply to the worker. `detail` is a listing's pattern, or says who made the access."""
        if kind == "list":
            self._listed_directories.add(path)
            self._add_dependency(describe_listing(path, detail))
        elif kind in ("write", "append", "mkdir"):
            self._record_write(kind, path, is_first_party=detail == FIRST_PARTY)
        elif detail == FIRST_PARTY and self._is_foreign(path):
            if kind != "database":
                return HIDE
            raise NoEvidenceError(
                f"Another version wrote {path}, so it may hold that version's answers. Delete it, and keep "
                "it inside the project, where each version gets its own."
            )
        elif kind != "probe":
            self._record_read(kind, path, is_first_party=detail == FIRST_PARTY)
        return ALLOW

    def _is_foreign(self, path: Path) -> bool:
        checkout = self._checkout
        return checkout is not None and checkout.external_outputs.is_foreign(str(path), checkout.snapshot)

    def _record_read(self, kind: str, path: Path, *, is_first_party: bool) -> None:
        checkout = self._checkout
        is_generated = checkout is not None and checkout.external_outputs.is_generated(str(path))
        # A dotenv file holds settings as well as keys.
        is_credential = is_credential_path(path.name) and not is_dotenv_path(path.name)
        if kind == "database" and read_signature(path) == ABSENT:
            self._record_write("write", path, is_first_party=is_first_party)
        elif not (is_generated or is_credential or path.is_dir() or path in self._databases):
            self._read_paths.add(path)
            self._add_dependency(RunDependency("file", str(path), read_state(path)))
            if kind == "database":
                self._databases[path] = read_signature(path)

    def _record_write(self, kind: str, path: Path, *, is_first_party: bool) -> None:
        if path in self._read_paths:
            self._add_dependency(RunDependency("output", str(path)))
        if path.parent in self._listed_directories:
            self._add_dependency(RunDependency("output", str(path.parent)))
        if (checkout := self._checkout) and is_first_party and kind != "mkdir":
            is_created = kind == "write" and (not path.exists() or self._is_foreign(path))
            if is_created or checkout.external_outputs.is_generated(str(path)):
                checkout.external_outputs.record_write(str(path), checkout.snapshot, is_created=is_created)
                checkout.flush()

    def record_database_writes(self) -> None:
        for path, signature in self._databases.items():
            if read_signature(path) != signature:
                self._add_dependency(RunDependency("output", str(path)))
