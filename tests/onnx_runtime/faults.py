"""Planted mistakes of export, and where and how each should be reported. The labels are model-labelled."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import torch

from onnx_runtime import models, pretrained
from onnx_runtime.exporting import export
from onnx_runtime.models import Around, noise, seeded
from onnx_runtime.planting import (
    as_exported,
    attributes,
    constant,
    exchanged,
    hosted,
    image,
    in_float16,
    stale,
    training,
    without,
)
from onnx_runtime.pretrained import Job


@dataclasses.dataclass
class Fault:
    name: str
    job: Callable
    module: str  # any of several, with a space between them
    cause: str
    plant: Callable  # takes the job and a path, and makes the file or the trace of a host
    says: str = ""  # a regular expression for the message or the node's attributes


def small(model, *inputs, example=None, **options):
    named = {f"input{place}": tensor for place, tensor in enumerate(example or inputs)}
    return Job(model, lambda: model(*inputs), functools.partial(export, model, named, **options))


def segmenter():
    return small(seeded(models.Segmenter), noise(2, 3, 16, 16))


def two_towers():
    return small(seeded(models.TwoTowers), noise(2, 5, 8), noise(2, 5, 8, seed=1))


def longer(block_class, free=True):
    """Exported on 4 tokens, and given 6."""
    options = {"example": [noise(2, 4, 8)], "free": {"input0": [1]} if free else None}
    return lambda: small(seeded(Around, block_class), noise(2, 6, 8, seed=1), **options)


def switch(has_layers):
    x, sign = noise(2, 4, 8), torch.ones(1)
    return lambda: small(seeded(Around, models.Switch, has_layers), x, -sign, example=[x, sign])


def loud(block_class, *arguments):
    return lambda: small(seeded(Around, block_class, *arguments), 2000 * noise(2, 4, 8))


RESNET, MINILM = pretrained.resnet, pretrained.minilm
LAYER, NODES = "encoder.layer.2.", "/model/encoder/layer.2/"
COORDINATES = "coordinate_transformation_mode"
APPROXIMATE = {"optimization.enable_gelu_approximation": "1"}
ARGUMENT, OPERATOR, WEIGHTS = "argument", "operator", "weights"

FAULTS = [
    Fault(*row)
    for row in [
        # What tracing fixes.
        ("branch", switch(False), "block", OPERATOR, as_exported, "tracing fixes"),
        (
            "branch-of-layers",
            switch(True),
            "block block.below",
            "operator weights",
            as_exported,
            "tracing fixes",
        ),
        ("loop-count", longer(models.Refiner), "block block.cell", OPERATOR, as_exported, "tracing unrolls"),
        ("number", longer(models.Normaliser), "block", ARGUMENT, as_exported, "tracing fixes"),
        ("length-as-divisor", longer(models.Averager), "block", ARGUMENT, as_exported, "is 4 here and 6"),
        ("length-in-view", longer(models.Heads), "block", "input-shape", as_exported, r"shape \[2,6,8\]"),
        ("length-of-positions", longer(models.Positions), "block", "input-shape", as_exported, "broadcast"),
        (
            "static-axes",
            longer(models.RootMeanSquare, False),
            "<input>",
            "input-shape",
            as_exported,
            r"\[2,4,8\]",
        ),
        (
            "static-axes-dynamo",
            longer(models.RootMeanSquare, False),
            "<input>",
            "input-shape",
            functools.partial(as_exported, dynamo=True),
        ),
        # Training mode. The optimiser removes dropout.
        (
            "dropout",
            segmenter,
            "drop",
            "training-mode",
            hosted(make=training("drop"), level=0),
            "training_mode",
        ),
        ("batch-norm", segmenter, "stem_norm", "training-mode", training("stem_norm"), "training_mode"),
        ("late-batch-norm", segmenter, "late_norm", "training-mode", training("late_norm"), "training_mode"),
        # Resize.
        (
            "asymmetric",
            segmenter,
            "linear_up",
            ARGUMENT,
            attributes("/linear_up/Resize", **{COORDINATES: "asymmetric"}),
            COORDINATES,
        ),
        (
            "corners",
            segmenter,
            "linear_up",
            ARGUMENT,
            attributes("/linear_up/Resize", **{COORDINATES: "align_corners"}),
            COORDINATES,
        ),
        (
            "nearest-for-linear",
            segmenter,
            "linear_up",
            ARGUMENT,
            attributes("/linear_up/Resize", mode="nearest"),
            "mode",
        ),
        (
            "nearest-rounding",
            segmenter,
            "nearest_up",
            ARGUMENT,
            attributes("/nearest_up/Resize", nearest_mode=None),
            "nearest_mode",
        ),
        (
            "nearest-centres",
            segmenter,
            "nearest_up",
            ARGUMENT,
            attributes("/nearest_up/Resize", **{COORDINATES: None}),
            COORDINATES,
        ),
        (
            "cubic-coefficient",
            segmenter,
            "cubic_up",
            ARGUMENT,
            attributes("/cubic_up/Resize", cubic_coeff_a=-0.5),
            "cubic_coeff_a",
        ),
        (
            "cubic-centres",
            segmenter,
            "cubic_up",
            ARGUMENT,
            attributes("/cubic_up/Resize", **{COORDINATES: "half_pixel"}),
            COORDINATES,
        ),
        # Padding.
        ("edge-padding", segmenter, "pad", ARGUMENT, attributes("/pad/Pad", mode="edge"), "mode"),
        (
            "zero-padding",
            segmenter,
            "pad conv",
            ARGUMENT,
            attributes("/pad/Pad", mode="constant"),
            "mode|pads",
        ),
        (
            "same-upper",
            segmenter,
            "down",
            ARGUMENT,
            attributes("/down/Conv", pads=None, auto_pad="SAME_UPPER"),
            "pad",
        ),
        ("pads-at-the-end", segmenter, "stem", ARGUMENT, attributes("/stem/Conv", pads=[0, 0, 2, 2]), "pads"),
        (
            "pool-same-upper",
            segmenter,
            "pool",
            ARGUMENT,
            attributes("/pool/MaxPool", pads=None, auto_pad="SAME_UPPER"),
            "pad",
        ),
        (
            "padding-not-counted",
            segmenter,
            "smooth",
            ARGUMENT,
            attributes("/smooth/AveragePool", count_include_pad=0),
            "count_include_pad",
        ),
        (
            "output-padding",
            segmenter,
            "head",
            ARGUMENT,
            attributes("/head/ConvTranspose", pads=[0, 0, 1, 1], output_padding=None),
            "pad",
        ),
        (
            "resnet-pool",
            RESNET,
            "maxpool",
            ARGUMENT,
            attributes("/maxpool/MaxPool", pads=[0, 0, 0, 0], ceil_mode=1),
            "pads|ceil_mode",
        ),
        (
            "resnet-same-upper",
            RESNET,
            "layer2.0.conv1",
            ARGUMENT,
            attributes("/layer2/layer2.0/conv1/Conv", pads=[0, 0, 1, 1]),
            "pads",
        ),
        # Other attributes and operators.
        (
            "slope",
            segmenter,
            "leaky",
            ARGUMENT,
            attributes("/leaky/LeakyRelu", alpha=None),
            "alpha|activation_params",
        ),
        (
            "dilation",
            segmenter,
            "wide",
            ARGUMENT,
            attributes("/wide/Conv", dilations=[1, 1], pads=[1, 1, 1, 1]),
            "dilations",
        ),
        (
            "instance-epsilon",
            segmenter,
            "norm",
            ARGUMENT,
            attributes("/norm/InstanceNormalization", epsilon=1e-2),
            "epsilon",
        ),
        (
            "batch-epsilon",
            segmenter,
            "late_norm",
            ARGUMENT,
            attributes("/late_norm/BatchNormalization", epsilon=1e-2),
            "epsilon",
        ),
        ("softmax-axis", segmenter, "classes", ARGUMENT, attributes("/classes/Softmax", axis=-1), "axis"),
        ("clip", segmenter, "clip", ARGUMENT, constant("/clip/Clip", 2, lambda it: it / 3), "max"),
        ("factor", segmenter, "", ARGUMENT, constant("/Mul", 1, lambda it: it / 2), "is 4 here and 8"),
        ("hard-sigmoid", segmenter, "gate", "argument operator", attributes("/gate/HardSigmoid", alpha=None)),
        ("depth-order", segmenter, "shuffle", "layout", attributes("/shuffle/DepthToSpace", mode="DCR")),
        ("no-activation", segmenter, "act", OPERATOR, without("/act/Relu"), "relu"),
        ("other-activation", segmenter, "leaky", OPERATOR, attributes("/leaky/LeakyRelu", op="Elu"), "Elu"),
        (
            "other-pool",
            segmenter,
            "smooth",
            OPERATOR,
            attributes("/smooth/AveragePool", op="MaxPool", count_include_pad=None),
            "MaxPool",
        ),
        (
            "reset-first",
            two_towers,
            "gru",
            "argument operator",
            attributes("/gru/GRU", linear_before_reset=0),
            "linear_before_reset",
        ),
        ("no-residual", RESNET, "layer3.1", OPERATOR, without("/layer3/layer3.1/Add"), "add"),
        (
            "max-for-mean",
            RESNET,
            "global_pool.pool",
            OPERATOR,
            attributes("/global_pool/pool/GlobalAveragePool", op="GlobalMaxPool"),
        ),
        ("gemm-alpha", RESNET, "fc", ARGUMENT, attributes("/fc/Gemm", alpha=0.5), "alpha"),
        (
            "layer-epsilon",
            MINILM,
            LAYER + "output.LayerNorm",
            ARGUMENT,
            attributes(NODES + "output/LayerNorm/LayerNormalization", epsilon=1e-2),
            "epsilon",
        ),
        (
            "attention-axis",
            MINILM,
            LAYER + "attention.self",
            ARGUMENT,
            attributes(NODES + "attention/self/Softmax", axis=-2),
            "axis",
        ),
        (
            "tanh-gelu",
            MINILM,
            LAYER + "intermediate.intermediate_act_fn",
            ARGUMENT,
            attributes(NODES + "intermediate/intermediate_act_fn/Gelu", approximate="tanh"),
            "approximate",
        ),
        (
            "decoder-epsilon",
            pretrained.distilgpt2,
            "transformer.h.1.ln_2",
            ARGUMENT,
            attributes("/model/transformer/h.1/ln_2/LayerNormalization", epsilon=1e-2),
            "epsilon",
        ),
        (
            "no-mask",
            MINILM,
            LAYER + "attention.self",
            "argument operator",
            without(NODES + "attention/self/Add"),
            "mask",
        ),
        # Inputs.
        (
            "exchanged-inputs",
            two_towers,
            "<input>",
            "input-order",
            exchanged("input0", "input1"),
            "exchanged",
        ),
        (
            "exchanged-in-host",
            two_towers,
            "<input>",
            "input-order",
            hosted(lambda inputs: inputs[::-1]),
            "exchanged",
        ),
        (
            "mask-for-segments",
            MINILM,
            "<input>",
            "input-order",
            exchanged("attention_mask", "token_type_ids"),
            "exchanged",
        ),
        ("bgr", RESNET, "<input>", "input-channel-order", image(lambda it: it[:, ::-1])),
        ("not-scaled", RESNET, "<input>", "input-scale", image(lambda it: 255 * it), "255"),
        (
            "channels-last",
            segmenter,
            "<input>",
            "input-layout",
            image(lambda it: it.transpose(0, 2, 3, 1).reshape(it.shape)),
        ),
        (
            "shifted-ids",
            MINILM,
            "<input>",
            "input-values",
            hosted(lambda inputs: [inputs[0] + 1, *inputs[1:]]),
        ),
        # Weights.
        ("stale-kernel", segmenter, "conv", WEIGHTS, stale("conv.weight"), "conv.weight"),
        ("stale-kernel-dynamo", segmenter, "wide", WEIGHTS, stale("wide.weight", True), "wide.weight"),
        ("stale-folded-norm", segmenter, "stem_norm", WEIGHTS, stale("stem_norm.running_var"), "stem_norm"),
        (
            "stale-branch",
            lambda: small(seeded(models.Bottleneck), noise(1, 3, 10, 10)),
            "left",
            WEIGHTS,
            stale("left.weight"),
            "left.weight",
        ),
        (
            "stale-statistics",
            segmenter,
            "late_norm",
            WEIGHTS,
            stale("late_norm.running_mean"),
            "running_mean",
        ),
        ("stale-lstm", two_towers, "lstm", WEIGHTS, stale("lstm.weight_hh_l0"), "weight_hh"),
        ("stale-gru", two_towers, "gru", WEIGHTS, stale("gru.weight_ih_l0_reverse"), "weight_ih"),
        ("stale-resnet", RESNET, "layer3.0.conv2", WEIGHTS, stale("layer3.0.conv2.weight"), "conv2.weight"),
        (
            "stale-value",
            MINILM,
            LAYER + "attention.self.value",
            WEIGHTS,
            stale(LAYER + "attention.self.value.weight"),
            "value.weight",
        ),
        (
            "transposed-query",
            MINILM,
            LAYER + "attention.self.query",
            WEIGHTS,
            constant(NODES + "attention/self/query/MatMul", 1, np.transpose),
            "transposed",
        ),
        (
            "no-bias",
            MINILM,
            LAYER + "intermediate.dense",
            WEIGHTS,
            constant(NODES + "intermediate/dense/Add", 0, np.zeros_like),
            "bias",
        ),
        (
            "flipped-kernel",
            segmenter,
            "down",
            WEIGHTS,
            constant("/down/Conv", 1, lambda it: it[:, :, ::-1, ::-1]),
            "down.weight",
        ),
        # float16.
        ("overflow", loud(models.Square), "block last", "non-finite", in_float16, "Inf"),
        ("float16", two_towers, "", "precision", in_float16),
        # The optimiser. It takes a fourth power for a variance.
        (
            "norm-fusion",
            lambda: small(seeded(Around, models.FourthMoment), noise(2, 4, 8)),
            "block",
            "kernel",
            as_exported,
            "ORT_DISABLE_ALL",
        ),
        (
            "approximate-fusion",
            MINILM,
            "encoder.layer.0.intermediate.intermediate_act_fn",
            "kernel",
            hosted(make=lambda job, path: job.export(path, opset_version=17), **APPROXIMATE),
            "ORT_ENABLE_BASIC",
        ),
    ]
]

# What layerdiff does not get right.
MISSED = {"factor": ["module", "cause"], "flipped-kernel": ["cause"]}
