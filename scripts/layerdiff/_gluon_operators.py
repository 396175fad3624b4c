"""MXNet's operators as ATen's, so that a Gluon model is aligned, replayed and explained like any other.

Arguments have ATen's names and order. A translation gives None for a form that ATen has no operator for.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Union

import numpy

from layerdiff._subtrace import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Call(NamedTuple):
    name: str
    attributes: dict[str, str]
    inputs: list[Tensor]
    output_shapes: list[tuple[int, ...]]
    is_training: bool

    def get(self, key: str, default: object = None) -> Any:
        text = self.attributes.get(key, "None")
        try:
            value = ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
        except (ValueError, SyntaxError):
            return text
        return default if value is None or value == () else value

    def sizes(self, key: str, default: int) -> list[int]:
        """One for each spatial dimension."""
        value = self.get(key, default)
        return [value] * self.spatial_dimensions if isinstance(value, int) else list(value)

    def optional_input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def spatial_dimensions(self) -> int:
        return len(self.inputs[0].shape) - 2

    @property
    def has_channels_first(self) -> bool:
        return bool(self.get("layout", "NC").startswith("NC"))


class Aten(NamedTuple):
    name: str  # and after a dot the overload
    arguments: dict[str, Any]
    returns_input: bool = False


# The list has, for each output, the view of the input that it is a copy of.
Translation = Union[Aten, list[Tensor], None]


def view_of(tensor: Tensor, rearrange: Callable[[NDArray[Any]], NDArray[Any]]) -> Tensor:
    """Lets NumPy work out a view's geometry, on bytes that are never touched."""
    base = numpy.lib.stride_tricks.as_strided(numpy.empty(1, numpy.uint8), tensor.shape, tensor.strides)
    view = rearrange(base)
    if min(view.strides, default=0) < 0:
        raise ValueError("PyTorch has no negative strides")
    offset = view.ctypes.data - base.ctypes.data if view.size else 0
    return tensor._replace(shape=view.shape, strides=view.strides, offset=tensor.offset + offset)


def _convolution(call: Call) -> Translation:
    arguments = {"input": call.inputs[0], "weight": call.inputs[1], "bias": call.optional_input(2)}
    arguments |= {"stride": call.sizes("stride", 1), "padding": call.sizes("pad", 0)}
    dilation, groups, dimensions = call.sizes("dilate", 1), call.get("num_group", 1), call.spatial_dimensions
    if not call.has_channels_first or call.get("target_shape"):
        return None
    if call.name == "Convolution":
        return Aten(f"conv{dimensions}d", {**arguments, "dilation": dilation, "groups": groups})
    arguments |= {"output_padding": call.sizes("adj", 0), "groups": groups, "dilation": dilation}
    return Aten(f"conv_transpose{dimensions}d" + (".input" if dimensions > 1 else ""), arguments)


def _fully_connected(call: Call) -> Translation:
    data = call.inputs[0]
    if call.get("flatten", True):
        data = data.reshaped((data.shape[0], math.prod(data.shape[1:])))
    return Aten("linear", {"input": data, "weight": call.inputs[1], "bias": call.optional_input(2)})


def _batch_norm(call: Call) -> Translation:
    data, gamma, beta, mean, variance = call.inputs
    if call.get("axis", 1) % len(data.shape) != 1 or len(call.output_shapes) > 1:
        return None
    return Aten(
        "batch_norm",
        {
            "input": data,
            "weight": None if call.get("fix_gamma", True) else gamma,
            "bias": beta,
            "running_mean": mean,
            "running_var": variance,
            "training": call.is_training and not call.get("use_global_stats", False),
            "momentum": 1.0 - call.get("momentum", 0.9),
            "eps": float(call.get("eps", 1e-3)),
            "cudnn_enabled": True,
        },
    )


