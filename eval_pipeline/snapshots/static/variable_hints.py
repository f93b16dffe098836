"""Finds the variables that source may read through a library that copies the environment."""

import ast
import re
from collections.abc import Iterable

_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}")
_CONFIG_VARIABLE = re.compile(r"(?:\$\{?|env:|!ENV\s+)([A-Z][A-Z0-9_]+)")


class VariableHints:
    """A hint is a name, or a prefix followed by `*`."""

    def __init__(self) -> None:
        self._hints: set[str] = set()
        self._classes: list[ast.ClassDef] = []

    def add_source(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            match node:
                case ast.Constant(value=str(text)) if _VARIABLE_NAME.fullmatch(text):
                    self._hints.add(f"{text}*" if text.endswith("_") else text)
                case ast.keyword(arg="env_prefix" | "prefix", value=ast.Constant(value=str(prefix))):
                    self._hints.update([f"{prefix.upper()}*"] * prefix.endswith("_"))
                case ast.ClassDef():
                    self._classes.append(node)

    def add_config(self, text: str) -> None:
        self._hints.update(_CONFIG_VARIABLE.findall(text))

    def _list_settings_classes(self) -> list[ast.ClassDef]:
        """Return the classes that derive from a `*Settings*` class, at any depth, and their other bases."""
        bases = {
            node: {ast.unparse(base).rpartition(".")[2] for base in node.bases} for node in self._classes
        }
        names = {name for base_names in bases.values() for name in base_names if "Settings" in name}
        while derived := {node.name for node in bases if bases[node] & names} - names:
            names |= derived
        mixins = {name for node in bases if node.name in names for name in bases[node]}
        return [node for node in bases if node.name in names | mixins]

    def list_hints(self) -> set[str]:
        fields = {
            statement.target.id.upper()
            for node in self._list_settings_classes()
            for statement in node.body
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
        }
        return self._hints | fields | {f"{name}__*" for name in fields}
