"""The operators behind Gluon's layers, as ATen's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from layerdiff.gluon._calls import Aten, Call, Translation


def _convolution(call: Call) -> Translation:
    arguments: dict[str, Any] = {
        "input": call.inputs[0],
        "weight": call.inputs[1],
        "bias": call.optional_input(2),
    }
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
    arguments: dict[str, Any] = {"self": data, "kernel_size": kernel, "stride": stride, "padding": padding}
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


def _recurrent(call: Call) -> Translation:
    """After MXNet's own inputs come the weights of all layers and directions, and then their biases."""
    mode, layers, is_bidirectional = (
        call.get("mode"),
        call.get("num_layers"),
        call.get("bidirectional", False),
    )
    count = 2 * layers * (2 if is_bidirectional else 1)
    (data, _, *states), parts = call.inputs[: -2 * count], call.inputs[-2 * count :]
    if (
        call.get("projection_size")
        or call.get("lstm_state_clip_min")
        or len(states) != (2 if mode == "lstm" else 1)
    ):
        return None
    rows = parts[count].shape[0]
    weights = [part.reshaped((rows, part.shape[0] // rows)) for part in parts[:count]]
    return Aten(
        f"{mode}.input",
        {
            "input": data,
            "hx": states if mode == "lstm" else states[0],
            "params": [
                part for i in range(0, count, 2) for part in weights[i : i + 2] + parts[count + i :][:2]
            ],
            "has_biases": True,
            "num_layers": layers,
            "dropout": float(call.get("p", 0)),
            "train": call.is_training,
            "bidirectional": bool(is_bidirectional),
            "batch_first": False,
        },
    )


def _activation(call: Call) -> Translation:
    kind, slope = call.get("act_type", "leaky"), float(call.get("slope", 0.25))
    forms: dict[str, tuple[str, dict[str, Any]]] = {
        "leaky": ("leaky_relu", {"negative_slope": slope}),
        "elu": ("elu", {"alpha": slope}),
        "gelu": ("gelu", {"approximate": "none"}),
        "prelu": ("prelu", {"weight": call.optional_input(1)}),
        "softrelu": ("softplus", {}),
    }
    name, arguments = forms.get(kind, (kind, {}))
    return None if kind in ("softsign", "rrelu") else Aten(name, {"self": call.inputs[0], **arguments})


def _dropout(call: Call) -> Translation:
    is_on = call.is_training or call.get("mode") == "always"
    arguments = {"input": call.inputs[0], "p": float(call.get("p", 0.5)), "train": is_on}
    return Aten("dropout", arguments, returns_input=not is_on)


LAYERS: dict[str, Callable[[Call], Translation]] = {
    "Convolution Deconvolution": _convolution,
    "FullyConnected": _fully_connected,
    "BatchNorm": _batch_norm,
    "InstanceNorm": _instance_norm,
    "LayerNorm": _layer_norm,
    "RNN": _recurrent,
    "Pooling": _pooling,
    "_contrib_AdaptiveAvgPooling2D": _adaptive_pooling,
    "Activation LeakyReLU": _activation,
    "Dropout": _dropout,
}
