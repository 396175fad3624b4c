"""Writes arrays and records into a trace, with no LibTorch."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from layerdiff._native_arrays import check, library
from layerdiff._recording import Recording, RecordingError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Tensor(NamedTuple):
    """A tensor of the trace. Strides and offset count elements."""

    snapshot: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        """Of one that is contiguous."""
        strides = [1] * len(shape)
        for dim in reversed(range(1, len(shape))):
            strides[dim - 1] = strides[dim] * max(shape[dim], 1)
        return self._replace(shape=tuple(shape), strides=tuple(strides))


def _encoded(value: object) -> object:
    if isinstance(value, Tensor):
        return value._asdict()
    if isinstance(value, (list, tuple)):
        return [_encoded(item) for item in value]
    return {"float": repr(value)} if isinstance(value, float) else value


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def digest(values: NDArray[Any]) -> bytes:
    """Of a contiguous array's bytes."""
    result = ctypes.create_string_buffer(16)
    library().layerdiff_hash_values(values.ctypes.data, values.nbytes, result)
    return result.raw


def say(message: str) -> None:
    print(f"layerdiff: {message}", file=sys.stderr)


class SubTrace:
    """Failures raise RecordingError. Callers serialise their calls."""

    def __init__(self, recording: Recording, *, holds_arrays: bool) -> None:
        self._handle = ctypes.c_void_p()
        self._process = os.getpid()
        self._counts: dict[str, int] = {}
        recording.claim()
        failure = library().layerdiff_begin_subtrace(
            *recording.request, recording.id, holds_arrays, ctypes.byref(self._handle)
        )
        check(failure, RecordingError)
        self.add("property", key="program", value=os.path.basename(sys.executable))
        for variable in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"):
            if os.environ.get(variable):
                self.add("property", key="rank", value=os.environ[variable])
                break

    @property
    def is_open(self) -> bool:
        """False in a forked child too, which lacks the writer's thread."""
        return bool(self._handle) and self._process == os.getpid()

    def add(self, kind: str, /, **fields: object) -> int:
        """Adds a record, and returns its number among those of its kind."""
        text = json.dumps({key: _encoded(value) for key, value in fields.items()}, ensure_ascii=False)
        check(
            library().layerdiff_add_record(self._handle, kind.encode(), text.encode(errors="replace")),
            RecordingError,
        )
        self._counts[kind] = self._counts.get(kind, 0) + 1
        return self._counts[kind]

    def new_tensor(self, values: NDArray[Any], dtype: str, device: str, *, is_computed: bool) -> Tensor:
        """Gives it a storage of its own. It has no values until they are stored."""
        snapshot = ctypes.c_uint32()
        failure = library().layerdiff_add_snapshot(
            self._handle, values.nbytes, _as_bytes(device), is_computed, ctypes.byref(snapshot)
        )
        check(failure, RecordingError)
        return Tensor(snapshot.value, dtype, (), ()).reshaped(values.shape)

    def store(self, tensor: Tensor, contiguous: NDArray[Any]) -> None:
        failure = library().layerdiff_store_values(
            self._handle, tensor.snapshot, contiguous.ctypes.data, contiguous.nbytes, tensor.dtype.encode()
        )
        check(failure, RecordingError)

    def selects_run(self, run: int) -> bool:
        return bool(library().layerdiff_selects_run(self._handle, run))

    def selects_module(self, name: str) -> bool:
        return bool(library().layerdiff_selects_module(self._handle, _as_bytes(name)))

    def close(self, stopped_early: str = "") -> None:
        """Says on stderr why the recording is not whole, if it is not."""
        if not self.is_open:
            return
        handle, self._handle = self._handle, ctypes.c_void_p()
        failure = library().layerdiff_end_subtrace(handle, _as_bytes(stopped_early))
        if failure is not None or stopped_early:
            say(f"recording stopped: {stopped_early or os.fsdecode(failure)}")
