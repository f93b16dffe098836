"""Sorts what a group's workers report into the snapshot's files and the run's dependencies."""

import os
import re
import threading
from collections.abc import Callable
from pathlib import Path

from eval_pipeline.function_worker.reporter import ALLOW, FIRST_PARTY, OWNED
from eval_pipeline.plans.secrets import SecretRedactor, is_credential_variable, parse_assignments
from eval_pipeline.plans.snapshot import Group
from eval_pipeline.runtime.checkout import Checkout
from eval_pipeline.runtime.external_files import ExternalFileRecorder
from eval_pipeline.runtime.file_recorder import FileRecorder, RestartRequired
from eval_pipeline.snapshots.contents import is_credential_path, is_dotenv_path
from eval_pipeline.snapshots.dependencies import describe_variable
from eval_pipeline.snapshots.interpreters import (
    Interpreter,
    describe_distribution,
    find_local_source,
    index_packages,
)
from eval_pipeline.store.runs.dependencies import RunDependency

# Libraries read many variables that change no answer. These select a model or a server.
_SERVICE_VARIABLE = re.compile(r"_(URL|BASE|ENDPOINT|MODEL|DEPLOYMENT|API_VERSION)$")
_MAX_SECRETS_FILE_BYTES = 100_000
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")


class AccessRecorder:
    def __init__(
        self, checkout: Checkout | None, group: Group, plan_name: str, interpreter: Interpreter
    ) -> None:
        self._checkout, self._environment = checkout, dict(os.environ)
        self._files = FileRecorder(checkout, group, plan_name) if checkout else None
        self._external_files = ExternalFileRecorder(checkout, self._add_dependency)
        self._lock = checkout.lock if checkout else threading.RLock()
        self._hints = checkout.snapshot.record.variable_hints if checkout else []
        self._roots: list[Path] = []
        self._package_owners: dict[str, dict[str, list[Path]]] = {}
        self._dependencies = {RunDependency("distribution", "Python", interpreter.distributions["Python"])}
        self._listeners: list[Callable[[RunDependency], None]] = []
        self.secrets = SecretRedactor.from_environment()

    def refresh_roots(self) -> list[Path]:
        """Return the directories whose files belong to the project."""
        with self._lock:
            self._roots = self._files.list_roots() if self._files else []
        return self._roots

    def add_listener(self, listener: Callable[[RunDependency], None]) -> None:
        """Call `listener` with each dependency, beginning with those that the imports had."""
        with self._lock:
            self._listeners.append(listener)
            for dependency in self._dependencies:
                listener(dependency)

    def remove_listener(self, listener: Callable[[RunDependency], None]) -> None:
        with self._lock:
            self._external_files.record_database_writes()
            self._listeners.remove(listener)

    def _add_dependency(self, dependency: RunDependency) -> None:
        if dependency not in self._dependencies and dependency.name.isprintable():
            self._dependencies.add(dependency)
            for listener in self._listeners:
                listener(dependency)

    def handle_report(self, directory: Path | None, kind: str, subject: str, detail: str) -> bytes:
        """Return the reply to a worker that was started in the checkout's `directory`."""
        with self._lock:
            if self._checkout and directory != self._checkout.directory:
                raise RestartRequired
            match kind:
                case "library":
                    return OWNED if self._record_library(subject, detail) else ALLOW
                case "variable":
                    self._record_variable(subject, is_first_party=detail == FIRST_PARTY)
                case "environment":
                    for name in self._hints:
                        self._record_variable(name, is_first_party=True)
                case "process":
                    if self._files:
                        self._files.assume_all_files(subject)
                case _:
                    return self._record_path(kind, Path(subject), detail)
        return ALLOW

    def _record_library(self, site_directory: str, package: str) -> bool:
        if site_directory not in self._package_owners:
            self._package_owners[site_directory] = index_packages(Path(site_directory))
        owners = self._package_owners[site_directory].get(package, [])
        for owner in owners:
            self._add_dependency(RunDependency("distribution", *describe_distribution(owner)))
            source_directory = find_local_source(owner, is_editable=False)
            if self._files and source_directory and (root := self._find_root(source_directory)):
                self._files.record_installed_copy(root, source_directory)
        return bool(owners)

    def _record_variable(self, name: str, *, is_first_party: bool) -> None:
        is_hinted = any(
            name.startswith(hint[:-1]) if hint[-1] == "*" else name == hint for hint in self._hints
        )
        value = self._environment.get(name, "")
        if is_credential_variable(name, value) or not (
            is_first_party or is_hinted or _SERVICE_VARIABLE.search(name)
        ):
            return
        self._add_dependency(describe_variable(name, self._environment))
        # Native code may open the file that the variable names.
        if self._checkout and self._files and value and len(value) < 1_000:
            path = self._checkout.directory / self._checkout.snapshot.record.working_directory / value
            if os.path.isfile(path):
                self._record_path("probe", Path(os.path.normpath(path)), "")

    def _record_path(self, kind: str, path: Path, detail: str) -> bytes:
        is_credential = is_credential_path(path.name)
        if kind == "read" and (is_credential or is_dotenv_path(path.name) or path.suffix in _CONFIG_SUFFIXES):
            self._collect_secrets(path, is_credential=is_credential)
        root = self._find_root(path)
        if root and self._files and self._files.record_access(kind, root, path, detail):
            return ALLOW
        return ALLOW if kind == "link" else self._external_files.record_access(kind, path, detail)

    def _find_root(self, path: Path) -> Path | None:
        return next((root for root in self._roots if path.is_relative_to(root)), None)

    def _collect_secrets(self, path: Path, *, is_credential: bool) -> None:
        """An error's message may quote a key that the application read from a file."""
        if (
            os.path.isfile(path)
            and os.access(path, os.R_OK)
            and path.stat().st_size <= _MAX_SECRETS_FILE_BYTES
        ):
            text = path.read_text(errors="replace")
            self.secrets.add_variables(parse_assignments(text))
            if is_credential and len(text.split()) == 1:
                self.secrets.add_values(text.strip())

    def record_database_writes(self) -> None:
        """Native code writes to a database unseen, so this looks at which ones have changed."""
        if self._files:
            with self._lock:
                self._files.record_database_writes()
