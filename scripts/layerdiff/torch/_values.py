"""Finds the tensors in a module's arguments and results."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

import torch

MAX_DEPTH = 8


def members(value: object) -> Iterable[tuple[object, object]] | None:
    """None unless it is a container or a dataclass."""
    if isinstance(value, torch.Tensor):  # a subclass that wraps plain ones, such as a jagged tensor
        names, _ = value.__tensor_flatten__()  # type: ignore[attr-defined]
        return ((name, getattr(value, name)) for name in names)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return zip(value._fields, value)
    if isinstance(value, (tuple, list, deque)):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return None


def named_tensors(value: object, path: str = "", depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor with its dotted path through containers, dataclasses and tensor subclasses."""
    if isinstance(value, torch.Tensor) and not hasattr(type(value), "__tensor_flatten__"):
        yield path, value
    elif depth < MAX_DEPTH:
        for key, member in members(value) or ():
            yield from named_tensors(member, f"{path}.{key}" if path else str(key), depth + 1)
