"""Hooks through which the reporter sees file, environment, import and subprocess use."""

from __future__ import annotations

import _thread
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from importlib.machinery import SourceFileLoader
from itertools import takewhile
from types import CodeType
from typing import Any

from .reporter import (
    CONFIG_VARIABLE,
    EXCLUSIVE,
    FIRST_PARTY,
    Reporter,
    find_caller,
    is_first_party_call,
    is_first_party_lookup,
    split_site_path,
)

# Set for the worker itself, whose own start-up is no dependency of the application.
PAUSE_VARIABLE = "EVALPIPE_OBSERVER_PAUSED"

_PATH_TOKEN = re.compile(r"[\w./-]+")
_GLOB_MAGIC = re.compile(r"[*?\[]")
_GLOB_MODULES = ("glob", "pathlib")
STARTUP_DIRECTORY = os.path.join(os.path.dirname(__file__), "startup")
_PYTHON_PROGRAM = re.compile(r"python[\d.]*")
# These options keep Python from running `sitecustomize`.
_ISOLATING_OPTION = re.compile(r"-[a-zA-Z]*[IES][a-zA-Z]*")
_HARMLESS_PROGRAMS = ("git", "uname", "hostname", "sleep", "echo", "true", "date", "nvidia-smi")

_hooks: _Hooks | None = None


class _Hooks:
    def __init__(self, config_text: str) -> None:
        self._config_text = config_text
        self.reporter = reporter = Reporter(json.loads(config_text))
        self._active_threads: set[int] = set()
        self._glob_patterns: set[str] = set()
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "import": lambda _, filename, *__: reporter.report_path("read", filename),
            "ctypes.dlopen": self._on_dlopen,
            "sqlite3.connect": self._on_connect,
            "os.listdir": self._on_list,
            "os.scandir": self._on_list,
            "glob.glob": lambda pattern, _: self._add_glob(pattern),
            "glob.glob/2": lambda pattern, _, root, __: self._add_glob(root or "", pattern),
            "pathlib.Path.glob": self._add_glob,
            "pathlib.Path.rglob": lambda root, pattern: self._add_glob(root, "**", pattern),
            "os.mkdir": lambda path, *_: reporter.report_path("mkdir", path),
            "os.rename": lambda _, destination, *__: reporter.report_path("write", destination),
            "os.remove": self._on_remove,
            "subprocess.Popen": lambda _, *details: self._on_process(*details),
            "os.system": lambda command: self._on_process(["sh", command], None, None),
        }

    def run_handler(self, handler: Callable[..., None], *arguments: Any) -> None:
        """Call `handler`, unless this thread is already in one: handlers use the hooked functions."""
        thread_id = _thread.get_ident()
        if thread_id not in self._active_threads:
            self._active_threads.add(thread_id)
            try:
                handler(*arguments)
            finally:
                self._active_threads.discard(thread_id)

    def handle_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if handler := self._handlers.get(event):
            self.run_handler(handler, *arguments)

    def _on_open(self, path: Any, mode: str | None, flags: int) -> None:
        access = flags & os.O_ACCMODE
        if access != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
            self.reporter.report_path("read" if access == os.O_RDONLY else "database", path)
        else:
            kind = "write" if flags & (os.O_TRUNC | os.O_EXCL) else "append"
            self.reporter.report_path(kind, path, EXCLUSIVE if flags & os.O_EXCL and mode is None else "")

    def _on_dlopen(self, name: Any) -> None:
        if os.sep in str(name):
            self.reporter.report_path("read", name)

    def _on_remove(self, path: Any, directory_descriptor: int | None) -> None:
        if directory_descriptor in (-1, None):
            self.reporter.report_path("append", path)

    def _on_connect(self, database: Any) -> None:
        path = os.fsdecode(database)
        if path.startswith("file:"):
            path = path.removeprefix("file:").partition("?")[0]
        if path not in ("", ":memory:"):
            self.reporter.report_path("database", path)

    def _add_glob(self, *parts: Any) -> None:
        self._glob_patterns.add(os.path.abspath(os.path.join(*map(os.fsdecode, parts))))

    def _on_list(self, path: Any) -> None:
        caller = find_caller()
        module = caller.f_globals.get("__name__", "") if caller else ""
        # The import system lists every directory on `sys.path`.
        if isinstance(path, int) or module.startswith(("importlib", "_frozen_importlib", "pkg_resources")):
            return
        directory = os.path.abspath(os.fsdecode(path or "."))
        is_glob = module.partition(".")[0] in _GLOB_MODULES and caller.f_code.co_name != "iterdir"  # type: ignore[union-attr]
        for pattern in (is_glob and self._find_name_patterns(directory)) or ["*"]:
            self.reporter.report_path("list", directory, pattern)

    def _find_name_patterns(self, directory: str) -> list[str]:
        """Return the name patterns of the globs that can reach `directory`. `*/` matches directories."""
        patterns = []
        for glob_pattern in list(self._glob_patterns):
            parent, name = os.path.split(glob_pattern)
            prefix = os.path.dirname(_GLOB_MAGIC.split(parent)[0])
            if parent == directory:
                patterns.append(name)
            elif _GLOB_MAGIC.search(parent) and (directory + os.sep).startswith(os.path.join(prefix, "")):
                patterns += [name, "*/"]
        return patterns

    def _on_process(self, arguments: Any, directory: Any, environment: Any) -> None:
        arguments = [arguments] if isinstance(arguments, (str, bytes, os.PathLike)) else arguments
        words = [os.fsdecode(argument) for argument in arguments]
        for token in _PATH_TOKEN.findall(" ".join(words)[:10_000]):
            path = os.path.join(os.fsdecode(directory or ""), token)
            if os.path.isfile(path):
                self.reporter.report_path("probe", path)
        program = os.path.basename(words[0]) if words else ""
        has_hooks = self._add_hook_variables(os.environ if environment is None else environment)
        if _PYTHON_PROGRAM.fullmatch(program):
            options = takewhile(lambda word: word.startswith("-"), words[1:])
            is_observed = has_hooks and not any(map(_ISOLATING_OPTION.fullmatch, options))
        else:
            is_observed = program in _HARMLESS_PROGRAMS
        if not is_observed and is_first_party_call():
            self.reporter.report("process", program, "")

    def _add_hook_variables(self, environment: Any) -> bool:
        """Keep a child that gets its own PYTHONPATH observed. Return whether `environment` allows that."""
        if not isinstance(environment, MutableMapping):
            return False
        entries = list(filter(None, os.fsdecode(environment.get("PYTHONPATH", "")).split(os.pathsep)))
        if entries[:1] != [STARTUP_DIRECTORY]:
            environment["PYTHONPATH"] = os.pathsep.join([STARTUP_DIRECTORY, *entries])
        environment.setdefault(CONFIG_VARIABLE, self._config_text)
        return True

    def report_missing_module(self, name: str, directories: Sequence[str] | None) -> None:
        if is_first_party_call():
            for directory in directories or sys.path:
                stem = os.path.join(directory, name.rpartition(".")[2])
                self.reporter.report_path("probe", stem + ".py")
                self.reporter.report_path("probe", os.path.join(stem, "__init__.py"))

    def report_variable(self, name: str) -> None:
        if not self.reporter.has_reported("variable", name, FIRST_PARTY):
            self.reporter.report("variable", name, FIRST_PARTY if is_first_party_lookup() else "")


