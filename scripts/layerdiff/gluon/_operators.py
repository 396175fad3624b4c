"""MXNet's operators as ATen's, so that a Gluon model is aligned, replayed and explained like any other.

Arguments have ATen's names and order. A translation gives None for a form that ATen has no operator for.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy

from layerdiff.gluon._calls import Aten, Call, Translation, view_of
from layerdiff.gluon._layers import LAYERS

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _softmax(call: Call) -> Translation:
    if len(call.inputs) > 1 or call.get("temperature", 1) != 1:
        return None
    return Aten(f"{call.name}.int", {"self": call.inputs[0], "dim": call.get("axis", -1), "dtype": None})


def _reduction(call: Call) -> Translation:
    everything = range(len(call.inputs[0].shape))
    axes = {axis % len(everything) for axis in numpy.atleast_1d(call.get("axis", everything)).tolist()}
    axes = set(everything) - axes if call.get("exclude", False) else axes
    name = {"mean": "mean.dim", "sum": "sum.dim_IntList", "max": "amax", "min": "amin"}[call.name]
    return Aten(
        name, {"self": call.inputs[0], "dim": sorted(axes), "keepdim": bool(call.get("keepdims", False))}
    )


def _product(call: Call) -> Translation:
    if any(len(operand.shape) != (2 if call.name == "dot" else 3) for operand in call.inputs):
        return None
    left, right = (
        view_of(operand, lambda values: values.swapaxes(-1, -2)) if call.get(flag, False) else operand
        for operand, flag in zip(call.inputs, ("transpose_a", "transpose_b"))
    )
    return Aten("matmul", {"self": left, "other": right})


def _pad(call: Call) -> Translation:
    widths, mode = call.get("pad_width"), call.get("mode")
    pad = [width for dim in reversed(range(4, len(widths), 2)) for width in widths[dim : dim + 2]]
    value = float(call.get("constant_value", 0)) if mode == "constant" else None
    return Aten(
        "pad",
        {"self": call.inputs[0], "pad": pad, "mode": "replicate" if mode == "edge" else mode, "value": value},
    )


def _upsampling(call: Call) -> Translation:
    if call.get("sample_type") != "nearest" or len(call.inputs) > 1:
        return None
    return Aten("upsample_nearest2d", {"self": call.inputs[0], "output_size": call.output_shapes[0][2:]})


def _rearrangement(call: Call) -> Translation:
    def along(axis: int, part: slice) -> Callable[[NDArray[Any]], NDArray[Any]]:
        return lambda values: values[(slice(None),) * (axis % values.ndim) + (part,)]

    data = call.inputs[0]
    if call.name == "transpose":
        return [view_of(data, lambda values: values.transpose(call.get("axes")))]
    if call.name == "SwapAxis":
        return [view_of(data, lambda values: values.swapaxes(call.get("dim1", 0), call.get("dim2", 0)))]
    if call.name == "slice_axis":
        return [view_of(data, along(call.get("axis"), slice(call.get("begin"), call.get("end"))))]
    if call.name == "slice":
        begin, end = call.get("begin"), call.get("end")
        parts = tuple(map(slice, begin, end, call.get("step", [None] * len(begin))))
        return [view_of(data, lambda values: values[parts])]
    axis = call.get("axis", 1)
    size = data.shape[axis] // len(call.output_shapes)
    return [
        view_of(data, along(axis, slice(start, start + size))) for start in range(0, data.shape[axis], size)
    ]


def _unary(name: str) -> Callable[[Call], Translation]:
    return lambda call: Aten(name, {"self": call.inputs[0]})


def _binary(name: str) -> Callable[[Call], Translation]:
    def translated(call: Call) -> Translation:
        has_scalar = len(call.inputs) == 1
        arguments = {
            "self": call.inputs[0],
            "other": float(call.get("scalar")) if has_scalar else call.inputs[1],
        }
        alpha = {"alpha": 1} if name in ("add", "sub", "rsub") else {}
        return Aten(f"{name}.{'Scalar' if has_scalar else 'Tensor'}", {**arguments, **alpha})

    return translated


_SPELLINGS: dict[str, Callable[[Call], Translation]] = {
    **LAYERS,
    "softmax log_softmax": _softmax,
    "SoftmaxOutput": lambda call: (
        Aten("softmax.int", {"self": call.inputs[0], "dim": 1}) if len(call.inputs[0].shape) == 2 else None
    ),
    "mean sum max min": _reduction,
    "dot batch_dot": _product,
    "Pad": _pad,
    "UpSampling": _upsampling,
    "transpose SwapAxis slice slice_axis SliceChannel": _rearrangement,
    "Flatten Reshape _copy expand_dims squeeze reshape_like BlockGrad _np_reshape": lambda call: call.inputs[
        :1
    ],
    "Embedding": lambda call: Aten("embedding", {"weight": call.inputs[1], "indices": call.inputs[0]}),
    "Concat": lambda call: Aten("cat", {"tensors": call.inputs, "dim": call.get("dim", 1)}),
    "stack": lambda call: Aten("stack", {"tensors": call.inputs, "dim": call.get("axis", 0)}),
    "clip": lambda call: Aten(
        "clamp", {"self": call.inputs[0], "min": float(call.get("a_min")), "max": float(call.get("a_max"))}
    ),
    "_power_scalar": lambda call: Aten(
        "pow.Tensor_Scalar", {"self": call.inputs[0], "exponent": float(call.get("scalar"))}
    ),
    "elemwise_add broadcast_add _plus_scalar _npi_add _npi_add_scalar": _binary("add"),
    "elemwise_sub broadcast_sub _minus_scalar _npi_subtract _npi_subtract_scalar": _binary("sub"),
    "elemwise_mul broadcast_mul _mul_scalar _npi_multiply _npi_multiply_scalar": _binary("mul"),
    "elemwise_div broadcast_div _div_scalar _npi_true_divide _npi_true_divide_scalar": _binary("div"),
    "_rminus_scalar": _binary("rsub"),
    "_zeros": lambda call: Aten("zeros", {"size": call.output_shapes[0]}),
    "negative": _unary("neg"),
    "_npx_relu": _unary("relu"),
    "abs cos erf exp log relu rsqrt sigmoid sin sqrt square tanh": lambda call: _unary(call.name)(call),
}
_TRANSLATIONS = {name: translation for names, translation in _SPELLINGS.items() for name in names.split()}


def translate(call: Call) -> Translation:
    try:
        return _TRANSLATIONS[call.name](call)
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None  # an operator or a spelling of its attributes that is not known here
