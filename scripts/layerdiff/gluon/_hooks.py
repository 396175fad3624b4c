"""Connects MXNet to a recording.

Gluon's forward hooks give the blocks, but it has no global ones, and no hook for the operators between
blocks. So while recording, a few of MXNet's own functions are wrapped.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import mxnet
from mxnet import gluon

from layerdiff._recording import Recording
from layerdiff.gluon._blocks import Graph, Node, arrays_in, graph_of, named_blocks
from layerdiff.gluon._recorder import Recorder

_recorders: list[Recorder] = []  # record() takes over from `layerdiff run`
_this_thread = threading.local()


def _running() -> Recorder | None:
    recorder: Recorder | None = getattr(_this_thread, "recorder", None)
    return recorder


@contextlib.contextmanager
def _reporting_to(recorder: Recorder | None) -> Iterator[None]:
    previous, _this_thread.recorder = _running(), recorder
    try:
        yield
    finally:
        _this_thread.recorder = previous


def _tell(action: Callable[..., Any], *arguments: object) -> Any:
    """Calls a method of the recorder. The program must not fail because that did."""
    recorder = _running()
    if recorder is None or not recorder.is_recording:
        return None
    try:
        with _reporting_to(None):
            return action(recorder, *arguments)
    except mxnet.MXNetError:
        raise  # the program's own, which shows when an array is first waited for
    except Exception as error:
        recorder.give_up(error)
        return None


@functools.cache
def _operator_name(handle: int) -> str:
    name, unused = ctypes.c_char_p(), [ctypes.c_void_p() for _ in range(7)]
    library = mxnet.base._LIB
    mxnet.base.check_call(
        library.MXSymbolGetAtomicSymbolInfo(ctypes.c_void_p(handle), *map(ctypes.byref, (name, *unused)))
    )
    return (name.value or b"").decode()


def _invoke(original: Any, handle: int, inputs: Any, keys: Any, values: Any, *rest: object) -> object:
    read = _tell(Recorder.operator_inputs, inputs)
    result = original(handle, inputs, keys, values, *rest)
    if read is not None:
        _tell(
            Recorder.operator, _operator_name(handle), dict(zip(keys, map(str, values))), inputs, read, result
        )
    return result


def _index(original: Any, array: Any, key: object) -> object:
    """Indexing shares memory and runs no operator where it can."""
    parts = key if isinstance(key, tuple) else (key,)
    is_basic = all(part is None or part is ... or isinstance(part, (int, slice)) for part in parts)
    if not is_basic or any(isinstance(part, slice) and (part.step or 1) < 0 for part in parts):
        return original(array, key)
    with _reporting_to(None):
        result = original(array, key)
    _tell(Recorder.indexed, array, key, result)
    return result


def _unrecorded(original: Any, *arguments: object) -> object:
    with _reporting_to(None):
        return original(*arguments)


def _is_model(block: Any) -> bool:
    """A library transform, activation or loss is pre- or post-processing."""
    return bool(block.collect_params().keys()) or not all(
        type(part).__module__.startswith("mxnet.") for _, part in named_blocks(block)
    )


def _call_node(node: Node, arrays: tuple[Any, ...]) -> list[Any]:
    _tell(Recorder.enter, node, arrays)
    outputs = node(*arrays)
    _tell(Recorder.leave, node, arrays, outputs[0] if len(outputs) == 1 else outputs)
    return outputs


def _run_graph(block: Any, graph: Graph, *arguments: object) -> object:
    try:
        outputs = graph.run([array for _, array in arrays_in(arguments)], _call_node)
        return gluon.block._regroup(outputs, block._out_format)
    except Exception as error:  # such as an operator whose shape only the whole graph tells
        _tell(Recorder.give_up, error)
        return type(block)._call_cached_op(block, *arguments)


@contextlib.contextmanager
def _hooked(root: Any) -> Iterator[None]:
    """A hybridized block hides its children in a cached graph, so for this call it is not hybridized."""
    blocks = [block for _, block in named_blocks(root) if not isinstance(block, Node)]
    hybridized = {id(block) for block in blocks if getattr(block, "_active", False)}

    def before(block: Any, arguments: tuple[object, ...]) -> None:
        if id(block) in hybridized and arrays_in(arguments) and not block._cached_graph:
            _unrecorded(block._get_graph, *arguments)  # export() needs what a hybridized call leaves
        _tell(Recorder.enter, block, arguments)

    def after(block: Any, arguments: tuple[object, ...], output: object) -> None:
        _tell(Recorder.leave, block, arguments, output)

    with contextlib.ExitStack() as changes:
        for block in blocks:
            changes.enter_context(block.register_forward_pre_hook(before))
            changes.enter_context(block.register_forward_hook(after))
            if id(block) in hybridized:
                block._active = False
                changes.callback(setattr, block, "_active", True)
            if graph := graph_of(block):
                block._call_cached_op = functools.partial(_run_graph, block, graph)
                changes.callback(delattr, block, "_call_cached_op")
        yield


def _call_block(original: Any, block: Any, *arguments: object) -> object:
    if getattr(_this_thread, "in_model", False) or not _recorders or not arrays_in(arguments):
        return original(block, *arguments)
    recorder = _recorders[-1]
    if not _is_model(block) or not recorder.busy.acquire(blocking=False):
        return original(block, *arguments)
    _this_thread.in_model = True
    try:
        with _reporting_to(recorder):
            if not _tell(Recorder.start_run, block):
                return _unrecorded(original, block, *arguments)
            try:
                with _hooked(block):
                    return original(block, *arguments)
            finally:
                _tell(Recorder.end_run)
    finally:
        _this_thread.in_model = False
        recorder.busy.release()


def _wrap(owner: object, name: str, wrapper: Callable[..., object], changes: contextlib.ExitStack) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *arguments: wrapper(original, *arguments)))
    changes.callback(setattr, owner, name, original)


@contextlib.contextmanager
def watching_blocks(recording: Recording) -> Iterator[Recorder]:
    with contextlib.ExitStack() as changes:
        if not _recorders:
            _wrap(gluon.Block, "__call__", _call_block, changes)
            _wrap(gluon.Parameter, "_finish_deferred_init", _unrecorded, changes)
            _wrap(mxnet.ndarray.register, "_imperative_invoke", _invoke, changes)
            _wrap(mxnet.ndarray.NDArray, "__getitem__", _index, changes)
        recorder = Recorder(recording)
        _recorders.append(recorder)
        changes.callback(recorder.close)
        changes.callback(_recorders.remove, recorder)
        yield recorder
