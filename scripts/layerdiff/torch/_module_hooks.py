"""Connects PyTorch's global module hooks to the recording.

Hooks on single modules would switch TransformerEncoderLayer off its fast path, and so change results.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator

from torch import nn
from torch.compiler import is_compiling
from torch.nn.modules import module as module_hooks

from layerdiff import _core
from layerdiff.torch import _callers, _compiler
from layerdiff.torch._calls import Calls

_watchers = 0


def _give_up(error: Exception) -> None:
    """The program must not fail because recording did."""
    global _watchers
    _watchers = 0
    _thread.calls.abandon()
    _core.library().layerdiff_abandon(repr(error).encode(errors="backslashreplace"))


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.calls = Calls(on_error=_give_up)


_thread = _ThisThread()


def _before_forward(module: nn.Module, arguments: tuple[object, ...]) -> None:
    if is_compiling() or not _watchers:
        return
    try:
        _thread.calls.module_called(module, arguments, hook_depth=1)
    except Exception as error:
        _give_up(error)


def _after_forward(module: nn.Module, arguments: tuple[object, ...], output: object) -> None:
    if is_compiling() or not _watchers:
        return
    try:
        _thread.calls.module_returned(module, output)
    except Exception as error:
        _give_up(error)


def _on_operator_outside_run() -> bool:
    if is_compiling() or not _watchers:
        return bool(_watchers)
    try:
        return _thread.calls.operator_outside_run(sys._getframe().f_back)
    except Exception as error:
        _give_up(error)
        return False


@functools.cache
def _watch_frames() -> None:
    _compiler.never_compile([_before_forward, _after_forward, _on_operator_outside_run, Calls.on_frame_event])
    _core.library().layerdiff_watch_frames(_on_operator_outside_run, os.fsencode(_callers.TORCH_DIRECTORY))


@contextlib.contextmanager
def watching_modules() -> Iterator[None]:
    global _watchers
    _watch_frames()
    with contextlib.ExitStack() as hooks:
        # `layerdiff run` has them in place already.
        if _before_forward not in module_hooks._global_forward_pre_hooks.values():
            hooks.enter_context(module_hooks.register_module_forward_pre_hook(_before_forward))
            hooks.enter_context(module_hooks.register_module_forward_hook(_after_forward, always_call=True))
            hooks.enter_context(_compiler.hidden_from_compiler([_before_forward, _after_forward]))
        _watchers += 1
        try:
            yield
        finally:
            _watchers = max(0, _watchers - 1)
            _thread.calls.abandon()
