"""`layerdiff run` puts this directory on PYTHONPATH, so that an unedited script gets module names.

It imports nothing heavy, waits for the script's own `import torch`, and then runs the sitecustomize that
it displaced.
"""

from __future__ import annotations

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


def _watch(watcher: str) -> None:
    try:
        # This interpreter may have no layerdiff, or another release of it.
        if "layerdiff" not in sys.modules:
            _run(importlib.machinery.PathFinder.find_spec("layerdiff", [os.path.dirname(_PACKAGE)]))
        importlib.import_module(watcher).watch_until_exit()
    except Exception as error:
        print(f"layerdiff: recording without module names: {error!r}", file=sys.stderr)


class _FrameworkFinder:
    """Lets the usual finders locate a framework, and acts once it has been imported."""

    def __init__(self) -> None:
        self._watchers = {"torch": "layerdiff._module_hooks", "mxnet": "layerdiff._gluon"}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._watchers:
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_watch(module: ModuleType) -> None:
            execute(module)
            if module.__name__ in self._watchers:
                _watch(self._watchers.pop(module.__name__))

        spec.loader.exec_module = execute_then_watch  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _FrameworkFinder())
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
_run(importlib.machinery.PathFinder.find_spec("sitecustomize"))
