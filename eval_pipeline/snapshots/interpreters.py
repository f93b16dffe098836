"""The interpreter that runs a plan's functions: its import path and its installed distributions."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from eval_pipeline.errors import InputError
from eval_pipeline.function_worker.reporter import split_site_path
from eval_pipeline.snapshots.file_states import read_state

MIN_VERSION = (3, 9)
_QUERY = "import json, os, sys; print(json.dumps([sys.version_info[:2], sys.path[1:], os.__file__]))"
_QUERY_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: tuple[int, int]
    # Absolute.
    sys_path: tuple[str, ...]
    standard_library: str

    def is_library_path(self, entry: str) -> bool:
        """Whether the `sys_path` entry holds installed code rather than the application's source."""
        return (
            split_site_path(entry + os.sep) is not None
            or Path(entry).is_relative_to(self.standard_library)
            or (entry.endswith(".zip") and Path(entry).parent == Path(self.standard_library).parent)
            or entry == os.path.dirname(self.executable)
        )

    @cached_property
    def _metadata_directories(self) -> list[Path]:
        return [path for entry in self.sys_path for path in sorted(Path(entry).glob("*.dist-info"))]

    @cached_property
    def distributions(self) -> dict[str, str]:
        """The version of each installed distribution, and of Python itself."""
        versions = dict(map(describe_distribution, reversed(self._metadata_directories)))
        return versions | {"Python": "{}.{}".format(*self.version)}

    def list_local_projects(self) -> Iterator[Path]:
        """Yield each directory from which a pure-Python or editable distribution was installed."""
        for directory in self._metadata_directories:
            if (source := find_local_source(directory, is_editable=True)) or (
                (source := find_local_source(directory, is_editable=False)) and not _has_extensions(directory)
            ):
                yield source


def _has_extensions(metadata_directory: Path) -> bool:
    record = metadata_directory / "RECORD"
    return not record.exists() or b".so," in record.read_bytes()


def find_local_source(metadata_directory: Path, *, is_editable: bool) -> Path | None:
    """Return the directory from which a distribution was installed, if it was installed in that way."""
    try:
        origin = msgspec.json.decode((metadata_directory / "direct_url.json").read_bytes())
        is_match = bool(origin["dir_info"].get("editable")) == is_editable
        return Path(unquote(urlsplit(origin["url"]).path)).resolve() if is_match else None
    except OSError, KeyError, msgspec.DecodeError:
        return None


def describe_distribution(metadata_directory: Path) -> tuple[str, str]:
    """Return its name and version. One from a URL or a directory can change without a new version."""
    name, _, version = metadata_directory.stem.partition("-")
    if (metadata_directory / "direct_url.json").exists():
        version += f"+{read_state(metadata_directory / 'RECORD')[:12]}"
    return name.lower(), version


def index_packages(site_directory: Path) -> dict[str, list[Path]]:
    """Return the metadata directories of the distributions that own each top-level package."""
    owners: dict[str, list[Path]] = {}
    for directory in site_directory.glob("*.dist-info"):
        try:
            lines = (directory / "RECORD").read_text(errors="replace").splitlines()
        except OSError:
            continue
        for package in {line.partition("/")[0].partition(".")[0] for line in lines}:
            owners.setdefault(package, []).append(directory)
    return owners


def find_interpreter(python: str | None, directories: Iterable[Path]) -> Interpreter:
    """Return the plan's `python`, from the first of `directories` that has it, or else this process's."""
    if python is None:
        sys_path = tuple(dict.fromkeys(os.path.abspath(entry) for entry in sys.path))
        return Interpreter(sys.executable, sys.version_info[:2], sys_path, sysconfig.get_path("stdlib"))
    # Not resolved: a virtual environment's interpreter is a link to one outside it.
    candidates = [os.path.abspath(directory / Path(python).expanduser()) for directory in directories]
    executable = next(filter(None, map(shutil.which, candidates if os.sep in python else [python])), None)
    if executable is None:
        location = candidates[0] if os.sep in python else f"{python} on PATH"
        raise InputError(
            f"The plan's `python` is {python!r}, but there is no executable {location}. Correct it."
        )
    try:
        result = subprocess.run(
            [executable, "-c", _QUERY],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_QUERY_TIMEOUT_SECONDS,
            check=True,
        )
        version, entries, os_file = msgspec.json.decode(
            result.stdout.splitlines()[-1], type=tuple[tuple[int, int], list[str], str]
        )
    except OSError, subprocess.SubprocessError, msgspec.DecodeError, IndexError:
        raise InputError(
            f"The plan's `python`, {executable}, did not start as a Python interpreter. Correct it."
        ) from None
    if version < MIN_VERSION:
        raise InputError(
            f"The plan's `python`, {executable}, is Python {version[0]}.{version[1]}. "
            f"Name Python {MIN_VERSION[0]}.{MIN_VERSION[1]} or later."
        )
    return Interpreter(executable, version, tuple(map(os.path.abspath, entries)), os.path.dirname(os_file))
