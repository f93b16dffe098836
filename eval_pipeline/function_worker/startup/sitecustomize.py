"""Installs the access hooks in a function worker, and in every Python process that the worker starts."""

import importlib.machinery
import importlib.util
import os
import sys

_PACKAGE_NAME = "_evalpipe_worker"
_STARTUP_DIRECTORY = os.path.dirname(os.path.abspath(__file__))


def _install_hooks() -> None:
    # A private name keeps the package's modules from shadowing the application's.
    path = os.path.join(os.path.dirname(_STARTUP_DIRECTORY), "__init__.py")
    spec = importlib.util.spec_from_file_location(_PACKAGE_NAME, path)
    assert spec and spec.loader
    sys.modules[_PACKAGE_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_PACKAGE_NAME])
    importlib.import_module(_PACKAGE_NAME + ".hooks").install_hooks()


def _run_shadowed_sitecustomize() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.path[:] = [entry for entry in sys.path if entry != _STARTUP_DIRECTORY]
_install_hooks()
_run_shadowed_sitecustomize()
