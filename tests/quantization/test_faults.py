"""Mistakes beneath quantisation. Their places and causes are model-labelled."""

import copy

import pytest
import torch
from product import faults

from quantization.ports import SCHEMES, seeded


def before(layer, **changes):
    """Changes the float model's attributes, and it is then quantised."""
    return "before", layer, changes


def after(layer, **changes):
    return "after", layer, changes


def times(factor):
    return lambda value: value * factor


def plus(offset):
    return lambda value: value + offset


def stale(size):
    return lambda weight: weight + size * weight.std() * torch.randn_like(weight)


def repacked(layer, change):
    """`change` gives a packed weight other scales and zero points, and keeps its levels."""
    return "packed", layer, change


UP, OUT = "blocks.1.up", "blocks.0.out"
BENEATH_ANY = [
    ("argument", before("blocks.1.norm", eps=1e-3)),
    ("argument", before("blocks.0.act", approximate="tanh")),
    ("weights", before(UP, bias=times(1.001))),
    ("weights", before(OUT, weight=torch.t)),
]
FAULTS = [
    *(
        (scheme, *fault)
        for scheme in ("dynamic", "int4", "ScaledLate", "IntegerProduct", "StaticProduct", "Float8", "Pair")
        for fault in BENEATH_ANY
    ),
    *(
        (scheme, "weights", before(UP, weight=stale(0.1)))
        for scheme in ("dynamic", "simulated", "Int8", "Fake")
    ),
    ("simulated", "weights", after(UP, weight=lambda weight: 0.06 * weight.sign())),
    ("static", "argument", before("norm2", eps=1e-3)),
    ("static", "argument", before("act", negative_slope=0.11)),
    ("static", "argument", before("conv3", dilation=(2, 2), padding=(1, 1))),
    ("static", "weights", before("norm1", running_mean=plus(1e-3))),
    ("static", "weights", before("conv2", weight=stale(0.02))),
    ("static", "weights", before("head", bias=times(0.99))),
    ("static", "argument", after("conv2", scale=times(0.3))),
    ("static", "argument", after("stem", scale=times(0.25))),
    ("static", "argument", after("conv2", scale=times(10))),
    ("static", "argument", after("head", zero_point=0)),
    ("static", "argument", after("conv3", zero_point=250)),
    ("static", "argument", repacked("conv2", lambda scales, zeros: (scales * 1.01, zeros))),
    ("static", "argument", repacked("conv3", lambda scales, zeros: (scales.roll(1), zeros))),
    ("static", "argument", repacked("head", lambda scales, zeros: (scales, zeros + 1))),
    ("dynamic", "argument", repacked(UP, lambda scale, zero: (scale * 1.005, zero))),
    ("dynamic", "argument", repacked(OUT, lambda scale, zero: (scale, zero - 1))),
    ("int4", "argument", after(UP, scale=times(1.05))),
    ("int4", "argument", after(UP, scale=lambda scale: scale.flip(1))),
    ("int4", "argument", after(OUT, low=plus(0.01))),
    ("int4", "weights", after(OUT, packed=lambda packed: packed >> 4 | packed << 4)),
    ("Int4Kernel", "argument", after(UP, table=times(0.9))),
    ("Int8", "argument", after(OUT, scale=lambda scale: scale.mean().expand(64))),
    ("Int8", "argument", after(OUT, forward="columns")),
    ("ScaledLate", "argument", after(UP, scale=times(1.01))),
    ("Int8Kernel", "argument", after(UP, scale=lambda scale: scale.flip(0))),
    ("Float8", "argument", after(UP, scale=times(1.1))),
    *(
        (scheme, "argument", after(UP, scale=times(0.3)))
        for scheme in ("Pair", "Fake", "Decomposed", "ByHand")
    ),
    ("Pair", "argument", after(OUT, scale=times(16))),
    ("Fake", "argument", after(UP, zero_point=110)),
    ("Decomposed", "argument", after(UP, read_back=1.002)),
]


def plant(model, layer, changes):
    module = model.get_submodule(layer)
    for name, change in changes.items():
        if change == "columns":
            module.forward = lambda x: torch.nn.functional.linear(
                x, module.levels * module.scale, module.bias
            )
        elif isinstance(old := getattr(module, name), torch.Tensor):
            old.copy_(change(old).clone())
        else:
            setattr(module, name, change(old) if callable(change) else change)


def repack(layer, change):
    weight = layer.weight()
    if weight.qscheme() == torch.per_tensor_affine:
        weight = torch._make_per_tensor_quantized_tensor(
            weight.int_repr(), *change(weight.q_scale(), weight.q_zero_point())
        )
    else:
        settings = change(weight.q_per_channel_scales(), weight.q_per_channel_zero_points())
        weight = torch._make_per_channel_quantized_tensor(weight.int_repr(), *settings, 0)
    layer.set_weight_bias(weight, layer.bias())


def programs(scheme, fault):
    """The reference, the correct port and the faulty one, and their input."""
    (kind, quantize), (when, layer, changes) = SCHEMES[scheme], fault
    model, x, batches = seeded(kind)
    source = copy.deepcopy(model)
    if when == "before":
        plant(source, layer, changes)
    port = quantize(source, batches)
    if when == "after":
        plant(port, layer, changes)
    if when == "packed":
        repack(port.get_submodule(layer), changes)
    return model, quantize(model, batches), port, x


@pytest.mark.parametrize(
    ("scheme", "cause", "fault"),
    FAULTS,
    ids=[f"{scheme}-{fault[1]}-{cause}" for scheme, cause, fault in FAULTS],
)
def test_a_mistake_is_one_finding_at_its_layer(judge, scheme, cause, fault):
    if scheme == "Int4Kernel" and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("its packing is known for AVX2 and AVX-512 alone")
    model, _, port, x = programs(scheme, fault)
    assert faults(judge(lambda: model(x), lambda: port(x), "--allow", "quantization")) == [(fault[1], cause)]


def test_a_product_that_is_scaled_back_by_another_factor_is_placed(judge):
    model, _, port, x = programs("StaticProduct", after(UP, read_step=times(1.01)))
    report = judge(lambda: model(x), lambda: port(x), "--allow", "quantization")
    assert [module for module, _ in faults(report)] == [UP]


def test_many_of_them_move_the_output_less_than_the_quantisation_does():
    def is_smaller(model, correct, faulty, x):
        return (faulty(x) - correct(x)).norm() < (correct(x) - model(x)).norm()

    assert len(FAULTS) >= 40
    assert sum(is_smaller(*programs(scheme, fault)) for scheme, _, fault in FAULTS) >= 20
