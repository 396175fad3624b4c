"""Bindings to the library that reads and writes traces without LibTorch."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_size_t, c_uint32, c_void_p

from layerdiff._paths import core_library


class TensorDescription(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("module_name", c_char_p),
        ("type", c_char_p),
        ("device", c_char_p),
        ("dtype", c_char_p),
        ("run", c_int64),
        ("rank", c_int64),
        ("dimensions", c_size_t),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("values", c_void_p),
        ("bytes", c_size_t),
        ("has_values", c_bool),
    )


@functools.cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(str(core_library().with_name("liblayerdiff_arrays.so")))
    request = [c_char_p] * 4
    for function, result, arguments in (
        (native.layerdiff_open_tensors, c_char_p, [c_char_p, c_void_p, c_void_p]),
        (native.layerdiff_close_tensors, None, [c_void_p]),
        (native.layerdiff_describe_tensor, None, [c_void_p, c_size_t, c_void_p]),
        (native.layerdiff_read_tensor, c_char_p, [c_void_p, c_size_t, c_bool, c_void_p]),
        (native.layerdiff_suggest_name, c_char_p, [c_void_p, c_char_p]),
        (native.layerdiff_clear_trace, c_char_p, [*request, c_bool]),
        (native.layerdiff_begin_subtrace, c_char_p, [*request, c_char_p, c_bool, c_void_p]),
        (native.layerdiff_end_subtrace, c_char_p, [c_void_p, c_char_p]),
        (native.layerdiff_add_record, c_char_p, [c_void_p, c_char_p, c_char_p]),
        (native.layerdiff_add_snapshot, c_char_p, [c_void_p, c_size_t, c_char_p, c_bool, c_void_p]),
        (native.layerdiff_store_values, c_char_p, [c_void_p, c_uint32, c_void_p, c_size_t, c_char_p]),
        (native.layerdiff_hash_values, None, [c_void_p, c_size_t, c_void_p]),
        (native.layerdiff_selects_run, c_bool, [c_void_p, c_int64]),
        (native.layerdiff_selects_module, c_bool, [c_void_p, c_char_p]),
    ):
        function.restype = result
        function.argtypes = arguments  # type: ignore[assignment]
    return native


def check(failure: bytes | None, error: type[Exception]) -> None:
    if failure is not None:
        raise error(failure.decode(errors="backslashreplace"))
