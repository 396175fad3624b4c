"""Bindings to the hook's core library, through which Python records exactly as a C++ program does."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p, py_object
from typing import TYPE_CHECKING, NamedTuple, cast

from layerdiff._paths import core_library

if TYPE_CHECKING:
    import torch

    NamedTensors = Sequence[tuple[str, torch.Tensor]]


class Node(NamedTuple):
    parent: int
    name: str
    type: str


class Weight(NamedTuple):
    node: int
    name: str
    is_buffer: bool
    tensor: torch.Tensor


class Plain(NamedTuple):
    """A result that is no tensor."""

    type: str  # a dtype if there is data, and otherwise what could not be read
    data: bytes | None = None
    shape: tuple[int, ...] = ()


class _PlainResult(ctypes.Structure):
    _fields_ = (
        ("type", c_char_p),
        ("data", c_char_p),
        ("rank", c_size_t),
        ("shape", ctypes.POINTER(c_int64)),
    )


class PythonAdapter(ctypes.Structure):
    """As in hook/core/python_calls.h, like the next."""

    _fields_ = (
        ("call_function", py_object),
        ("function_bytes", c_size_t),
        *((name, py_object) for name in ("tensor_type", "address_name", "has_function_mode")),
        *((name, py_object) for name in ("none", "recursion_error")),
        *((name, py_object) for name in ("on_call", "on_forward", "on_return", "on_operator")),
    )


class RunStart(ctypes.Structure):
    _fields_ = (
        *(("positions", c_void_p), ("first", c_uint32)),
        *(("module", c_void_p), ("frame", c_void_p), ("needs_children", c_bool)),
    )


@functools.cache
def library() -> ctypes.CDLL:
    # PyDLL keeps the GIL, which LibTorch may need for a tensor that the core converts under its lock.
    core = ctypes.PyDLL(str(core_library()))
    tensors = [c_size_t, c_char_p, c_void_p]
    for function, result, arguments in (
        (core.layerdiff_start, c_char_p, [*[c_char_p] * 5, c_bool, c_bool]),
        (core.layerdiff_stop, None, []),
        (core.layerdiff_abandon, None, [c_char_p]),
        (core.layerdiff_attach, c_void_p, []),
        (core.layerdiff_rest, None, []),
        (core.layerdiff_watch_python, c_bool, [ctypes.POINTER(PythonAdapter), c_char_p]),
        (core.layerdiff_set_rank, None, [c_int]),
        (core.layerdiff_note, None, [c_char_p]),
        (core.layerdiff_expect_unseen_kernels, None, []),
        (core.layerdiff_selects_next_run, c_bool, []),
        (
            core.layerdiff_declare,
            c_uint32,
            [c_void_p, c_char_p, c_size_t, c_void_p, c_size_t, *[c_void_p] * 3],
        ),
        (core.layerdiff_start_run, None, [ctypes.POINTER(RunStart), c_uint32, c_char_p, *tensors]),
        (core.layerdiff_return, None, [*tensors, c_void_p]),
        (core.layerdiff_yield_to_model, None, []),
    ):
        function.restype = result
        function.argtypes = arguments  # type: ignore[assignment]
    return core


def _packed(names: Iterable[str]) -> bytes:
    return "\0".join(name.replace("\0", "\ufffd") for name in names).encode(errors="backslashreplace")


def _addresses(tensors: Sequence[torch.Tensor]) -> ctypes.Array[c_void_p]:
    return (c_void_p * len(tensors))(*(tensor._cdata for tensor in tensors))


def _tensor_arguments(named: NamedTensors) -> tuple[int, bytes, ctypes.Array[c_void_p]]:
    return len(named), _packed(name for name, _ in named), _addresses([tensor for _, tensor in named])


def declaration(model: int, nodes: Sequence[Node], weights: Sequence[Weight]) -> Callable[[], int]:
    """A function that declares the model, and that may be called only while these weights are alive.

    It returns the id of the first node, and the others follow it; or 0 once recording has stopped.
    """
    names = [text for node in nodes for text in (node.name, node.type)] + [weight.name for weight in weights]
    return functools.partial(
        library().layerdiff_declare,
        model,
        _packed(names),
        len(nodes),
        (c_size_t * len(nodes))(*(node.parent for node in nodes)),
        len(weights),
        (c_size_t * len(weights))(*(weight.node for weight in weights)),
        (c_bool * len(weights))(*(weight.is_buffer for weight in weights)),
        _addresses([weight.tensor for weight in weights]),
    )


def start_run(start: RunStart, module: int, method: str, inputs: NamedTensors) -> None:
    library().layerdiff_start_run(start, module, method.encode(), *_tensor_arguments(inputs))


def return_from_call(results: Sequence[tuple[str, torch.Tensor | Plain]]) -> None:
    # isinstance would ask a tensor subclass for its __class__.
    addresses = [None if type(value) is Plain else cast("torch.Tensor", value)._cdata for _, value in results]
    plain = [
        _PlainResult(
            _packed([value.type]), value.data, len(value.shape), (c_int64 * len(value.shape))(*value.shape)
        )
        for _, value in results
        if type(value) is Plain
    ]
    library().layerdiff_return(
        len(results),
        _packed(name for name, _ in results),
        (c_void_p * len(results))(*addresses),
        (_PlainResult * len(plain))(*plain) if plain else None,
    )
