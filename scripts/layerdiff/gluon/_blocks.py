"""The tree of a Gluon model. Each node of a SymbolBlock's graph counts as a child of it."""

from __future__ import annotations

import ctypes
import json
import weakref
from collections.abc import Callable
from typing import Any

import mxnet
from mxnet import gluon


class Node:
    """Has as much of a block as the recorder reads."""

    def __init__(self, entry: dict[str, Any], parameters: dict[str, Any]) -> None:
        self.operator: str = entry["op"]
        self.inputs: list[list[int]] = entry["inputs"]
        self.attributes = {
            key: text for key, text in entry.get("attrs", {}).items() if not key.startswith("__")
        }
        self._reg_params = parameters

    def __call__(self, *arrays: Any) -> list[Any]:
        handle = ctypes.c_void_p()
        mxnet.base.check_call(mxnet.base._LIB.NNGetOpHandle(self.operator.encode(), ctypes.byref(handle)))
        keys, values = list(self.attributes), list(self.attributes.values())
        return list(
            mxnet.ndarray.register._imperative_invoke(handle.value, arrays, keys, values, None, False, True)
        )


class Graph:
    """Runs a SymbolBlock one operator at a time."""

    def __init__(self, block: Any) -> None:
        inputs, outputs = block._cached_graph
        described = json.loads(outputs.tojson())
        names: list[str] = [entry["name"] for entry in described["nodes"]]
        parameters = dict(block.collect_params())
        self._heads: list[list[int]] = described["heads"]
        self._inputs = [names.index(symbol.name) if symbol.name in names else -1 for symbol in inputs]
        self._parameters = {index: parameters[name] for index, name in enumerate(names) if name in parameters}
        self._has_subgraphs = any("subgraphs" in entry for entry in described["nodes"])
        self._nodes: dict[int, Node] = {}
        self.children: dict[str, Node] = {}
        for index, entry in enumerate(described["nodes"]):
            if entry["op"] == "null":
                continue
            name = entry["name"].removesuffix("_fwd").replace(".", "_")
            own = [source for source, *_ in entry["inputs"] if source in self._parameters]
            node = Node(entry, {names[i].removeprefix(name + "_"): self._parameters[i] for i in own})
            unique = name if name not in self.children else f"{name}_{index}"
            self._nodes[index] = self.children[unique] = node

    @property
    def can_run(self) -> bool:
        is_initialised = all(parameter._data for parameter in self._parameters.values())
        return is_initialised and not self._has_subgraphs and not mxnet.npx.is_np_array()

    def run(self, inputs: list[Any], call: Callable[[Node, tuple[Any, ...]], list[Any]]) -> list[Any]:
        results = {index: [parameter.data(inputs[0].ctx)] for index, parameter in self._parameters.items()}
        results |= {index: [array] for index, array in zip(self._inputs, inputs)}
        for index, node in self._nodes.items():
            results[index] = call(node, tuple(results[source][output] for source, output, *_ in node.inputs))
        return [results[source][output] for source, output, *_ in self._heads]


_graphs: weakref.WeakKeyDictionary[Any, Graph] = weakref.WeakKeyDictionary()


def graph_of(block: Any) -> Graph | None:
    if not isinstance(block, gluon.SymbolBlock):
        return None
    if block not in _graphs:
        _graphs[block] = Graph(block)
    return _graphs[block] if _graphs[block].can_run else None


def type_of(block: Any) -> str:
    return block.operator if isinstance(block, Node) else type(block).__name__


def named_blocks(root: Any) -> list[tuple[str, Any]]:
    """Each block once, parents first, under the names that `save_parameters` uses."""
    found: dict[int, tuple[str, Any]] = {}

    def visit(name: str, block: Any) -> None:
        if id(block) in found:
            return
        found[id(block)] = name, block
        graph = graph_of(block)
        for key, child in (graph.children if graph else getattr(block, "_children", {})).items():
            visit(f"{name}.{key}" if name else key, child)

    visit("", root)
    return list(found.values())


def arrays_in(value: object, path: str = "") -> list[tuple[str, Any]]:
    """Each NDArray with its dotted path through tuples, lists and dicts."""
    if isinstance(value, mxnet.ndarray.NDArray):
        return [(path, value)]
    if isinstance(value, (list, tuple)):
        value = dict(enumerate(value))
    members = value.items() if isinstance(value, dict) else ()
    return [
        found for key, member in members for found in arrays_in(member, f"{path}.{key}" if path else str(key))
    ]
