"""Finds the tensors in a module's arguments and results."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping

import torch

_MAX_DEPTH = 8


def _members(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, torch.Tensor):  # a subclass that wraps plain ones, such as a jagged tensor
        names, _ = value.__tensor_flatten__()  # type: ignore[attr-defined]
        return ((name, getattr(value, name)) for name in names)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return zip(value._fields, value)
    if isinstance(value, (tuple, list)):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return ()


def named_tensors(value: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor with its dotted path through containers, dataclasses and tensor subclasses."""
    if isinstance(value, torch.Tensor) and not hasattr(type(value), "__tensor_flatten__"):
        yield path, value
    elif depth < _MAX_DEPTH:
        for key, member in _members(value):
            yield from named_tensors(member, f"{path}.{key}" if path else str(key), depth + 1)
