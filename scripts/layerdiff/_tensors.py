"""`layerdiff.open()`."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from layerdiff._native_arrays import TensorDescription, check, library

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

_native_lock = threading.Lock()


class ReadError(OSError):
    """A trace or a tensor file cannot be read. The message names the cause."""


class TensorInfo(NamedTuple):
    name: str  # with "#2" and so on after the first of one name
    type: str  # the module's, or "parameter", "buffer" or "array"
    run: int | None
    rank: int | None
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # as the program had them, where that is known
    dtype: str
    device: str


class Tensors(Mapping[str, "NDArray[Any]"]):
    """The tensors of a trace or of tensor files, by name. Each is read when it is asked for."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._handle, count = ctypes.c_void_p(), ctypes.c_size_t()
        with _native_lock:
            failure = library().layerdiff_open_tensors(
                os.fsencode(self.path), ctypes.byref(self._handle), ctypes.byref(count)
            )
        check(failure, ReadError)
        self._close = weakref.finalize(self, library().layerdiff_close_tensors, self._handle)
        self._descriptions = [TensorDescription() for _ in range(count.value)]
        self._positions: dict[str, int] = {}
        self._calls: dict[str, list[int]] = {}
        for position, description in enumerate(self._descriptions):
            library().layerdiff_describe_tensor(self._handle, position, ctypes.byref(description))
            self._positions[os.fsdecode(description.name)] = position
            self._calls.setdefault(os.fsdecode(description.module_name), []).append(position)
        # The others still raise their reason when they are asked for by name.
        self._readable = [name for name, at in self._positions.items() if self._descriptions[at].has_values]

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.numpy(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and any(
            self._descriptions[at].has_values for at in self._named(name)[:1]
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._readable)

    def __len__(self) -> int:
        return len(self._readable)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<layerdiff.Tensors of {self.path}: {len(self)} tensors>"

    def __enter__(self) -> Tensors:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with _native_lock:
            self._close()

    def numpy(self, name: str, *, run: int | None = None, rank: int | None = None) -> NDArray[Any]:
        """The values. A dtype that NumPy lacks, such as bfloat16, becomes float32, which holds it exactly."""
        import numpy

        values, dtype, shape = self._read(self._find(name, run, rank), for_numpy=True)
        return numpy.frombuffer(values, dtype).reshape(shape)

    def torch(self, name: str, *, run: int | None = None, rank: int | None = None) -> torch.Tensor:
        """The values on the CPU, in their own dtype."""
        import torch

        values, dtype, shape = self._read(self._find(name, run, rank), for_numpy=False)
        if not values:
            return torch.empty(shape, dtype=getattr(torch, dtype))
        return torch.frombuffer(values, dtype=getattr(torch, dtype)).reshape(shape)

    def info(self, name: str, *, run: int | None = None, rank: int | None = None) -> TensorInfo:
        position = self._find(name, run, rank)
        known = self._descriptions[position]
        strides = None
        if known.dtype is None:
            _, dtype, shape = self._read(position, for_numpy=False)
        else:
            dtype, shape = known.dtype.decode(), tuple(known.shape[: known.dimensions])
            strides = tuple(known.strides[: known.dimensions])
        return TensorInfo(
            name=os.fsdecode(known.name),
            type=os.fsdecode(known.type),
            run=known.run if known.run >= 0 else None,
            rank=known.rank if known.rank >= 0 else None,
            shape=shape,
            strides=strides,
            dtype=dtype,
            device=os.fsdecode(known.device),
        )

    def _named(self, name: str) -> list[int]:
        """Every call of the module, or its only output if that has a name."""
        name = "<model>" if name in ("", "<output>") and name not in self._positions else name
        if name in self._positions:
            return self._calls.get(name, [self._positions[name]])
        members = [calls for member, calls in self._calls.items() if member.startswith(name + ":")]
        return members[0] if len(members) == 1 else []

    def _require_open(self) -> None:
        if not self._close.alive:
            raise ValueError(f"{self.path} has been closed")

    def _find(self, name: str, run: int | None, rank: int | None) -> int:
        self._require_open()
        calls = self._named(name)
        if not calls:
            with _native_lock:
                hint = os.fsdecode(library().layerdiff_suggest_name(self._handle, os.fsencode(name)))
            raise KeyError(f"{self.path} has no tensor named {name!r}{hint}")
        for position in calls:
            known = self._descriptions[position]
            if (run is None or known.run in (run, -1)) and rank in (None, known.rank):
                return position
        raise KeyError(f"{self.path} has no {name!r} with run={run} and rank={rank}")

    def _read(self, position: int, for_numpy: bool) -> tuple[bytearray, str, tuple[int, ...]]:
        read = TensorDescription()
        with _native_lock:
            self._require_open()
            check(
                library().layerdiff_read_tensor(self._handle, position, for_numpy, ctypes.byref(read)),
                ReadError,
            )
            values = bytearray((ctypes.c_char * read.bytes).from_address(read.values) if read.bytes else b"")
            return values, read.dtype.decode(), tuple(read.shape[: read.dimensions])


def open(path: str | os.PathLike[str]) -> Tensors:
    """Opens a trace, a tensor file or a directory of tensor files. Raises ReadError if it cannot."""
    return Tensors(path)
