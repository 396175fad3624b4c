"""Bindings to the recorder of ONNX Runtime."""

import ctypes
import functools
from ctypes import c_bool, c_char_p, c_void_p

from layerdiff._paths import core_library

# Takes a request and gives the address of the reply.
Serve = ctypes.CFUNCTYPE(c_void_p, c_char_p)


@functools.cache
def library() -> ctypes.CDLL:
    native = ctypes.CDLL(str(core_library().with_name("liblayerdiff_onnx.so")))
    for function, result, arguments in (
        (native.layerdiff_onnx_start, None, [c_char_p] * 7),
        (native.layerdiff_onnx_stop, None, []),
        (native.layerdiff_onnx_open_twin, c_void_p, [Serve, c_char_p, c_bool]),
        (native.layerdiff_onnx_close_twin, None, [c_void_p]),
        (native.layerdiff_onnx_lend_weights, None, []),
        (native.layerdiff_onnx_pass_over, None, [c_char_p]),
        (native.layerdiff_onnx_begin_call, c_void_p, [c_void_p, Serve, c_char_p]),
        (native.layerdiff_onnx_end_call, None, [c_void_p, c_char_p, c_char_p]),
    ):
        function.restype = result
        function.argtypes = arguments  # type: ignore[assignment]
    return native
