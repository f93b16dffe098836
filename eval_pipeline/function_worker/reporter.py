"""Tells the parent which files, variables and libraries this process uses.

Each report waits for the parent's reply, so a file is checked before it is read and before any result
that depends on it is sent. The parent refuses an access by killing the process.
"""

from __future__ import annotations

import _socket
import _thread
import errno
import json
import os
import stat
import sys
from types import FrameType
from typing import Any

CONFIG_VARIABLE = "EVALPIPE_OBSERVER"
# The parent's replies: go on; an installed distribution owns this package; treat this file as absent.
ALLOW, OWNED, HIDE = b"0", b"1", b"2"
FIRST_PARTY = "application"
# Marks the creation of a file that must not exist yet.
EXCLUSIVE = "exclusive"

_PACKAGE_DIRECTORY = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_SITE_NAMES = ("site-packages", "dist-packages")
_LOOKUP_MODULES = ("os", "collections.abc", "_collections_abc", "collections", "posixpath", "string")
_DEVICES = ("/dev/", "/proc/", "/sys/")
_SYSTEM_DIRECTORIES = ("/etc/", "/usr/", "/lib/", "/lib64/", "/run/", "/var/run/", "/System/", "/Library/")
_stat = os.stat


def split_site_path(path: str) -> tuple[str, str] | None:
    """Return the site directory that holds `path`, and the path within it."""
    for name in _SITE_NAMES:
        prefix, separator, rest = path.partition(f"{os.sep}{name}{os.sep}")
        if separator:
            return prefix + os.sep + name, rest
    return None


def find_caller() -> FrameType | None:
    """Return the innermost frame outside this package."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
        frame = frame.f_back
    return frame


def is_first_party_call() -> bool:
    """Whether the innermost caller outside the standard library is the application, and not a library."""
    frame = find_caller()
    while frame:
        filename = frame.f_code.co_filename
        if split_site_path(filename) or filename.startswith(_PACKAGE_DIRECTORY):
            return False
        if not filename.startswith((_STANDARD_LIBRARY, "<frozen")):
            return True
        # A module of the standard library that runs code while it is imported does so for itself.
        if frame.f_code.co_name == "<module>":
            return False
        frame = frame.f_back
    return False


def is_first_party_lookup() -> bool:
    """Whether the application asked for a variable, as opposed to a standard function that it called."""
    frame = find_caller()
    while frame and frame.f_globals.get("__name__") in _LOOKUP_MODULES:
        if frame.f_code.co_name in ("get_exec_path", "expanduser"):
            return False
        frame = frame.f_back
    is_standard = frame is not None and frame.f_code.co_filename.startswith((_STANDARD_LIBRARY, "<frozen"))
    return not is_standard and is_first_party_call()


class Reporter:
    def __init__(self, config: dict[str, Any]) -> None:
        self._address: str = config["address"]
        self._roots = tuple(os.path.join(root, "") for root in config["roots"])
        self.is_paused = False
        # Each reported key, with the file's signature at the time.
        self._reported: dict[tuple[str, ...], object] = {}
        self._owned_packages: set[str] = set()
        self._external_writes: set[str] = set()
        self._reset_connection()
        os.register_at_fork(after_in_child=self._reset_connection)

    def _reset_connection(self) -> None:
        self._connection: _socket.socket | None = None
        self._lock = _thread.allocate_lock()

    def _send(self, *fields: str) -> bytes:
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = _socket.socket(_socket.AF_UNIX)
                    self._connection.settimeout(None)
                    self._connection.connect(self._address)
                self._connection.sendall(json.dumps(fields).encode() + b"\n")
                return self._connection.recv(1)
            except OSError:
                # A detached child has outlived the run.
                self.is_paused = True
                return b""

    def has_reported(self, *fields: str) -> bool:
        return self.is_paused or fields in self._reported

    def report(self, *fields: str, signature: object = None) -> None:
        if not self.is_paused and self._reported.get(fields, self) != signature:
            if self._send(*fields) == HIDE:
                raise FileNotFoundError(errno.ENOENT, "Hidden, because another version wrote it", fields[1])
            self._reported[fields] = signature

    def report_path(self, kind: str, target: Any, detail: str = "") -> None:
        if self.is_paused or not isinstance(target, (str, bytes, os.PathLike)):
            return
        try:
            path = os.path.abspath(os.fsdecode(target))
        except (OSError, TypeError):
            return
        if site_path := split_site_path(path):
            if kind == "read":
                self._report_library(*site_path)
        elif path.startswith(_STANDARD_LIBRARY) or "__pycache__" in path or "\0" in path:
            return
        elif (path + os.sep).startswith(self._roots):
            self._report_project_path(kind, path, detail)
        elif not path.startswith(_DEVICES):
            self._report_external_path(kind, path, detail)

    def _report_library(self, site_directory: str, relative_path: str) -> None:
        parts = [part for part in relative_path.split(os.sep) if part != "__pycache__"]
        if not parts or not parts[-1].endswith((".py", ".pyc", ".so")):
            return
        package = parts[0].partition(".")[0]
        key = ("library", site_directory, package)
        if key not in self._reported:
            if self._send(*key) == OWNED:
                self._owned_packages.add(package)
            self._reported[key] = None
        if package not in self._owned_packages:
            source = os.path.join(site_directory, *parts[:-1], parts[-1].partition(".")[0] + ".py")
            self.report("read", source, "")

    def _report_project_path(self, kind: str, path: str, detail: str) -> None:
        signature = None
        if kind in ("read", "probe", "list"):
            try:
                status = _stat(path)
            except OSError:
                pass
            else:
                is_directory = stat.S_ISDIR(status.st_mode)
                if not (kind != "read" if is_directory else kind != "list" and stat.S_ISREG(status.st_mode)):
                    return
                # Checked on every use, since the file may be edited during a run.
                signature = None if kind == "probe" else (status.st_size, status.st_ctime_ns)
        self.report(kind, path, detail, signature=signature)

    def _report_external_path(self, kind: str, path: str, detail: str) -> None:
        real_path = _resolve_directory(path)
        if (real_path + os.sep).startswith(self._roots):
            self._report_project_path(kind, real_path, detail)
        elif kind in ("write", "append", "mkdir"):
            self._external_writes.add(path)
            # Temporary files are too many to report, and no other version can know their names.
            if detail != EXCLUSIVE:
                self.report(kind, path, FIRST_PARTY if is_first_party_call() else "")
        elif kind == "link" or path in self._external_writes:
            return
        elif is_first_party_call():
            if kind != "probe" or os.path.isfile(path):
                self.report(kind, path, detail if kind == "list" else FIRST_PARTY)
        elif kind in ("read", "database"):
            is_hidden = f"{os.sep}." in path and not os.path.basename(path).startswith(".env")
            if not (is_hidden or path.startswith(_SYSTEM_DIRECTORIES)):
                self.report(kind, path, "")


def _resolve_directory(path: str) -> str:
    """Resolve symbolic links in the directory of `path`, such as a linked home directory."""
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)
