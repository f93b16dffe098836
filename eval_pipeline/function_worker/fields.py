"""The dict that a function receives for a case."""

from __future__ import annotations

from typing import Any


class Fields(dict[str, Any]):
    """A case's fields. Their names are stored in lower case, so lookups ignore letter case."""

    def __missing__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self[key.lower()]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or super().__contains__(str(key).lower())

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401
