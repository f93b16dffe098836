"""Imports the functions that a plan names, and describes their signatures."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any


def load_function(module_name: str, function_name: str) -> tuple[Callable[..., Any] | None, dict[str, Any]]:
    """Return the function and its `parameters`, or None and the `problem`."""
    top_level = module_name.partition(".")[0]
    loaded = sys.modules.get(top_level)
    spec = PathFinder.find_spec(top_level) if loaded else None
    if spec and spec.origin and spec.origin != getattr(loaded, "__file__", None):
        return None, {"problem": "shadowed", "file": spec.origin}
    try:
        module = importlib.import_module(module_name)
    except BaseException as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        is_missing = missing is not None and f"{module_name}.".startswith(f"{missing}.")
        return None, {"problem": "no_module" if is_missing else "raised", "error": describe_error(error)}
    function = getattr(module, function_name, None)
    if not callable(function):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        return None, {"problem": "no_function", "file": module.__file__ or module_name, "functions": names}
    return function, {
        "parameters": _describe_parameters(function),
        "takes_one_argument": _takes_one_argument(function),
    }


def _describe_parameters(function: Callable[..., Any]) -> list[dict[str, Any]] | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "is_required": parameter.default is parameter.empty,
        }
        for parameter in parameters
    ]


def _takes_one_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind({})
    except TypeError:
        return False
    except ValueError:
        pass  # Compiled functions may have no signature.
    return True


_INITIAL_ENVIRONMENT = dict(os.environb)
_MAX_MESSAGE_LENGTH = 100_000


def describe_error(error: BaseException) -> dict[str, Any]:
    """The parent redacts `message`, for which it needs the variables that the application has set."""
    location, traceback = "", error.__traceback__
    while traceback:
        filename = traceback.tb_frame.f_code.co_filename
        if os.path.dirname(filename) != os.path.dirname(__file__) and not filename.startswith("<frozen"):
            location = f"{os.path.basename(filename)}, line {traceback.tb_lineno}"
        traceback = traceback.tb_next
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, SystemExit):
        message = f"the function called exit({error.code!r})"
    return {
        "type": "RuntimeError" if isinstance(error, SystemExit) else type(error).__name__,
        "message": message[:_MAX_MESSAGE_LENGTH].encode(errors="replace").decode(),
        "location": location.encode(errors="replace").decode(),
        "environment": {
            name.decode(errors="replace"): value.decode(errors="replace")
            for name, value in os.environb.items()
            if _INITIAL_ENVIRONMENT.get(name) != value
        },
    }
