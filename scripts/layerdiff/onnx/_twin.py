"""The sessions that the recorder runs beside one of the program's."""

from __future__ import annotations

import ctypes
import json
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import onnxruntime

from layerdiff.onnx._native import Serve, library

_T = TypeVar("_T")
_ONLY_FATAL_ERRORS = 4


class _ThreadState(threading.local):
    is_serving = False
    feed: Mapping[str, Any] | None = None
    kept: object = None  # what the latest reply points into
    interruption: BaseException | None = None


_thread = _ThreadState()


def is_recorders_own() -> bool:
    """Whether this thread is making or running a session for the recorder."""
    return _thread.is_serving


def _described(values: Iterable[tuple[str, Any]]) -> tuple[list[dict[str, Any]], list[Any]]:
    """As the recorder takes them, and the arrays that the addresses are of."""
    items: list[dict[str, Any]] = []
    arrays = []
    for name, value in values:
        if not isinstance(value, (np.ndarray, np.generic)):
            items.append({"name": name, "type": f"a {type(value).__name__}"})
            continue
        arrays.append(array := np.asarray(value, order="C"))
        kind = array.dtype.name if array.dtype.kind in "biufc" else f"a tensor of {array.dtype}"
        items.append({"name": name, "type": kind, "shape": array.shape, "address": array.ctypes.data})
    return items, arrays


def _pass_on_interruption() -> None:
    """ctypes drops what a callback raises, and Ctrl-C is the program's."""
    interruption, _thread.interruption = _thread.interruption, None
    _thread.kept = None
    if interruption is not None:
        raise interruption


class _Sessions:
    def __init__(self, session: Any, libraries: list[str], disabled_optimizers: object) -> None:
        self._inner = session._sess
        self._model = session._model_bytes or os.path.abspath(session._model_path)
        self._providers = session.get_providers()
        self._provider_options = [session.get_provider_options().get(name, {}) for name in self._providers]
        self._libraries = libraries
        self._disabled_optimizers = disabled_optimizers
        self._open: dict[int, Any] = {}
        self.path = self._model if isinstance(self._model, str) else ""

    def open(
        self, role: int, model: str, level: int | None, save_to: str, settings: list[tuple[str, str]]
    ) -> None:
        options = self._inner.session_options  # a new copy each time
        options.enable_profiling = options.enable_mem_pattern = options.enable_cpu_mem_arena = False
        options.log_severity_level = _ONLY_FATAL_ERRORS
        options.optimized_model_filepath = save_to
        if level is not None:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel(level)
        for setting in settings:
            options.add_session_config_entry(*setting)
        for path in self._libraries:
            options.register_custom_ops_library(path)
        self.close(role)
        self._open[role] = onnxruntime.InferenceSession(
            model or self._model,
            options,
            self._providers,
            self._provider_options,
            disabled_optimizers=self._disabled_optimizers,
            enable_fallback=0,
        )

    def close(self, role: int) -> None:
        self._open.pop(role, None)

    def run(self, role: int, outputs: list[str]) -> tuple[list[dict[str, Any]], list[Any]]:
        return _described(zip(outputs, self._open[role].run(outputs, _thread.feed)))

    def serve(self, request: bytes) -> int | None:
        _thread.is_serving, _thread.kept = True, None
        try:
            fields = json.loads(request)
            values, arrays = getattr(self, fields.pop("action"))(**fields) or ([], [])
            reply: dict[str, object] = {"values": values}
        except Exception as error:
            reply, arrays = {"error": str(error)}, []
        except BaseException as interruption:
            _thread.interruption = interruption
            return None
        finally:
            _thread.is_serving = False
        text = ctypes.create_string_buffer(json.dumps(reply).encode())
        _thread.kept = text, arrays
        return ctypes.addressof(text)


class Twin:
    """It does not keep the program's session alive."""

    def __init__(
        self, session: Any, libraries: list[str], disabled_optimizers: object = None, *, is_late: bool = False
    ) -> None:
        sessions = _Sessions(session, libraries, disabled_optimizers)
        self._serve = Serve(sessions.serve)
        self._handle = library().layerdiff_onnx_open_twin(self._serve, os.fsencode(sessions.path), is_late)
        weakref.finalize(self, library().layerdiff_onnx_close_twin, self._handle).atexit = False
        _pass_on_interruption()

    def record(
        self, feed: Mapping[str, Any], proceed: Callable[[], _T], outputs: Callable[[_T], Mapping[str, Any]]
    ) -> _T:
        """`proceed` is the program's own call."""
        native = library()
        inputs, arrays = _described(feed.items())
        _thread.feed = feed
        call = native.layerdiff_onnx_begin_call(self._handle, self._serve, json.dumps(inputs).encode())
        returned: bytes | None = None
        error = ""
        try:
            _pass_on_interruption()
            result = proceed()
            try:
                described, more = _described(outputs(result).items())
                returned = json.dumps(described).encode()
                arrays += more
            except Exception as failure:
                error = f"layerdiff cannot read its outputs: {failure}"
            return result
        except BaseException as failure:
            error = str(failure)
            raise
        finally:
            if call:
                native.layerdiff_onnx_end_call(call, returned, error.encode(errors="replace"))
            _thread.feed = None
            _pass_on_interruption()
