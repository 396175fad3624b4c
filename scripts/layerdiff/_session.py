"""`layerdiff.record()` and `layerdiff.add()`: which recorders take part in one recording."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from layerdiff import _recording
from layerdiff._added_arrays import AddedArrays
from layerdiff._native_arrays import check, library
from layerdiff._recording import RecordingError, _listed
from layerdiff._subtrace import Request

_one_at_a_time = threading.Lock()
_arrays: AddedArrays | None = None


def request_of_run() -> Request | None:
    """What `layerdiff run` asks for, if it started this program."""
    variables = (b"OUT", b"MODULES", b"RUNS", b"MAX_SIZE", b"RECORDING")
    request = Request(*(os.environb.get(b"LAYERDIFF_" + name, b"") for name in variables))
    return request if request.trace and request.recording else None


@functools.cache
def _arrays_of_run() -> AddedArrays | None:
    request = request_of_run()
    if request is None:
        return None
    arrays = AddedArrays(request)
    atexit.register(arrays.close)
    return arrays


def add(name: str, array: object) -> None:
    """Adds a copy of an array to the trace that is being recorded. With none, it does nothing.

    Takes a NumPy array, a PyTorch tensor, an MXNet NDArray, or whatever `numpy.asarray` takes.
    """
    if not isinstance(name, str) or not name or "\0" in name:
        raise ValueError(f"layerdiff.add() takes a name and then an array, and {name!r:.60} is no name")
    arrays = _arrays or _arrays_of_run()
    if arrays is not None:
        arrays.add(name, array)


def _records_torch() -> bool:
    if "torch" in sys.modules or "mxnet" in sys.modules:
        return sys.modules.get("torch") is not None
    return importlib.util.find_spec("torch") is not None


@contextlib.contextmanager
def record(
    directory: str | os.PathLike[str],
    *,
    modules: str | Iterable[str] | None = None,
    runs: str | int | Iterable[int] | None = None,
    max_size: str | int | None = None,
    buffer: str | int | None = None,
    sync: bool = False,
    force: bool = False,
) -> Iterator[Path]:
    """Records the block's PyTorch or Gluon models, and the arrays given to `add`, into `directory`.

    The options are those of `layerdiff run`. Raises RecordingError if the directory holds a trace
    and `force` is not set.
    """
    global _arrays
    trace = Path(directory).absolute()
    options = _listed(modules), _listed(runs), _listed(max_size)
    if not _one_at_a_time.acquire(blocking=False):
        raise RecordingError("layerdiff.record() is already recording in this process")
    with contextlib.ExitStack() as recorders:
        recorders.callback(_one_at_a_time.release)
        if records_torch := _records_torch():
            modules, runs, max_size = (option.decode() for option in options)
            recorders.enter_context(
                _recording.record(
                    trace,
                    modules=modules,
                    runs=runs,
                    max_size=max_size,
                    buffer=buffer,
                    sync=sync,
                    force=force,
                )
            )
            recording = json.loads((trace / "layerdiff.json").read_text())["recording"]
        else:
            check(library().layerdiff_clear_trace(os.fsencode(trace), *options, force), RecordingError)
            recording = os.urandom(8).hex()
        request = Request(os.fsencode(trace), *options, recording.encode())
        arrays = AddedArrays(request)
        recorders.callback(arrays.close)
        if "mxnet" in sys.modules:
            from layerdiff._gluon import watching_blocks

            recorders.enter_context(watching_blocks(request)).begin()
        elif not records_torch:
            arrays.begin()
        _arrays = arrays
        try:
            yield trace
        finally:
            _arrays = None
