"""`layerdiff.record()`."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from layerdiff import _core
from layerdiff._paths import command

_one_at_a_time = threading.Lock()


class RecordingError(RuntimeError):
    """The recording cannot start. The message names the cause."""


@functools.cache
def _build_backend() -> None:
    import torch

    arguments: list[str | Path] = [command(), "hook-path", "--libtorch", Path(torch.__file__).parent]
    if subprocess.run(arguments, stdout=subprocess.DEVNULL, check=False).returncode != 0:
        raise RecordingError("cannot build the backend for this PyTorch; the reason is on stderr")


def _listed(items: object) -> bytes:
    if isinstance(items, str) or not isinstance(items, Iterable):
        items = [] if items is None else [items]
    return ",".join(map(str, items)).encode()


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
    """Records the block's operators and module calls into `directory`.

    The options are those of `layerdiff run`. Raises RecordingError if the directory holds a trace
    and `force` is not set.
    """
    from layerdiff._module_hooks import watching_modules

    if not _one_at_a_time.acquire(blocking=False):
        raise RecordingError("layerdiff.record() is already recording in this process")
    try:
        _build_backend()
        trace = Path(directory).absolute()
        core = _core.library()
        error = core.layerdiff_start(
            os.fsencode(trace),
            _listed(modules),
            _listed(runs),
            _listed(max_size),
            _listed(buffer),
            sync,
            force,
        )
        if error is not None:
            raise RecordingError(os.fsdecode(error))
        try:
            with watching_modules():
                yield trace
        finally:
            core.layerdiff_stop()
    finally:
        _one_at_a_time.release()
