"""`layerdiff run` puts this directory on PYTHONPATH, so that an unedited script gets module names.

It imports nothing heavy, waits for the script's own import of a runtime, and runs the sitecustomize that
it displaced.
"""

from __future__ import annotations

import atexit
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(_HERE)


def _run(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec is not None and spec.loader is not None:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _watch(adapter: str) -> None:
    try:
        # This interpreter may have no layerdiff, or another release of it.
        if "layerdiff" not in sys.modules:
            _run(importlib.machinery.PathFinder.find_spec("layerdiff", [os.path.dirname(_PACKAGE)]))
        following = importlib.import_module(adapter).follow_run()
        following.__enter__()
        atexit.register(following.__exit__, None, None, None)
    except Exception as error:
        print(f"layerdiff: recording without module names: {error!r}", file=sys.stderr)


class _FrameworkFinder:
    """Lets the usual finders locate a framework, and acts once it has been imported."""

    def __init__(self) -> None:
        # Only the table is run: the program may never need the package, or may bring its own.
        _run(importlib.util.spec_from_file_location("_layerdiff_adapters", f"{_PACKAGE}/_adapters.py"))
        self._adapters: dict[str, str] = sys.modules.pop("_layerdiff_adapters").ADAPTERS

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._adapters:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_watch(module: ModuleType) -> None:
            execute(module)
            if module.__name__ in self._adapters:
                _watch(self._adapters.pop(module.__name__))

        spec.loader.exec_module = execute_then_watch  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _FrameworkFinder())
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
_run(importlib.machinery.PathFinder.find_spec("sitecustomize"))
