"""Reads the Python stack outside any module call."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import NamedTuple

import torch
from torch import nn

from layerdiff.torch._values import is_a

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


def variables_of(frame: FrameType) -> dict[str, object]:
    """Before Python 3.13, asking a frame leaves a copy in it, which keeps deleted variables alive."""
    kept = frame.f_locals
    variables = dict(kept)
    code = frame.f_code
    # The references are the frame's, `kept` and the argument. Any other is the program's or a debugger's.
    if type(kept) is dict and code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(kept) == 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            kept.pop(name, None)
    return variables


def module_of(frame: FrameType) -> nn.Module | None:
    code = frame.f_code
    if code.co_argcount == 0 or code.co_varnames[0] != "self" or code.co_filename == _MODULE_MACHINERY:
        return None
    owner = variables_of(frame).get("self")
    return owner if is_a(owner, nn.Module) else None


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


def _arguments(frame: FrameType) -> dict[str, object]:
    names, extra, extra_by_keyword = inspect.getargs(frame.f_code)
    values = variables_of(frame)
    return {name: values.get(name) for name in (*names, extra, extra_by_keyword) if name is not None}


def method_arguments(frame: FrameType) -> dict[str, object]:
    return {name: value for name, value in _arguments(frame).items() if name != "self"}


def has_argument(frame: FrameType, wanted: object) -> bool:
    values = _arguments(frame).values()
    return any(item is wanted for value in values for item in (value if type(value) is tuple else [value]))


def call_arguments(module: nn.Module, values: Sequence[object], keywords: Sequence[str]) -> dict[str, object]:
    forward = inspect.unwrap(module.forward)
    code = getattr(forward, "__code__", None)
    formal = [name for name in code.co_varnames[: code.co_argcount] if name != "self"] if code else []
    names = [
        formal[index] if index < len(formal) else str(index) for index in range(len(values) - len(keywords))
    ]
    return dict(zip((*names, *keywords), values))
