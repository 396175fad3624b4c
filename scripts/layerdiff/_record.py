"""`layerdiff.record()`."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from layerdiff._adapters import ADAPTERS
from layerdiff._added_arrays import collecting_arrays
from layerdiff._recording import Recording, RecordingError

_one_at_a_time = threading.Lock()


def _listed(items: object) -> bytes:
    if isinstance(items, str) or not isinstance(items, Iterable):
        items = [] if items is None else [items]
    return ",".join(map(str, items)).encode()


def _adapters_in_use() -> list[ModuleType]:
    """A program that has imported no framework yet may import PyTorch inside the block."""
    if sys.modules.keys().isdisjoint(("torch", "mxnet")) and importlib.util.find_spec("torch"):
        importlib.import_module("torch")
    return [importlib.import_module(name) for runtime, name in ADAPTERS.items() if sys.modules.get(runtime)]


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
    """Records the block's PyTorch, ONNX or Gluon models, and the arrays given to `add`, into `directory`.

    The options are those of `layerdiff run`. Raises RecordingError if the directory holds a trace
    and `force` is not set.
    """
    trace = Path(directory).absolute()
    options = _listed(modules), _listed(runs), _listed(max_size)
    recording = Recording(os.fsencode(trace), *options, buffer=_listed(buffer), sync=sync, force=force)
    if not _one_at_a_time.acquire(blocking=False):
        raise RecordingError("layerdiff.record() is already recording in this process")
    with contextlib.ExitStack() as writers:
        writers.callback(_one_at_a_time.release)
        adapters = _adapters_in_use()
        for adapter in adapters:
            writers.enter_context(adapter.record(recording))
        arrays = writers.enter_context(collecting_arrays(recording))
        if not adapters:
            arrays.begin()  # so that an empty block leaves a trace too
        yield trace
