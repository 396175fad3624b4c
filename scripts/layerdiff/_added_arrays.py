"""The arrays that `layerdiff.add()` puts in a trace."""

from __future__ import annotations

import sys
import threading
from typing import TYPE_CHECKING, Any

from layerdiff._recording import RecordingError
from layerdiff._subtrace import Request, SubTrace, say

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

    def __init__(self, request: Request) -> None:
        self._request = request
        self._lock = threading.Lock()
        self._trace: SubTrace | None = None
        self._has_stopped = False

    def begin(self) -> SubTrace:
        if self._trace is None or not self._trace.is_open:
            self._trace = SubTrace(self._request, holds_arrays=True)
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
