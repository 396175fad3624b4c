"""A model's modules and weights, as the core is told of them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any

import torch
from torch import nn

from layerdiff import _core

_TREES_KEPT = 32


def named_parts(root: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """As `named_modules()`, which a module may override, and which hashes and compares each."""
    seen: set[int] = set()
    pending = [("", root)]
    while pending:
        name, module = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield name, module
            prefix = name + "." if name else ""
            pending += [(prefix + key, child) for key, child in module._modules.items() if child is not None][
                ::-1
            ]


def _members(tables: Iterable[Any]) -> tuple[object, Iterator[Any]]:
    filled = list(filter(None, tables))
    names = list(map(len, filled)), list(chain.from_iterable(map(methodcaller("keys"), filled)))
    return names, chain.from_iterable(map(methodcaller("values"), filled))


def _fingerprint(modules: list[nn.Module]) -> object:
    """Models change, so every run checks this. Its loops run in C, and take a tenth of a walk's time."""
    child_names, children = _members(map(attrgetter("_modules"), modules))
    weight_names, weights = _members(chain.from_iterable(map(attrgetter("_parameters", "_buffers"), modules)))
    addresses = [weight._cdata if isinstance(weight, torch.Tensor) else 0 for weight in weights]
    return child_names, list(map(id, children)), weight_names, addresses


class Tree:
    """It keeps no part of the model alive."""

    def __init__(self, root: nn.Module) -> None:
        index_of_name: dict[str, int] = {}
        modules: list[nn.Module] = []
        nodes: list[_core.Node] = []
        weights: list[_core.Weight] = []
        for index, (name, module) in enumerate(named_parts(root)):
            index_of_name[name] = index
            modules.append(module)
            scripted = isinstance(module, torch.jit.ScriptModule)
            type_name = str(module.original_name) if scripted else type(module).__name__
            nodes.append(_core.Node(index_of_name.get(name.rpartition(".")[0], 0), name, type_name))
            for members, is_buffer in ((module._parameters, False), (module._buffers, True)):
                weights += (
                    _core.Weight(index, key, is_buffer, tensor)
                    for key, tensor in members.items()
                    if isinstance(tensor, torch.Tensor)
                )
        self.positions = {id(module): index for index, module in enumerate(modules)}
        self.declare = _core.declaration(id(root), nodes, weights)
        self._modules = list(map(weakref.ref, modules))
        self._fingerprint = _fingerprint(modules)

    def is_current(self) -> bool:
        modules = [module for reference in self._modules if (module := reference()) is not None]
        return len(modules) == len(self._modules) and _fingerprint(modules) == self._fingerprint


_trees: dict[int, Tree] = {}


def tree_of(root: nn.Module) -> Tree:
    tree = _trees.get(id(root))
    if tree is None or not tree.is_current():
        if len(_trees) >= _TREES_KEPT:
            _trees.clear()
        tree = _trees[id(root)] = Tree(root)
    return tree
