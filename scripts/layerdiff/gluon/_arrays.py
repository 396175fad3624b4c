"""Tells which tensor of the trace an MXNet array is."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy

from layerdiff._subtrace import SubTrace, Tensor, digest

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Contents = tuple[bytes, str]
_BUFFERS = ("running_mean", "running_var", "moving_mean", "moving_var")


def _values_of(array: Any) -> NDArray[Any]:
    """MXNet computes asynchronously. This waits for the array, and copies it to the host."""
    return numpy.asarray(array.asnumpy(), order="C")


def _contents(values: NDArray[Any]) -> _Contents:
    return digest(values), values.dtype.name


def _device_of(array: Any) -> str:
    return f"cuda:{array.ctx.device_id}" if array.ctx.device_type == "gpu" else "cpu"


class ArrayTracker:
    """An array is known by its handle while its contents are unchanged.

    reshape() and detach() run no operator and give a new handle. Such an array is the latest one with the
    same contents. Every array is the whole of its snapshot.
    """

    def __init__(self, trace: SubTrace) -> None:
        self._trace = trace
        self._by_handle: dict[int, tuple[_Contents, Tensor]] = {}
        self._by_contents: dict[_Contents, Tensor] = {}
        self._parameters: dict[tuple[int, str, _Contents], Tensor] = {}
        self._sizes: dict[int, int] = {}
        self._stored: set[int] = set()

    def forget_activations(self) -> None:
        self._by_handle.clear()
        self._by_contents.clear()

    def find(self, array: Any, capture: bool, parameter: tuple[int, str] | None) -> Tensor | None:
        """`parameter` is the array's module and name, if it is one."""
        values = _values_of(array)
        contents = _contents(values)
        known_contents, tensor = self._by_handle.get(array.handle.value, (None, None))
        if parameter is not None:
            tensor = self._parameter(*parameter, array, values, contents)
        elif known_contents != contents:
            tensor = self._by_contents.get(contents)
        return tensor and self._remember(array, values, contents, tensor, capture)

    def add(self, array: Any, capture: bool, *, is_computed: bool) -> Tensor:
        values = _values_of(array)
        return self._remember(
            array, values, _contents(values), self._new(values, _device_of(array), is_computed), capture
        )

    def alias(self, array: Any, tensor: Tensor) -> Tensor:
        values = _values_of(array)
        return self._remember(array, values, _contents(values), tensor, capture=False)

    def is_whole(self, view: Tensor) -> bool:
        """Whether it has all of its snapshot's elements, in their order."""
        dense = view.reshaped(view.shape)
        in_order = all(size == 1 or a == b for size, a, b in zip(view.shape, view.strides, dense.strides))
        return in_order and math.prod(view.shape) == self._sizes[view.snapshot]

    def cast_to_int64(self, array: Any, capture: bool) -> Tensor:
        values = _values_of(array).astype(numpy.int64)
        indices = self._new(values, _device_of(array), is_computed=True)
        if capture:
            self._trace.store(indices, values)
        return indices

    def _new(self, values: NDArray[Any], device: str, is_computed: bool) -> Tensor:
        tensor = self._trace.new_tensor(values, values.dtype.name, device, is_computed=is_computed)
        self._sizes[tensor.snapshot] = values.size
        return tensor

    def _parameter(
        self, module: int, name: str, array: Any, values: NDArray[Any], contents: _Contents
    ) -> Tensor:
        key = module, name, contents
        if key not in self._parameters:
            tensor = self._parameters[key] = self._new(values, _device_of(array), is_computed=False)
            self._trace.add("parameter", module=module, name=name, is_buffer=name in _BUFFERS, tensor=tensor)
        return self._parameters[key]

    def _remember(
        self, array: Any, values: NDArray[Any], contents: _Contents, tensor: Tensor, capture: bool
    ) -> Tensor:
        tensor = tensor.reshaped(values.shape)
        if capture and tensor.snapshot not in self._stored:
            self._trace.store(tensor, values)
            self._stored.add(tensor.snapshot)
        self._by_handle[array.handle.value] = contents, tensor
        self._by_contents[contents] = tensor
        return tensor
