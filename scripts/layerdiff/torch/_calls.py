"""Decides where a run starts. The core follows the calls inside it, and calls these four.

`model.forward(x)` and `model.encode(x)` are no module calls. Such a method is found on the stack by its first
operator or submodule. One that calls its own model, as `generate` does, is no run itself: each of those
calls is.
"""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any

import torch
from torch import nn

from layerdiff import _core
from layerdiff.torch import _callers, _models
from layerdiff.torch._callers import Method
from layerdiff.torch._results import named_results
from layerdiff.torch._values import named_tensors

_drivers: set[CodeType] = set()  # methods that have called their own model


def on_call(
    caller: FrameType | None,
    values: tuple[Any, ...],
    keywords: tuple[str, ...] | None,
    driver: FrameType | None,
) -> None:
    """The first of `values` is called with the others, outside any run. The last ones have the keywords."""
    module = values[0]
    if driver is not None:
        _drivers.add(driver.f_code)
    callers = _callers.inspect_callers(caller)
    method = _running_method(callers.methods)
    if callers.housekeeping or (method is None and _models.is_plain_function(module)):
        return
    if method is not None and method.module is module:
        _drivers.add(method.frame.f_code)
    elif method is not None and _models.contains(method.module, module):
        return _start_method(method)
    root = _models.enclosing_model(module, _callers.program_frame(caller)) if caller else module
    _start_run(root, module, _callers.call_arguments(module, values[1:], keywords or ()))


def on_forward(frame: FrameType, method: FrameType) -> None:
    """The method whose run is open calls some `forward` directly."""
    module = _callers.module_of(frame)
    if module is not None and module is _callers.module_of(method):
        _drivers.add(method.f_code)
        _core.library().layerdiff_yield_to_model()
        _start_method(Method(module, frame))


def on_return(output: object, model: nn.Module | None) -> None:
    """A call returns something other than a plain tensor. With a model, that ends its run."""
    _core.return_from_call(list(named_tensors(output)) if model is None else named_results(output))


def on_operator(caller: FrameType | None) -> bool:
    """An operator runs outside any run. Returns whether it is housekeeping."""
    callers = _callers.inspect_callers(caller)
    method = _running_method(callers.methods)
    if method is not None and method.frame.f_code not in _drivers:
        _start_method(method)
    return callers.housekeeping


def _running_method(methods: list[Method]) -> Method | None:
    # The core sees a method's end through a profile function, of which a thread has only one.
    if not methods or sys.getprofile() is not None or _models.is_plain_function(methods[0].module):
        return None
    own = [method for method in methods if method.module is methods[0].module]
    return next((method for method in own if method.frame.f_code.co_name == "forward"), own[0])


def _describe_process() -> None:
    # A program that starts its own ranks sets no variable that says which is which.
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        _core.library().layerdiff_set_rank(torch.distributed.get_rank())
    if "triton" in sys.modules and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        _core.library().layerdiff_expect_unseen_kernels()


def _start_method(method: Method) -> None:
    _start_run(method.module, method.module, _callers.method_arguments(method.frame), method.frame)


def _start_run(root: nn.Module, module: nn.Module, inputs: object, frame: FrameType | None = None) -> None:
    is_selected = _core.library().layerdiff_selects_next_run()
    first, positions = _models.declare(root) if is_selected else (0, {})
    if is_selected:
        _describe_process()
    method = frame.f_code.co_name if frame else "forward"
    needs_children = method != "forward" and bool(module._modules)
    position = positions.get(id(module))
    _core.start_run(
        _core.RunStart(id(positions), first, id(module), id(frame), needs_children),
        0 if position is None else first + position,
        method,
        list(named_tensors(inputs)) if is_selected else [],
    )
