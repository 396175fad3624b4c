"""The table and the types, against ggml's own kernels and quantisers."""

import pytest
import torch
from product import BUILD, faults, succeed

from .models import ALLOWED, host

CHECK = BUILD / "bin" / "check_ggml_nodes"
TYPES = [
    "f16",
    "bf16",
    "q4_0",
    "q4_1",
    "q5_0",
    "q5_1",
    "q8_0",
    "q2_K",
    "q3_K",
    "q4_K",
    "q5_K",
    "q6_K",
    "iq4_nl",
    "iq4_xs",
    "iq3_s",
    "iq3_xxs",
    "iq2_xxs",
    "iq2_s",
    "mxfp4",
    "nvfp4",
]


def layers(change=lambda weight: weight, middle=torch.relu):
    """As graph_host has them."""
    numbers = torch.arange(1, 16 * 256 + 8 * 16 + 5 * 256 + 1).double()
    first, second, x = (
        ((numbers * numbers / 7).sin() * (numbers * numbers / 11).sin())
        .float()
        .split([16 * 256, 8 * 16, 5 * 256])
    )

    class Layers(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.Linear(256, 16, False), torch.nn.Linear(16, 8, False)
            self.first.weight.data, self.second.weight.data = (
                change(first.view(16, 256).clone()),
                second.view(8, 16).clone(),
            )

        def forward(self, x):
            return self.second(middle(self.first(x)))

    model, x = Layers(), x.view(5, 256).clone()
    return lambda: model(x)


def test_every_operator_means_what_its_kernel_computes(tool, tmp_path):
    printed = tool.record(tmp_path / "nodes", host("graph_host"), "nodes")
    assert printed == succeed(host("graph_host"), "nodes").stdout
    results = {tuple(line.split()) for line in succeed(CHECK, tmp_path / "nodes").stdout.splitlines()}
    assert results == {(f"ggml::{name}", "agrees") for name in succeed(CHECK).stdout.split()}


@pytest.mark.parametrize("kind", TYPES)
def test_a_weight_of_each_type_is_traced_to_its_source(tool, record, port, kind):
    report = tool.compare(record(layers()), port(host("graph_host"), "layers", kind), *ALLOWED)
    assert report["verdict"] == "match", report
    assert f"weights to {kind} " in report["warnings"][0]["message"]


@pytest.mark.parametrize("kind", ["f16", "q8_0", "q4_0", "q4_K", "iq4_nl"])
def test_a_change_below_the_noise_of_a_type_is_found(tool, record, port, kind):
    noise = torch.randn(16, 256, generator=torch.Generator().manual_seed(0))
    reference = record(layers(lambda weight: weight + (0.003 if kind in ("f16", "q8_0") else 0.02) * noise))
    report = tool.compare(reference, port(host("graph_host"), "layers", kind), *ALLOWED)
    assert faults(report) == [("first", "weights")]


@pytest.mark.parametrize(
    ("kind", "middle", "verdict"),
    [
        ("f32", lambda x: x.roll(1, -1), "match"),
        ("f32", lambda x: x.roll(2, -1), "diverged"),
        ("q8_0", lambda x: x.roll(1, -1), "inconclusive"),
    ],
)
def test_an_unknown_operator_is_named_and_never_taken_on_trust(tool, record, port, kind, middle, verdict):
    report = tool.compare(record(layers(middle=middle)), port(host("graph_host"), "unknown", kind), *ALLOWED)
    assert report["verdict"] == verdict
    assert any("ggml::ROLL" in note for note in report["notes"])
