"""A call of an MXNet operator, and what it can be translated to."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Union

import numpy

from layerdiff._subtrace import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Call(NamedTuple):
    name: str
    attributes: dict[str, str]
    inputs: list[Tensor]
    output_shapes: list[tuple[int, ...]]
    is_training: bool

    def get(self, key: str, default: object = None) -> Any:
        text = self.attributes.get(key, "None")
        try:
            value = ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
        except (ValueError, SyntaxError):
            return text
        return default if value is None or value == () else value

    def sizes(self, key: str, default: int) -> list[int]:
        """One for each spatial dimension."""
        value = self.get(key, default)
        return [value] * self.spatial_dimensions if isinstance(value, int) else list(value)

    def optional_input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def spatial_dimensions(self) -> int:
        return len(self.inputs[0].shape) - 2

    @property
    def has_channels_first(self) -> bool:
        return bool(self.get("layout", "NC").startswith("NC"))


class Aten(NamedTuple):
    name: str  # and after a dot the overload
    arguments: dict[str, Any]
    returns_input: bool = False


# The list has, for each output, the view of the input that it is a copy of.
Translation = Union[Aten, list[Tensor], None]


def view_of(tensor: Tensor, rearrange: Callable[[NDArray[Any]], NDArray[Any]]) -> Tensor:
    """Lets NumPy work out a view's geometry, on bytes that are never touched."""
    base = numpy.lib.stride_tricks.as_strided(numpy.empty(1, numpy.uint8), tensor.shape, tensor.strides)
    view = rearrange(base)
    if min(view.strides, default=0) < 0:
        raise ValueError("PyTorch has no negative strides")
    offset = view.ctypes.data - base.ctypes.data if view.size else 0
    return tensor._replace(shape=view.shape, strides=view.strides, offset=tensor.offset + offset)
