"""Records ONNX Runtime's Python module. The native recorder asks for the sessions that it needs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnxruntime

from layerdiff._recording import Recording
from layerdiff._subtrace import say
from layerdiff.onnx._native import library
from layerdiff.onnx._watching import watching_sessions

_OLDEST = (1, 16)  # before it, a session gives its own options and no copy


@contextlib.contextmanager
def _recording(*request: bytes | None) -> Iterator[None]:
    try:
        native = library()
        if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < _OLDEST:
            raise OSError("its Python module must be of release {}.{} or later".format(*_OLDEST))
    except OSError as error:
        say(f"not recording ONNX Runtime: {error}")
        yield
        return
    native.layerdiff_onnx_start(*request, onnxruntime.__version__.encode())
    try:
        with watching_sessions():
            yield
    finally:
        native.layerdiff_onnx_stop()


def record(recording: Recording) -> contextlib.AbstractContextManager[None]:
    recording.claim()
    return _recording(*recording.request, recording.buffer, recording.id)


def follow_run() -> contextlib.AbstractContextManager[None]:
    return _recording(*[None] * 6)
