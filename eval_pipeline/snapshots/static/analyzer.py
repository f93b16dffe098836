"""Finds a function's first-party modules and data files without running it.

Workers observe what this misses. It matters for a version that has not run yet, and for files that
native code opens, which no worker sees.
"""

import ast
import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from eval_pipeline.snapshots.index import EXCLUDED_NAMES
from eval_pipeline.snapshots.project import Project
from eval_pipeline.snapshots.static.path_patterns import find_path_patterns, get_call_name
from eval_pipeline.snapshots.static.variable_hints import VariableHints

_OWN_PACKAGE = Path(__file__).parents[2]
_MAX_ASCENT = 4
_MAX_MATCHES = 2_000
_MAX_CONFIG_BYTES = 200_000
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".sh")
# Libraries open these in native code.
_NATIVE_SUFFIXES = (
    ".parquet",
    ".duckdb",
    ".faiss",
    ".index",
    ".onnx",
    ".safetensors",
    ".gguf",
    ".arrow",
    ".h5",
    ".bin",
)
# A file that only a wildcard matches is not taken if it is code, a log, or could be the test set.
_UNGUESSED_SUFFIXES = (".py", ".pyc", ".log", ".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx")
_TOKEN = re.compile(r"[\w./-]+")
_CONFIG_VALUE = re.compile(r"""[:=]\s*["']?([\w./-]+)["']?,?\s*$""", re.MULTILINE)
# Such as the file in a SQL query, or in a database URL.
_EMBEDDED_PATH = re.compile(r"""(?:['"]|:///)([\w./*-]+\.\w{2,11})\b""")


@dataclass
class StaticFiles:
    modules: set[Path] = field(default_factory=set)
    data_files: set[Path] = field(default_factory=set)
    provisional_files: set[Path] = field(default_factory=set)
    variable_hints: set[str] = field(default_factory=set)
    # First-party modules outside the project root.
    external_modules: set[Path] = field(default_factory=set)
    # For each relative path that the source opens, the nearest directory at or above the plan's that has it.
    base_directories: set[Path] = field(default_factory=set)


