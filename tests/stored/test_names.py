"""Names that stored files, `--json` and users' programs depend on, and that no type checker guards."""

import importlib
import json
import os
import pkgutil
from pathlib import Path

import msgspec
import pydantic

import eval_pipeline

SNAPSHOT_PATH = Path(__file__).with_name("names.json")
DAGSTER_MODULES = ("assets", "definitions", "jobs", "resources", "sensors", "worker", "__main__")


def import_modules():
    for module in pkgutil.iter_modules(eval_pipeline.__path__):
        if module.name not in DAGSTER_MODULES:
            package = importlib.import_module(f"eval_pipeline.{module.name}")
            for child in pkgutil.walk_packages(getattr(package, "__path__", []), f"{package.__name__}."):
                importlib.import_module(child.name)


def list_own_subclasses(base):
    subclasses = {
        nested for direct in base.__subclasses__() for nested in (direct, *list_own_subclasses(direct))
    }
    return {subclass for subclass in subclasses if subclass.__module__.startswith("eval_pipeline.")}


def describe_names():
    """Return encoded and public names. Class names may change; field order may not, as digests hash it."""
    import_modules()
    structs = (
        " ".join([*filter(None, [struct.__struct_config__.tag]), *struct.__struct_encode_fields__])
        for struct in list_own_subclasses(msgspec.Struct)
    )
    models = (
        " ".join(
            f"{name}={field.alias}" if field.alias else name for name, field in model.model_fields.items()
        )
        for model in list_own_subclasses(pydantic.BaseModel)
        if model.__module__.split(".")[1] not in DAGSTER_MODULES
    )
    api = importlib.import_module("eval_pipeline.api")
    return {
        "structs": sorted(set(structs)),
        "models": sorted(set(models)),
        "api": sorted(name for name, value in vars(api).items() if callable(value) and name[0] != "_"),
    }


def test_encoded_and_public_names_are_unchanged():
    """After adding a name on purpose, run this with EVALPIPE_WRITE_DOCS=1. A renamed field needs `name=`."""
    names = describe_names()
    if os.environ.get("EVALPIPE_WRITE_DOCS"):
        SNAPSHOT_PATH.write_text(json.dumps(names, indent=1) + "\n")
    assert names == json.loads(SNAPSHOT_PATH.read_text())


def test_no_submodule_shadows_an_api_function():
    api = importlib.import_module("eval_pipeline.api")
    for name in json.loads(SNAPSHOT_PATH.read_text())["api"]:
        assert getattr(eval_pipeline, name) is getattr(api, name)
        assert name in dir(eval_pipeline)
