"""Finds the tensors in a module's arguments and results, and runs none of the program's code for that."""

from __future__ import annotations

import contextlib
import dataclasses
import types
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import torch

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

MAX_DEPTH = 8
_Kind = TypeVar("_Kind")
_STORES: tuple[type, ...] = (dict, tuple, list, torch.Tensor)


def is_a(value: object, kind: type[_Kind] | tuple[type[_Kind], ...]) -> TypeGuard[_Kind]:
    """Unlike `isinstance`, it never asks the value for its `__class__`."""
    return issubclass(type(value), kind)


def attributes(value: object) -> dict[str, object]:
    slots = [
        member
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for member in vars(base).values()
        if isinstance(member, types.MemberDescriptorType)
    ]
    found: dict[str, object] = {}
    for slot in slots:
        with contextlib.suppress(AttributeError):
            found[slot.__name__] = slot.__get__(value)
    if type(value).__dictoffset__:
        found.update(object.__getattribute__(value, "__dict__"))
    return found


def _may_hold_values(store: object) -> bool:
    return is_a(store, dict) or any(True for _ in named_tensors(store, depth=MAX_DEPTH - 1))


def members(value: Any) -> Iterable[tuple[object, object]] | None:
    """None unless it is a container or a dataclass."""
    kind: Any = type(value)
    if issubclass(kind, torch.Tensor):  # a subclass that wraps plain ones, such as a jagged tensor
        names, _ = value.__tensor_flatten__()
        return ((name, getattr(value, name)) for name in names)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return zip(kind._fields, tuple.__iter__(value))
    base: Any
    for base in (tuple, list, deque):
        if issubclass(kind, base):
            return enumerate(base.__iter__(value))
    for base in (OrderedDict, dict, types.MappingProxyType):
        if issubclass(kind, base):
            return list(base.items(value))
    if issubclass(kind, Mapping):  # which may load or compute its items, so only a dict behind it is read
        stores = [
            store for store in attributes(value).values() if is_a(store, _STORES) and _may_hold_values(store)
        ]
        return members(stores[0]) if len(stores) == 1 and is_a(stores[0], dict) else None
    if dataclasses.is_dataclass(kind):
        held = attributes(value)
        return ((field.name, held.get(field.name)) for field in dataclasses.fields(kind))
    return None


def named_tensors(value: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor with its dotted path through containers, dataclasses and tensor subclasses."""
    if is_a(value, torch.Tensor) and not hasattr(type(value), "__tensor_flatten__"):
        yield path, value
    elif depth < MAX_DEPTH and value is not None:
        for key, member in members(value) or ():
            yield from named_tensors(member, f"{path}.{key}" if path else str(key), depth + 1)
