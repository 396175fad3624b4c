"""Finds every value in what a model returns. It runs no property, and consumes no iterator."""

from __future__ import annotations

import array
import enum
import functools
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any

import torch
from torch import nn

from layerdiff._core import Plain
from layerdiff.torch._values import MAX_DEPTH, attributes, is_a, members

_MAX_OBJECTS = 20_000
_NO_VALUES = (
    *(type(None), str, bytes, PurePath, enum.Enum),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size, torch.Generator),
    *(type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial),
    *(types.ModuleType, nn.Module, weakref.ref),
)


def _numbers(value: object) -> Plain | None:
    """A number, or nested lists of numbers of one shape, as from `tolist()`."""
    shape: list[int] = []
    items: list[Any] = [value]
    while items and len(shape) < MAX_DEPTH and all(type(item) is list for item in items):
        if len(set(map(len, items))) > 1:
            return None
        shape.append(len(items[0]))
        items = [inner for item in items for inner in item]
    for kind, dtype, code in ((bool, "bool", "B"), (int, "int64", "q"), ((int, float), "float64", "d")):
        if items and all(is_a(item, kind) for item in items):
            try:
                return Plain(dtype, array.array(code, items).tobytes(), tuple(shape))
            except OverflowError:
                return Plain("very large integer")
    if is_a(value, complex):
        return Plain("complex128", array.array("d", (value.real, value.imag)).tobytes())
    return None


def _attributes(value: object) -> Iterable[tuple[str, object]] | None:
    """None if it keeps its state where Python cannot see."""
    found = attributes(value)
    is_python_class = type(value).__new__ is object.__new__ and not is_a(value, Iterator)
    return found.items() if found or is_python_class else None


class _Walk:
    def __init__(self) -> None:
        self.found: list[tuple[str, torch.Tensor | Plain]] = []
        self._left = _MAX_OBJECTS
        self._open: list[int] = []

    def visit(self, value: Any, path: str, is_private: bool = False) -> None:
        """The numbers in an object's private attributes are its bookkeeping, and no results."""
        if is_a(value, _NO_VALUES) or id(value) in self._open:
            return
        self._left -= 1
        if is_a(value, torch.Tensor) and not _wraps_tensors(value):
            self.found.append((path, value))
        elif (numpy := sys.modules.get("numpy")) and is_a(value, (numpy.ndarray, numpy.generic)):
            self._visit_array(value, path)
        elif (numbers := _numbers(value)) is not None:
            self.found += [] if is_private else [(path, numbers)]
        else:
            self._visit_parts(value, path, is_private)

    def _visit_array(self, value: Any, path: str) -> None:
        if value.dtype.kind in "biufc":
            native = value.astype(value.dtype.newbyteorder("="), copy=False)
            self.found.append((path, Plain(value.dtype.name, native.tobytes(), value.shape)))
        elif value.dtype.kind not in "SU":
            self.found.append((path, Plain(f"NumPy array of {value.dtype.name}")))

    def _visit_parts(self, value: object, path: str, is_private: bool) -> None:
        is_bare_subclass = is_a(value, torch.Tensor) and not hasattr(value, "__tensor_flatten__")
        items = None if is_bare_subclass else members(value)
        parts = _attributes(value) if items is None else items
        if parts is None or len(self._open) == MAX_DEPTH:
            self.found.append((path, Plain(type(value).__name__)))
            return
        self._open.append(id(value))
        for key, part in parts:
            if self._left <= 0:
                self.found.append((path, Plain(f"{type(value).__name__} with too many items")))
                break
            hides = items is None and str(key).startswith("_")
            self.visit(part, f"{path}.{key}" if path else str(key), is_private or hides)
        self._open.pop()


def _wraps_tensors(tensor: torch.Tensor) -> bool:
    if hasattr(type(tensor), "__tensor_flatten__"):
        return True
    is_dispatched = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return is_dispatched and any(is_a(part, torch.Tensor) for part in vars(tensor).values())


def named_results(value: object) -> list[tuple[str, torch.Tensor | Plain]]:
    """Each tensor, array, number and unreadable object, with its dotted path."""
    walk = _Walk()
    walk.visit(value, "")
    return walk.found
