"""A sketch in the place of the reference's trace."""

import pytest
import torch
from networks import Apply
from product import faults, succeed
from small_programs import assert_match, assert_open, only_finding
from torch import nn
from torch.nn import functional

WIDTH = 256


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm = nn.Conv1d(64, WIDTH, 5), nn.BatchNorm1d(WIDTH)
        self.both, self.left, self.right = (
            nn.Linear(WIDTH, 2 * WIDTH),
            nn.Linear(WIDTH, 96),
            nn.Linear(WIDTH, 96),
        )
        for tensor in self.norm.weight, self.norm.bias, self.norm.running_mean, self.norm.running_var:
            tensor.data.uniform_(0.5, 1.5)
        self.norm.weight.data[::3] *= -1
        self.eval()

    def forward(self, x):
        first, second = self.both(self.norm(self.conv(x)).transpose(1, 2)).chunk(2, -1)
        hidden = functional.silu(first) * second
        return self.left(hidden) * self.right(hidden).sigmoid()


def signal(length=40):
    return torch.randn(2, 64, length, generator=torch.Generator().manual_seed(1))


def port(style="", change=lambda weights: None, eps=1e-5, x=None):
    """Plain tensor code that prepares its weights unrecorded. None of its results has the same bits."""
    w = {name: tensor.clone() for name, tensor in Net().state_dict().items()}
    change(w)
    x = signal() if x is None else x
    x = x.nextafter(2 * x)
    if style == "float64":
        w, x = {name: tensor.double() for name, tensor in w.items()}, x.double()
    if style == "folded":
        factor = w["norm.weight"] / (w["norm.running_var"] + eps).sqrt()
        w["conv.weight"] = w["conv.weight"] * factor[:, None, None]
        w["conv.bias"] = (w["conv.bias"] - w["norm.running_mean"]) * factor + w["norm.bias"]
    if style == "transposed":
        w = {name: tensor.t().contiguous() if tensor.dim() == 2 else tensor for name, tensor in w.items()}
    for part in "weight", "bias":
        if style == "fused":
            w[f"pair.{part}"] = torch.cat([w[f"left.{part}"], w[f"right.{part}"]])
        if style == "split":
            w[f"first.{part}"], w[f"second.{part}"] = (half.clone() for half in w[f"both.{part}"].chunk(2))

    def linear(name, x):
        weight, bias = w[f"{name}.weight"], w[f"{name}.bias"]
        return x @ weight + bias if style == "transposed" else functional.linear(x, weight, bias)

    def call():
        h = functional.conv1d(x, w["conv.weight"], w["conv.bias"])
        if style != "folded":
            statistics = (w[f"norm.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
            h = functional.batch_norm(h, *statistics, eps=eps)
        h = h.transpose(1, 2)
        first, second = (
            (linear("first", h), linear("second", h)) if style == "split" else linear("both", h).chunk(2, -1)
        )
        h = first * first.sigmoid() * second
        left, right = (
            linear("pair", h).chunk(2, -1) if style == "fused" else (linear("left", h), linear("right", h))
        )
        return left * right.sigmoid()

    return call


@pytest.fixture
def sketch_of(tool, record):
    def sketched(action):
        trace = record(action)
        succeed(tool.executable, "sketch", trace, "-o", trace.with_suffix(".sketch"))
        return trace.with_suffix(".sketch")

    return sketched


@pytest.fixture
def sketch(sketch_of):
    net, x = Net(), signal()
    return sketch_of(lambda: net(x))


def test_it_is_a_small_part_of_the_trace(sketch):
    whole = sum(path.stat().st_size for path in sketch.with_suffix("").rglob("*.chunk"))
    assert sketch.stat().st_size < whole / 10


def test_the_same_program_is_identical_with_no_libtorch_to_replay_with(tool, record, sketch):
    net, x = Net(), signal()
    report = tool.compare(sketch, record(lambda: net(x)), env={"LAYERDIFF_LIBTORCH": "/nonexistent"})
    assert_match(report)
    assert [layer["identical"] for layer in report["layers"]] == [True] * 6 and report["notes"] == []


@pytest.mark.parametrize("style", ["", "transposed", "fused", "split", "float64", "folded"])
def test_a_correct_port_matches(tool, record, sketch, style):
    candidate = record(port(style))
    report, whole = tool.compare(sketch, candidate), tool.compare(sketch.with_suffix(""), candidate)
    assert_match(report)
    assert report["coverage"] == whole["coverage"]
    assert any("as they were computed again" in note for note in report["notes"])


def test_a_wrong_argument_is_proved(tool, record, sketch):
    only_finding(tool.compare(sketch, record(port(eps=1e-3))), "norm", "argument", "eps is 0.001")


def test_a_wrong_input_is_proved(tool, record, sketch):
    only_finding(tool.compare(sketch, record(port(x=2 * signal()))), "<input>", "input-scale")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w: w["both.weight"].mul_(1.5), "times 1.5"),
        (lambda w: w["both.weight"].add_(1e-3 * torch.randn(2 * WIDTH, WIDTH)), "by about rel"),
        (lambda w: w["both.weight"][7, 9].add_(0.5), "by about rel"),
        (lambda w: w["both.bias"].zero_(), "both.bias"),
    ],
)
def test_a_wrong_weight_is_found_in_its_layer(tool, record, sketch, change, words):
    only_finding(tool.compare(sketch, record(port(change=change))), "both", "weights", words)


def test_a_fault_behind_a_weight_that_is_lacking_is_found_too(tool, record, sketch, tmp_path):
    candidate = record(port(change=lambda w: w["conv.weight"].normal_(std=0.03), eps=0.1))
    report = tool.compare(sketch, candidate, "--html", tmp_path / "page.html", "--repro", tmp_path / "repro")
    assert faults(report) == [("conv", "weights"), ("norm", "argument")]
    assert (report["layers"][0]["max_abs"], report["layers"][0]["rel_l2"] > 0.3) == (None, True)
    assert "nan" not in tool("compare", sketch, candidate, "--layers").stdout


def test_a_weight_that_is_barely_off_is_no_match(tool, record, sketch):
    candidate = record(port(change=lambda w: w["both.weight"][7, 9].add_(1e-4)))
    assert tool.compare(sketch.with_suffix(""), candidate)["verdict"] == "diverged"
    assert_open(tool.compare(sketch, candidate), "both.weight", "whole trace")


def test_an_output_too_large_to_keep_is_still_checked_in_every_element(tool, record, sketch_of):
    torch.manual_seed(0)
    layer, x, mask = (
        nn.Sequential(nn.Linear(4, 1024), nn.Tanh()),
        torch.randn(1024, 4),
        torch.ones(1024, 1024),
    )
    sketch = sketch_of(lambda: layer(x))
    assert sketch.stat().st_size < 100_000
    nudged = x.nextafter(2 * x)
    assert_match(tool.compare(sketch, record(lambda: layer(nudged))))
    mask[1000, 3] = 1.01
    layer.register_forward_hook(lambda module, inputs, output: output * mask)
    assert tool.compare(sketch, record(lambda: layer(nudged)))["verdict"] == "diverged"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_narrow_reference_is_computed_again_in_its_dtype(tool, record, sketch_of, dtype):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 64), nn.Linear(64, 8)).to(dtype)
    x = torch.randn(32, 64).to(dtype)
    sketch = sketch_of(lambda: net(x))
    net[1] = Apply(lambda h: h * h.sigmoid())
    report = tool.compare(sketch, record(lambda: net(x)))
    assert_match(report)
    assert all(layer["max_abs"] > 0 for layer in report["layers"][1:])