def _list_reachable_nodes(source: bytes) -> list[ast.AST]:
    """Return the nodes that can run on import or in a call. A syntax error is reported by the import."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[ast.AST] = [ast.parse(source)]
    except SyntaxError, ValueError, RecursionError:
        return []
    nodes = []
    while pending:
        nodes.append(node := pending.pop())
        match node:
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()])):
                pending += node.orelse
            case ast.If(test=ast.Name(id="TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
                pending += node.orelse
            case ast.Expr(value=ast.Constant()):
                pass  # A docstring.
            case _:
                pending += ast.iter_child_nodes(node)
    return nodes


class _Analyzer:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._search_path = [project.plan_directory, *project.source_directories]
        self._hints = VariableHints()
        self.result = StaticFiles()
        self._pending: list[Path] = []

    def analyze(self, module_name: str) -> None:
        self._add_import(module_name, self._search_path)
        while self._pending:
            path = self._pending.pop()
            try:
                content = path.read_bytes()
            except OSError:
                continue
            if path.suffix == ".py":
                self._analyze_source(path, _list_reachable_nodes(content))
            else:
                self._analyze_config(path, content.decode(errors="replace"))
        self.result.variable_hints = self._hints.list_hints()

    def _is_project_path(self, path: Path) -> bool:
        root = self._project.root
        return path.is_relative_to(root) and EXCLUDED_NAMES.isdisjoint(path.relative_to(root).parts)

    def _add_module(self, path: Path) -> None:
        modules = self.result.modules if self._is_project_path(path) else self.result.external_modules
        if path not in modules and not path.is_relative_to(_OWN_PACKAGE):
            modules.add(path)
            self._pending.append(path)

    def _add_import(self, dotted_name: str, directories: list[Path]) -> None:
        for part in filter(None, dotted_name.split(".")):
            stems = [directory / part for directory in directories]
            candidates = (
                path for stem in stems for path in (stem / "__init__.py", stem.with_name(f"{part}.py"))
            )
            module = next(filter(os.path.isfile, candidates), None)
            if module:
                self._add_module(module)
                directories = [module.parent] if module.name == "__init__.py" else []
            else:
                directories = list(filter(os.path.isdir, stems))

    def _add_file(self, path: Path) -> None:
        if path.suffix == ".py":
            self._add_module(path)
        elif path not in self.result.data_files and path.suffix != ".log":
            self.result.data_files.add(path)
            is_config = path.suffix in _CONFIG_SUFFIXES and path.name != "pyproject.toml"
            if is_config and path.stat().st_size <= _MAX_CONFIG_BYTES:
                self._pending.append(path)

    def _expand(self, pattern: str, source: Path) -> list[Path]:
        """Return the matches of `pattern` under each directory that it may be relative to."""
        pattern = re.sub(r"^(\*+/)+", "", pattern)
        if not pattern.strip("*/.") or "\0" in pattern or (os.path.isabs(pattern) and "*" in pattern):
            return []
        bases = {self._project.plan_directory, *filter(self._is_project_path, source.parents)}
        matches = (
            Path(os.path.normpath(base / match))
            for base in bases
            for match in islice(glob.iglob(pattern, root_dir=base, recursive=True), _MAX_MATCHES)
        )
        return list(filter(self._is_project_path, matches))

    def _add_pattern(self, pattern: str, source: Path) -> None:
        is_exact = "*" not in re.sub(r"^(\*+/)+", "", pattern)
        is_native = pattern.endswith(_NATIVE_SUFFIXES)
        # A bare `*.txt` is more often the name of an output than of an input.
        if is_exact or is_native or not re.fullmatch(r"[*/]*\.?\w*", pattern):
            for path in filter(os.path.isfile, self._expand(pattern, source)):
                if is_exact or path.name.endswith(_NATIVE_SUFFIXES):
                    self._add_file(path)
                elif path.suffix not in _UNGUESSED_SUFFIXES:
                    self.result.provisional_files.add(path)

    def _add_directory(self, pattern: str, source: Path) -> None:
        if "*" not in re.sub(r"^(\*+/)+", "", pattern) and pattern.strip("*/."):
            self._add_pattern(f"{pattern.rstrip('/')}/**/*", source)

    def _analyze_source(self, path: Path, nodes: list[ast.AST]) -> None:
        patterns = find_path_patterns(nodes)
        for pattern in sorted(patterns.import_paths):
            # It is relative to an unknown directory: usually that of the module, or one just above it.
            relative_path = re.sub(r"^(\*+(/|$))+", "", pattern)
            matches = (
                Path(os.path.normpath(parent / relative_path)) for parent in path.parents[:_MAX_ASCENT]
            )
            self._search_path += filter(os.path.isdir, matches)
        for pattern in patterns.relative_paths:
            self._add_base_directory(pattern)
        for name, directories in self._list_imports(path, nodes):
            self._add_import(name, directories)
        written = {
            match
            for pattern in patterns.written
            if "*" not in pattern.lstrip("*/")
            for match in self._expand(pattern, path)
        }
        known = set(self.result.data_files)
        texts = (
            node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
        )
        for pattern in patterns.files.union(*map(_EMBEDDED_PATH.findall, texts)):
            self._add_pattern(pattern, path)
        for pattern in patterns.directories:
            self._add_directory(pattern, path)
        self.result.data_files -= written - known
        self._hints.add_source(nodes)

    def _add_base_directory(self, pattern: str) -> None:
        project = self._project
        limits = (project.root, Path.cwd())
        for directory in (project.plan_directory, *project.plan_directory.parents):
            if any(map(directory.is_relative_to, limits)) and next(
                glob.iglob(pattern, root_dir=directory), None
            ):
                self.result.base_directories.add(directory)
                return

    def _list_imports(self, path: Path, nodes: Iterable[ast.AST]) -> Iterator[tuple[str, list[Path]]]:
        for node in nodes:
            match node:
                case ast.Import(names=aliases):
                    yield from ((alias.name, self._search_path) for alias in aliases)
                case ast.ImportFrom(module=module, names=aliases, level=level) if level <= len(path.parents):
                    directories = [path.parents[level - 1]] if level else self._search_path
                    yield from ((f"{module or ''}.{alias.name}", directories) for alias in aliases)
                case ast.Call(args=[ast.Constant(value=str(name)), *_]) if get_call_name(node) in (
                    "import_module",
                    "__import__",
                ):
                    if _TOKEN.fullmatch(name) and "/" not in name:
                        yield name, [path.parent] if name.startswith(".") else self._search_path

    def _analyze_config(self, path: Path, text: str) -> None:
        text = re.sub(r"(?m)(^|\s)#.*", "", text)
        for token in set(_TOKEN.findall(text)):
            if re.search(r"[^\W\d][./]|[./][^\W\d]", token):
                self._add_pattern(token, path)
                if "/" not in token:
                    self._add_import(token, self._search_path)
        for value in set(_CONFIG_VALUE.findall(text)):
            self._add_directory(value, path)
        self._hints.add_config(text)


def analyze_module(project: Project, module_name: str) -> StaticFiles:
    analyzer = _Analyzer(project)
    analyzer.analyze(module_name)
    return analyzer.result
