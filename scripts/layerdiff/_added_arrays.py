"""`layerdiff.add()`."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from layerdiff._recording import Recording, RecordingError, recording_of_run
from layerdiff._subtrace import SubTrace, say

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NUMPY_LACKS = ("bfloat16", "complex32", "float8_")


def _from_torch(tensor: Any) -> tuple[NDArray[Any], str, str]:
    torch = sys.modules["torch"]
    dtype = str(tensor.dtype).removeprefix("torch.")
    values = tensor.detach().resolve_conj().resolve_neg().cpu()
    if dtype.startswith(_NUMPY_LACKS):
        values = values.view({1: torch.uint8, 2: torch.int16, 4: torch.int32}[values.element_size()])
    return values.numpy(), dtype, str(tensor.device)


def _host_values(array: Any) -> tuple[NDArray[Any], str, str]:
    """Contiguous values in this machine's byte order, their dtype's name, and the device they were on."""
    import numpy

    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        values, dtype, device = _from_torch(array)
    else:
        # MXNet's asnumpy() waits for the array to be computed.
        values = array.asnumpy() if hasattr(array, "asnumpy") else numpy.asarray(array)
        dtype, device = values.dtype.name, "cpu"
    is_number = values.dtype.kind in "biufc" and dtype not in ("float128", "complex256")
    if not is_number and not dtype.startswith(_NUMPY_LACKS):
        raise TypeError(f"layerdiff.add() takes numbers in a dtype that PyTorch has, and not {dtype}")
    return numpy.asarray(values, values.dtype.newbyteorder("="), order="C"), dtype, device


class AddedArrays:
    """Begins its sub-trace with the first array."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._lock = threading.Lock()
        self._trace: SubTrace | None = None
        self._has_stopped = False

    def begin(self) -> SubTrace:
        if self._trace is None or not self._trace.is_open:
            self._trace = SubTrace(self._recording, holds_arrays=True)
            self._trace.add("module", parent=0, name="", type="arrays")
        return self._trace

    def add(self, name: str, array: object) -> None:
        values, dtype, device = _host_values(array)
        with self._lock:
            if self._has_stopped:
                return
            try:
                trace = self.begin()
                tensor = trace.new_tensor(values, dtype, device, is_computed=False)
                trace.store(tensor, values)
                trace.add("parameter", module=1, name=name, is_buffer=True, tensor=tensor)
            except RecordingError as error:
                self._has_stopped = True
                if self._trace is None:
                    say(f"not recording: {error}")
                else:
                    self._trace.close(str(error))

    def close(self) -> None:
        with self._lock:
            self._has_stopped = True
            if self._trace is not None:
                self._trace.close()


_arrays_of_block: AddedArrays | None = None


@contextlib.contextmanager
def collecting_arrays(recording: Recording) -> Iterator[AddedArrays]:
    global _arrays_of_block
    arrays = _arrays_of_block = AddedArrays(recording)
    try:
        yield arrays
    finally:
        _arrays_of_block = None
        arrays.close()


@functools.cache
def _arrays_of_run() -> AddedArrays | None:
    if (recording := recording_of_run()) is None:
        return None
    arrays = AddedArrays(recording)
    atexit.register(arrays.close)
    return arrays


def add(name: str, array: object) -> None:
    """Adds a copy of an array to the trace that is being recorded. With none, it does nothing.

    Takes a NumPy array, a PyTorch tensor, an MXNet NDArray, or whatever `numpy.asarray` takes.
    """
    if not isinstance(name, str) or not name or "\0" in name:
        raise ValueError(f"layerdiff.add() takes a name and then an array, and {name!r:.60} is no name")
    if arrays := _arrays_of_block or _arrays_of_run():
        arrays.add(name, array)
