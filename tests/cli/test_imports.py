"""The shape of the Python package."""

import ast
import graphlib
import importlib.util
import runpy

import pytest
from product import CHECKOUT

PACKAGE = CHECKOUT / "scripts" / "layerdiff"
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
ADAPTERS = list(runpy.run_path(str(PACKAGE / "_adapters.py"))["ADAPTERS"].values())


def imported_by(module):
    """Imports inside functions count too."""
    path = SOURCES[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{source}.{alias.name}" for alias in node.names)
            yield from (member if member in SOURCES else source for member in members)


IMPORTS = {module: set(imported_by(module)) & SOURCES.keys() for module in SOURCES}


def is_in(package, module):
    return f"{module}.".startswith(f"{package}.")


def test_there_is_no_import_cycle():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_every_subpackage_is_an_adapter():
    assert {f"layerdiff.{path.parent.name}" for path in PACKAGE.glob("*/__init__.py")} == set(ADAPTERS)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_neither_the_recording_nor_another_adapter_imports_an_adapter(adapter):
    assert "layerdiff._recording" in IMPORTS[adapter]
    from_outside = [
        (module, imported)
        for module in IMPORTS
        for imported in IMPORTS[module]
        if is_in(adapter, imported) and not is_in(adapter, module)
    ]
    assert from_outside == []


def test_importing_everything_leaves_the_programs_torch_alone():
    names = {}
    exec("import torch, layerdiff.torch\nfrom layerdiff import *", names)
    assert (names["torch"].__name__, "record" in names) == ("torch", True)
