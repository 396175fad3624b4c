"""Tells the core which module call each operator belongs to."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType

import torch
from torch import Tensor, nn

from layerdiff import _core
from layerdiff._core import Outcome
from layerdiff.torch import _callers, _models
from layerdiff.torch._results import named_results
from layerdiff.torch._values import named_tensors


class _Call:
    """The class's own values are those of a submodule's call, which must be quick to make."""

    announced = True  # to the core
    is_child = True  # of a run
    frame: FrameType | None = None  # of a method that was called directly, which no hook ends
    has_children = False

    def __init__(self, module: nn.Module) -> None:
        self.module = module


def _outermost(module: nn.Module, announced: bool, frame: FrameType | None = None) -> _Call:
    call = _Call(module)
    call.announced, call.is_child, call.frame = announced, False, frame
    return call


def _describe_process() -> None:
    # A program that starts its own ranks sets no variable that says which is which.
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        _core.library().layerdiff_set_rank(torch.distributed.get_rank())
    if "triton" in sys.modules and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        _core.library().layerdiff_expect_unseen_kernels()


class Calls:
    """The module calls in progress on one thread.

    `model.forward(x)` and `model.encode(x)` bypass the model's hooks. Such a call is found on the stack
    by its first operator or submodule, and a profile function sees it return. A method that calls its
    own model, as `generate` does, is no run itself: each of those calls is.
    """

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._stack: list[_Call] = []
        self._first_id = 0
        self._positions: dict[int, int] = {}
        self._enter_in_core = _core.library().layerdiff_enter_child
        self._return_in_core = _core.library().layerdiff_return_tensor
        self._in_run = False
        self._drivers: set[CodeType] = set()

    def module_called(self, module: nn.Module, arguments: tuple[object, ...], hook_depth: int) -> None:
        """PyTorch's frame that calls the hook is `hook_depth` frames above the caller of this."""
        if self._in_run and self._stack[-1].frame is None:
            return self._enter_child(module)
        call = sys._getframe(hook_depth + 1)
        self._yield_to(module)
        if not self._in_run:
            callers = _callers.inspect_callers(call)
            method = self._running_method(callers.methods)
            if callers.housekeeping or (method is None and _models.is_plain_function(module)):
                self._stack.append(_outermost(module, announced=False))
                return
            if method is not None and method.module is module:
                self._drivers.add(method.frame.f_code)
            if method is None or method.module is module or not _models.contains(method.module, module):
                root = _models.enclosing_model(module, _callers.program_frame(call))
                inputs = _callers.call_arguments(module, arguments, call)
                self._start_run(root, _outermost(module, announced=True), "forward", inputs)
                return
            self._start_method(method)
        self._enter_child(module)

    def module_returned(self, module: nn.Module, output: object) -> None:
        stack = self._stack
        if stack and type(output) is Tensor and stack[-1].is_child and stack[-1].module is module:
            if stack.pop().announced:
                self._return_in_core(output._cdata)
            return
        if not any(call.module is module and call.frame is None for call in self._stack):
            return  # it began before the recording
        # KeyboardInterrupt skips the hooks of the calls that it ends.
        while self._stack[-1].module is not module or self._stack[-1].frame is not None:
            self._leave(Outcome.THREW)
        threw = output is None and sys.exc_info()[0] is not None
        self._leave(Outcome.THREW if threw else Outcome.RETURNED, output)

    def operator_outside_run(self, caller: FrameType | None) -> bool:
        """Returns whether the operator is housekeeping."""
        callers = _callers.inspect_callers(caller)
        method = self._running_method(callers.methods)
        if method is not None and not self._in_run and method.frame.f_code not in self._drivers:
            self._start_method(method)
        return callers.housekeeping

    def abandon(self) -> None:
        if sys.getprofile() == self.on_frame_event:
            sys.setprofile(None)
        self._stack.clear()
        self._in_run = False

    @staticmethod
    def _running_method(methods: list[_callers.Method]) -> _callers.Method | None:
        # Without the profile function the method's end would go unseen.
        if not methods or sys.getprofile() is not None or _models.is_plain_function(methods[0].module):
            return None
        own = [method for method in methods if method.module is methods[0].module]
        return next((method for method in own if method.frame.f_code.co_name == "forward"), own[0])

    def _start_run(self, root: nn.Module, call: _Call, method: str, inputs: object) -> None:
        is_selected = _core.library().layerdiff_selects_next_run()
        self._first_id, self._positions = _models.declare(root) if is_selected else (0, {})
        if is_selected:
            _describe_process()
        self._stack.append(call)
        self._in_run = True
        position = self._positions.get(id(call.module))
        _core.enter(0 if position is None else self._first_id + position, method, list(named_tensors(inputs)))

    def _start_method(self, method: _callers.Method) -> None:
        call = _outermost(method.module, announced=True, frame=method.frame)
        inputs = _callers.method_arguments(method.frame)
        self._start_run(method.module, call, method.frame.f_code.co_name, inputs)
        sys.setprofile(self.on_frame_event)

    def _enter_child(self, module: nn.Module) -> None:
        stack, call = self._stack, _Call(module)
        stack[-1].has_children = True
        stack.append(call)
        if (position := self._positions.get(id(module))) is None:
            call.announced = False
        else:
            self._enter_in_core(self._first_id + position)

    def _leave(self, outcome: Outcome, output: object = None) -> None:
        if self._stack[-1].frame is not None:
            sys.setprofile(None)
        call = self._stack.pop()
        if call.announced:
            self._in_run = any(outer.announced for outer in self._stack)
            ends_selected_run = not self._in_run and self._first_id != 0
            _core.leave(outcome, named_results(output) if ends_selected_run else list(named_tensors(output)))

    def _yield_to(self, module: nn.Module | None) -> bool:
        """Ends the running method if this is a call of its own model."""
        call = self._stack[-1] if self._stack else None
        if call is None or call.frame is None or call.module is not module:
            return False
        self._drivers.add(call.frame.f_code)
        self._leave(Outcome.OUTPUTS_UNSEEN if call.has_children else Outcome.NOT_A_CALL)
        return True

    def on_frame_event(self, frame: FrameType, event: str, result: object) -> None:
        try:
            self._follow_method(frame, event, result)
        except Exception as error:
            self._on_error(error)

    def _follow_method(self, frame: FrameType, event: str, result: object) -> None:
        call = self._stack[-1]
        if event == "return" and frame is call.frame:
            is_model_call = call.has_children or frame.f_code.co_name == "forward" or not call.module._modules
            if not is_model_call:
                self._leave(Outcome.NOT_A_CALL)
            else:
                self._leave(Outcome.OUTPUTS_UNSEEN if result is None else Outcome.RETURNED, result)
        elif (
            event == "call"
            and call.frame is not None
            and frame.f_code.co_name == "forward" != call.frame.f_code.co_name
            and self._yield_to(_callers.module_of(frame))
        ):
            self._start_method(_callers.Method(call.module, frame))
