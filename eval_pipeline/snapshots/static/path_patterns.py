"""Finds the paths that Python source names, as glob patterns relative to an unknown directory."""

import ast
import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_JOINING_CALLS = frozenset({"Path", "PurePath", "join", "joinpath"})
_PRESERVING_CALLS = frozenset({"str", "fspath", "abspath", "realpath", "resolve", "absolute", "expanduser"})
_LISTING_CALLS = frozenset({"listdir", "scandir", "walk", "iterdir", "glob", "iglob", "rglob"})
_READING_CALLS = frozenset(
    {"open", "read_text", "read_bytes", "read_csv", "read_json", "load", "FileSystemLoader"}
)
_WRITING_CALLS = frozenset({"write_text", "write_bytes", "touch", "FileHandler", "mkdir", "makedirs"})
_NEUTRAL_CALLS = frozenset({"exists", "is_dir", "isdir", "chdir", "print", "relative_to", "get", "getenv"})
_MAX_DEPTH = 12
_FILE_NAME = re.compile(r"[^\n]{0,200}(\.\w{1,11}|/[^\s/]+)")


@dataclass
class PathPatterns:
    files: set[str] = field(default_factory=set)
    directories: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    # Paths that are opened relative to the working directory.
    relative_paths: set[str] = field(default_factory=set)
    # Directories that are added to `sys.path`.
    import_paths: set[str] = field(default_factory=set)


def get_call_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


class _Evaluator:
    def __init__(self, nodes: list[ast.AST]) -> None:
        self._assignments: dict[str, ast.expr] = {}
        for node in nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    if name := getattr(target, "id", None) or getattr(target, "attr", None):
                        self._assignments[name] = node.value

    def evaluate(self, node: ast.AST, depth: int = 0) -> tuple[str, bool]:
        """Return the pattern, with `*` for each unknown part, and whether the expression builds a path."""
        if depth > _MAX_DEPTH:
            return "*", False
        match node:
            case ast.Constant(value=str(text)):
                return glob.escape(text) if "*" not in text else text, False
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in self._assignments:
                return self.evaluate(self._assignments[name], depth + 1)
            case ast.FormattedValue(value=value):
                return self.evaluate(value, depth + 1)
            case ast.JoinedStr(values=values):
                return self._join(values, "", depth), False
            case ast.BinOp(op=ast.Add(), left=left, right=right):
                return self._join([left, right], "", depth), False
            case ast.BinOp(op=ast.Div(), left=left, right=right):
                return self._join([left, right], "/", depth), True
            case ast.Call():
                return self._evaluate_call(node, depth)
        return "*", False

    def _evaluate_call(self, call: ast.Call, depth: int) -> tuple[str, bool]:
        name, receiver = get_call_name(call), getattr(call.func, "value", None)
        if name == "with_name" and call.args:
            return self.evaluate(call.args[0], depth + 1)[0], True
        if name in _JOINING_CALLS and not isinstance(receiver, ast.Constant):
            parts = [receiver, *call.args] if receiver and name == "joinpath" else call.args
            return self._join(parts, "/", depth), True
        if name in _PRESERVING_CALLS and (operand := call.args[0] if call.args else receiver):
            return self.evaluate(operand, depth + 1)
        return "*", False

    def _join(self, parts: list[ast.expr], separator: str, depth: int) -> str:
        pattern = separator.join(self.evaluate(part, depth + 1)[0] for part in parts)
        return pattern if len(pattern) < 1_000 else "*"


def _list_operands(call: ast.Call) -> Iterator[ast.expr]:
    if isinstance(call.func, ast.Attribute):
        yield call.func.value
    yield from call.args
    yield from (keyword.value for keyword in call.keywords)


def _is_write(call: ast.Call) -> bool:
    name = get_call_name(call)
    modes = (operand.value for operand in _list_operands(call) if isinstance(operand, ast.Constant))
    return name in _WRITING_CALLS or (
        name == "open" and any(re.fullmatch("[wax][bt]?", str(m)) for m in modes)
    )


def find_path_patterns(nodes: list[ast.AST]) -> PathPatterns:
    patterns, evaluator = PathPatterns(), _Evaluator(nodes)
    for node in nodes:
        if isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp | ast.Call):
            pattern, is_path = evaluator.evaluate(node)
            if is_path or _FILE_NAME.fullmatch(pattern):
                patterns.files.add(pattern)
        if (
            isinstance(node, ast.Call)
            and (name := get_call_name(node)) not in _JOINING_CALLS | _PRESERVING_CALLS
        ):
            operands = [evaluator.evaluate(operand) for operand in _list_operands(node)]
            texts = [pattern for pattern, _ in operands]
            if name in _READING_CALLS | _LISTING_CALLS and not _is_write(node):
                # The path is the receiver, unless that is a module.
                first_path = next((text for text in texts[:2] if text != "*"), "*")
                patterns.relative_paths.update([first_path] * bool(re.match(r"(\./)?\w", first_path)))
            if name == "addsitedir" or (
                name in ("insert", "append") and "sys.path" in ast.unparse(node.func)
            ):
                patterns.import_paths.update(texts)
            elif _is_write(node):
                patterns.written.update(texts)
            elif name in ("open", "connect"):
                patterns.files.update(texts[:2] if isinstance(node.func, ast.Attribute) else texts[:1])
            elif name in ("glob", "rglob") and len(texts) > 1:
                patterns.files.add(("/**/" if name == "rglob" else "/").join(texts[:2]))
            elif name not in _NEUTRAL_CALLS:
                is_listing = name in _LISTING_CALLS
                patterns.directories.update(
                    text for text, is_path in operands if is_path or is_listing or "/" in text
                )
    return patterns
