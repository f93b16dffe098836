"""Is the new model or prompt better or worse, on which question, and is that real or noise?

The functions of `eval_pipeline.api` are available here. They are imported on first use, so that the
command starts quickly.
"""

import os
import sys
from importlib import import_module, util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eval_pipeline.api import *

# In a checkout, this package shadows an installed copy but lacks the sibling Dagster directories.
if not os.path.isdir(os.path.join(__path__[0], "assets")):
    __path__ += [
        path
        for entry in sys.path
        if os.path.isdir(os.path.join(path := os.path.join(entry, __name__), "assets"))
    ]


def _get_public_api() -> dict[str, Any]:
    api = vars(import_module(f"{__name__}.api"))
    return {name: value for name, value in api.items() if callable(value) and not name.startswith("_")}


def __getattr__(name: str) -> Any:
    # `from eval_pipeline import launcher` calls this before it looks for the submodule.
    if (
        not name.startswith("_")
        and util.find_spec(f"{__name__}.{name}") is None
        and name in _get_public_api()
    ):
        return _get_public_api()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_get_public_api()})
