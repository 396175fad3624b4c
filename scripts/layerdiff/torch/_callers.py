"""Reads the Python stack outside any module call."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

import torch
from torch import nn

TORCH_DIRECTORY = os.path.dirname(torch.__file__) + os.sep
_MODULE_MACHINERY = TORCH_DIRECTORY + "nn/modules/module.py"
_CALL_MACHINERY = frozenset({"_wrapped_call_impl", "_call_impl", "inner", "_slow_forward"})

# What runs below these builds, loads, exports or prints, and computes no activation.
_HOUSEKEEPING_FILES = tuple(
    TORCH_DIRECTORY + path
    for path in (
        "_tensor_str.py",
        "export/",
        "jit/_freeze.py",
        "jit/_serialization.py",
        "jit/_trace.py",
        "nn/init.py",
        "onnx/",
        "serialization.py",
    )
)
_HOUSEKEEPING_METHODS = frozenset({"__init__", "__setstate__", "reset_parameters"})


class Method(NamedTuple):
    """A running method of a module."""

    module: nn.Module
    frame: FrameType


class Callers(NamedTuple):
    housekeeping: bool
    methods: list[Method]  # outermost first


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_housekeeping(code: CodeType) -> bool:
    if code.co_filename == _MODULE_MACHINERY:
        return code.co_name not in _CALL_MACHINERY
    if code.co_name == "forward":  # a traced model's own forward is defined in torch/jit
        return False
    return code.co_name == "from_pretrained" or code.co_filename.startswith(_HOUSEKEEPING_FILES)


def module_of(frame: FrameType) -> nn.Module | None:
    code = frame.f_code
    if code.co_argcount == 0 or code.co_varnames[0] != "self" or code.co_filename == _MODULE_MACHINERY:
        return None
    owner = frame.f_locals.get("self")
    return owner if isinstance(owner, nn.Module) else None


def inspect_callers(innermost: FrameType | None) -> Callers:
    if torch._C._current_graph_task_id() != -1:  # a checkpoint runs modules again during backward()
        return Callers(True, [])
    methods: list[Method] = []
    for frame in frames_from(innermost):
        if _is_housekeeping(frame.f_code):
            return Callers(True, [])
        module = module_of(frame)
        if module is not None:
            if frame.f_code.co_name in _HOUSEKEEPING_METHODS:
                return Callers(True, [])
            methods.insert(0, Method(module, frame))
    return Callers(False, methods)


def program_frame(innermost: FrameType) -> FrameType:
    """The innermost frame that is not PyTorch's own."""
    outside = (
        frame for frame in frames_from(innermost) if not frame.f_code.co_filename.startswith(TORCH_DIRECTORY)
    )
    return next(outside, innermost)


def method_arguments(frame: FrameType) -> dict[str, object]:
    names, extra, extra_by_keyword, values = inspect.getargvalues(frame)
    return {name: values.get(name) for name in (*names[1:], extra, extra_by_keyword) if name is not None}


def call_arguments(module: nn.Module, positional: tuple[object, ...], call: FrameType) -> dict[str, object]:
    """Global hooks are given no keyword arguments, so those come from the frame that calls the hook."""
    forward = inspect.unwrap(module.forward)
    code = getattr(forward, "__code__", None)
    names = [name for name in code.co_varnames[: code.co_argcount] if name != "self"] if code else []
    named = {
        names[index] if index < len(names) else str(index): value for index, value in enumerate(positional)
    }
    return {**named, **call.f_locals.get("kwargs", {})}