def _instance_norm(call: Call) -> Translation:
    arguments: dict[str, Any] = dict(zip(("input", "weight", "bias"), call.inputs))
    arguments |= {"running_mean": None, "running_var": None, "use_input_stats": True, "momentum": 0.1}
    return Aten("instance_norm", {**arguments, "eps": float(call.get("eps", 1e-3)), "cudnn_enabled": True})


def _layer_norm(call: Call) -> Translation:
    data, gamma, beta = call.inputs
    if call.get("axis", -1) not in (-1, len(data.shape) - 1) or len(call.output_shapes) > 1:
        return None
    arguments = {"input": data, "normalized_shape": [data.shape[-1]], "weight": gamma, "bias": beta}
    return Aten("layer_norm", {**arguments, "eps": float(call.get("eps", 1e-5)), "cudnn_enable": True})


def _pooling(call: Call) -> Translation:
    kind, dimensions, data = call.get("pool_type", "max"), call.spatial_dimensions, call.inputs[0]
    convention = call.get("pooling_convention", "valid")
    if kind not in ("max", "avg") or not call.has_channels_first or convention == "same":
        return None
    if call.get("global_pool", False):
        return Aten(f"adaptive_{kind}_pool{dimensions}d", {"self": data, "output_size": [1] * dimensions})
    kernel, stride, padding = call.sizes("kernel", 1), call.sizes("stride", 1), call.sizes("pad", 0)
    for size, count, width, step, pad in zip(
        data.shape[2:], call.output_shapes[0][2:], kernel, stride, padding
    ):
        if (count - 1) * step >= size + pad or 2 * pad > width:  # ATen has no window that lies in the padding
            return None
    arguments = {"self": data, "kernel_size": kernel, "stride": stride, "padding": padding}
    if kind == "max":
        arguments |= {"dilation": [1] * dimensions, "ceil_mode": convention == "full"}
    else:
        arguments |= {
            "ceil_mode": convention == "full",
            "count_include_pad": bool(call.get("count_include_pad", True)),
        }
    return Aten(f"{kind}_pool{dimensions}d", arguments)


def _adaptive_pooling(call: Call) -> Translation:
    return Aten("adaptive_avg_pool2d", {"self": call.inputs[0], "output_size": call.output_shapes[0][2:]})


def _activation(call: Call) -> Translation:
    kind, slope = call.get("act_type", "leaky"), float(call.get("slope", 0.25))
    name, arguments = {
        "leaky": ("leaky_relu", {"negative_slope": slope}),
        "elu": ("elu", {"alpha": slope}),
        "gelu": ("gelu", {"approximate": "none"}),
        "prelu": ("prelu", {"weight": call.optional_input(1)}),
        "softrelu": ("softplus", {}),
    }.get(kind, (kind, {}))
    return None if kind in ("softsign", "rrelu") else Aten(name, {"self": call.inputs[0], **arguments})


def _dropout(call: Call) -> Translation:
    is_on = call.is_training or call.get("mode") == "always"
    arguments = {"input": call.inputs[0], "p": float(call.get("p", 0.5)), "train": is_on}
    return Aten("dropout", arguments, returns_input=not is_on)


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
    "Convolution Deconvolution": _convolution,
    "FullyConnected": _fully_connected,
    "BatchNorm": _batch_norm,
    "InstanceNorm": _instance_norm,
    "LayerNorm": _layer_norm,
    "Pooling": _pooling,
    "_contrib_AdaptiveAvgPooling2D": _adaptive_pooling,
    "Activation LeakyReLU": _activation,
    "Dropout": _dropout,
    "softmax log_softmax": _softmax,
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
    "negative": _unary("neg"),
    "_npx_relu": _unary("relu"),
    **{name: _unary(name) for name in "abs cos erf exp log relu rsqrt sigmoid sin sqrt square tanh".split()},
}
_TRANSLATIONS = {name: translation for names, translation in _SPELLINGS.items() for name in names.split()}


def translate(call: Call) -> Translation:
    try:
        return _TRANSLATIONS[call.name](call)
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None  # an operator or a spelling of its attributes that is not known here
