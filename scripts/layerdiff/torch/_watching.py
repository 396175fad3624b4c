"""Hands the core its callbacks, and keeps them from showing in the program."""

from __future__ import annotations

import functools
import multiprocessing.connection
import os
import signal
import traceback
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.compiler import is_compiling

from layerdiff import _core
from layerdiff._recording import RecordingError
from layerdiff.torch import _callers, _calls


def _code_of(handler: object) -> object:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def _is_from_signal_handler(error: Exception) -> bool:
    """A handler is given the frame that it interrupts. It may have dropped that, or uninstalled itself."""
    handlers = [_code_of(signal.getsignal(number)) for number in signal.valid_signals()]
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(
        frame.f_code in handlers or _callers.has_argument(frame, interrupted)
        for interrupted, frame in zip(frames, frames[1:])
    )


def _hidden_from_dynamo(callback: Callable[..., object]) -> Callable[..., object]:
    """Otherwise Dynamo takes it, and what it calls, for the program's code."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(callback.__code__, frames._FrameExecStrategy(skip, skip))
        return callback

    # Before PyTorch 2.7, skipping a function does not skip those that it calls.
    def hidden(*arguments: object) -> object:
        dynamo = frames.set_eval_frame(None)
        try:
            return callback(*arguments)
        finally:
            frames.set_eval_frame(dynamo)

    frames.skip_code(hidden.__code__)
    return hidden


def _guarded(callback: Callable[..., object]) -> Callable[..., object]:
    """The program must not fail because recording did, and must get the exceptions that are its own."""

    def guarded(*arguments: object) -> object:
        if is_compiling():
            return True
        try:
            # A mode or a tensor subclass would be asked for each tensor's address.
            with torch._C.DisableTorchFunction():
                return callback(*arguments)
        except Exception as error:
            if _is_from_signal_handler(error):
                raise
            _core.library().layerdiff_abandon(repr(error).encode(errors="backslashreplace"))
            return False

    return _hidden_from_dynamo(guarded)


def _rest_before_messages() -> None:
    """A worker that has sent its result may be terminated at any moment, as those of a Pool are."""
    connection: Any = multiprocessing.connection.Connection
    send = connection._send_bytes

    @functools.wraps(send)
    def rest_and_send(*arguments: object) -> object:
        if multiprocessing.parent_process() is not None:
            _core.library().layerdiff_rest()
        return send(*arguments)

    connection._send_bytes = rest_and_send


@functools.cache
def watch_modules() -> _core.PythonAdapter:
    """For good, since it does nothing while there is no recording. The cache keeps the callbacks alive."""
    callbacks = (
        *(_guarded(_calls.on_call), _guarded(_calls.on_forward)),
        *(_guarded(_calls.on_return), _guarded(_calls.on_operator)),
    )
    function = nn.Module._call_impl
    adapter = _core.PythonAdapter(
        *(function, types.FunctionType.__basicsize__),
        *(torch.Tensor, "_cdata", torch._C._is_torch_function_mode_enabled, None, RecursionError, *callbacks),
    )
    if type(function) is not types.FunctionType or not _core.library().layerdiff_watch_python(
        adapter, os.fsencode(_callers.TORCH_DIRECTORY)
    ):
        raise RecordingError("cannot follow module calls: something has replaced torch.nn.Module._call_impl")
    _rest_before_messages()
    return adapter