class _ProbeHook:
    """Wraps a function that has no audit event. As an object, it does not bind when a class stores it."""

    def __init__(self, hooks: _Hooks, function: Callable[..., Any]) -> None:
        self._hooks, self.__wrapped__, self.__name__ = hooks, function, function.__name__

    def __call__(self, path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            try:
                self._hooks.run_handler(
                    self._hooks.reporter.report_path, "link" if self.__name__ == "readlink" else "probe", path
                )
            except FileNotFoundError:
                if self.__name__ == "access":
                    return False
                raise
        return self.__wrapped__(path, *arguments, **options)

    def __reduce__(self) -> Any:
        return _get_os_function, (self.__name__,)


def _get_os_function(name: str) -> Any:
    return getattr(os, name)


def _hook_probes(hooks: _Hooks) -> None:
    for name in ("stat", "lstat", "access", "readlink"):
        original = getattr(os, name)
        setattr(os, name, hook := _ProbeHook(hooks, original))
        for supported in (
            os.supports_fd,
            os.supports_dir_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if original in supported:
                supported.add(hook)


def _hook_environment(hooks: _Hooks) -> None:
    environ_class: Any = type(os.environ)
    get_item, iterate = environ_class.__getitem__, environ_class.__iter__
    # Copying the environment looks up each name that iteration gave, which is no use of that variable.
    iterated_names: dict[str, str] = {}

    def get_reported_item(environ: Any, name: Any) -> Any:
        if environ is os.environ and isinstance(name, str) and iterated_names.get(name) is not name:
            hooks.run_handler(hooks.report_variable, name)
        return get_item(environ, name)

    def iterate_reported(environ: Any) -> Iterator[Any]:
        if environ is os.environ:
            hooks.run_handler(hooks.reporter.report, "environment", "", "")
        for name in iterate(environ):
            iterated_names[name] = name
            yield name

    environ_class.__getitem__, environ_class.__iter__ = get_reported_item, iterate_reported


def _hook_imports(hooks: _Hooks) -> None:
    get_cached_code = SourceFileLoader.get_code
    standard_library = os.path.dirname(os.__file__) + os.sep
    uncached_exceptions = (standard_library, os.path.dirname(__file__) + os.sep)

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if loader.path.startswith(uncached_exceptions) or split_site_path(loader.path):
            return get_cached_code(loader, name)
        # Cached bytecode is validated by size and whole seconds, so it can hide a quick edit.
        return compile(loader.get_data(loader.path), loader.path, "exec", dont_inherit=True)

    class MissingModuleFinder:
        @staticmethod
        def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
            hooks.run_handler(hooks.report_missing_module, name, path)

    SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]
    sys.meta_path.append(MissingModuleFinder())


def install_hooks() -> None:
    global _hooks
    if CONFIG_VARIABLE not in os.environ:
        return
    _hooks = _Hooks(os.environ[CONFIG_VARIABLE])
    _hooks.reporter.is_paused = bool(os.environ.pop(PAUSE_VARIABLE, ""))
    _hook_probes(_hooks)
    _hook_environment(_hooks)
    _hook_imports(_hooks)
    sys.addaudithook(_hooks.handle_audit_event)


def resume_reporting() -> None:
    assert _hooks is not None
    _hooks.reporter.is_paused = False
