"""The `module:function` names in a plan, and the files that define them."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from eval_pipeline.errors import InputError
from eval_pipeline.plans.plan import Plan
from eval_pipeline.plans.snapshot import Group


def split_function_name(name: str) -> tuple[str, str]:
    module, _, function = name.partition(":")
    module = module.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not function or not all(module.split(".")):
        raise InputError(f"{name!r} does not name a function. Write it as 'my_app.bot:answer'.")
    return module, function


def get_role_group(role: str) -> Group:
    return "answering" if role == "target" else "scoring"


def list_functions(plan: Plan) -> dict[Group, list[str]]:
    """Return the functions of each group that has any."""
    groups: dict[Group, list[str]] = {"answering": [], "scoring": []}
    for role, spec in plan.roles.items():
        groups[get_role_group(role)] += spec.functions
    groups["answering"] += [tool.function for tool in plan.tools.values() if tool.function]
    groups["scoring"] += [name for metric in plan.metrics.values() for name in metric.functions]
    return {group: list(dict.fromkeys(names)) for group, names in groups.items() if names}


def find_source_file(name: str, search_path: Sequence[str]) -> Path | None:
    """Return the file that defines `module:function`, without running any of it."""
    module, _ = split_function_name(name)
    PathFinder.invalidate_caches()
    spec: ModuleSpec | None = None
    for index, part in enumerate(module.split(".")):
        spec = PathFinder.find_spec(part, search_path) or (None if index else _find_with_other_finders(part))
        if spec is None:
            return None
        search_path = list(spec.submodule_search_locations or [])
    return Path(spec.origin) if spec and spec.has_location and spec.origin else None


def _find_with_other_finders(name: str) -> ModuleSpec | None:
    """Find `name` through `sys.meta_path`: editable installs use custom finders, not `sys.path`."""
    finders = (finder for finder in sys.meta_path if finder is not PathFinder)
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def build_missing_module_error(name: str, directory: Path) -> InputError:
    return InputError(
        f"No module {split_function_name(name)[0]!r} for the function {name!r}. "
        f"Put it in {directory}, beside the plan, or install it."
    )
