"""Records PyTorch: the hook's core sees operators and module calls, and this package tells it the models."""

import contextlib
import functools
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from layerdiff import _core
from layerdiff._paths import command
from layerdiff._recording import Recording, RecordingError
from layerdiff.torch._callers import TORCH_DIRECTORY
from layerdiff.torch._watching import watch_modules


@functools.cache
def _build_backend() -> None:
    arguments = [str(command()), "hook-path", "--libtorch", os.path.dirname(TORCH_DIRECTORY)]
    if subprocess.run(arguments, stdout=subprocess.DEVNULL, check=False).returncode != 0:
        raise RecordingError("cannot build the backend for this PyTorch; the reason is on stderr")


@contextlib.contextmanager
def record(recording: Recording) -> Iterator[None]:
    _build_backend()
    watch_modules()
    core = _core.library()
    if error := core.layerdiff_start(*recording.request, recording.buffer, recording.sync, recording.force):
        raise RecordingError(os.fsdecode(error))
    try:
        marker = Path(os.fsdecode(recording.trace), "layerdiff.json")
        recording.id = json.loads(marker.read_text())["recording"].encode()
        yield
    finally:
        core.layerdiff_stop()


def follow_run() -> contextlib.AbstractContextManager[object]:
    if _core.library().layerdiff_attach():
        watch_modules()
    return contextlib.nullcontext()
