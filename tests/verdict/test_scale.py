"""Long runs are compared in windows and large tensors in slices, with the results of taking them whole."""

import json
import sys

import decoders
import pytest
import torch
from networks import Apply
from product import execute, faults
from small_programs import assert_match, only_finding
from torch import nn
from torch.nn import functional

CALLS = 500
# A child starts with its parent's peak memory, so a small process stands between.
MEASURE = (
    "import resource, subprocess, sys; subprocess.call(sys.argv[1:]);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10, file=sys.stderr)"
)


@pytest.fixture
def measured(tool):
    """The report, and the peak memory in MiB."""

    def compare(*arguments):
        finished = execute(sys.executable, "-c", MEASURE, tool.executable, "compare", "--json", *arguments)
        return json.loads(finished.stdout), int(finished.stderr.split()[-1])

    return compare


@pytest.fixture
def both_ways(measured, record, tmp_path):
    """The report, which must equal that of --repro's whole reading, and whether it took less memory."""

    def compare(reference, candidate):
        traces = record(reference), record(candidate)
        whole, more = measured(*traces, "--repro", tmp_path / "repro")
        report, memory = measured(*traces)
        assert report == whole
        return report, memory < more - 15

    return compare


class Deep(nn.Module):
    def __init__(self, activation, keeps=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            *(layer for _ in range(10) for layer in (nn.Linear(8, 8), Apply(activation)))
        )
        self.keeps, self.state = keeps, torch.zeros(2, 8)

    def forward(self, x):
        if not self.keeps:
            return self.layers(x) + x
        self.state = self.layers(x) + x + self.keeps * self.state
        return self.state.tanh()


def inputs():
    return list(torch.randn(CALLS, 2, 8, generator=torch.Generator().manual_seed(1)))


def by_hand(h):
    return h * h.sigmoid()


def calling(model, each=lambda index, output: output, order=list):
    xs = order(inputs())
    return lambda: [each(index, model(x)) for index, x in enumerate(xs)]


@pytest.mark.parametrize("keeps", [0.0, 0.5])
def test_many_calls_match(both_ways, keeps):
    report, is_windowed = both_ways(calling(Deep(functional.silu, keeps)), calling(Deep(by_hand, keeps)))
    assert_match(report)
    assert is_windowed and [output["run"] for output in report["outputs"]] == list(range(CALLS))


def test_a_fault_in_every_call_is_one_finding(both_ways):
    port = Deep(by_hand)
    port.layers[8].bias.data += 0.1
    report, is_windowed = both_ways(calling(Deep(functional.silu)), calling(port))
    assert is_windowed and only_finding(report, "layers.8", "weights")["runs"] == list(range(CALLS))


@pytest.mark.parametrize("keeps", [0.0, 0.5])
def test_a_fault_in_one_late_call_is_found(both_ways, keeps):
    def softmax(wrong_in):
        return lambda index, output: output.softmax(0 if index == wrong_in else 1)

    report, is_windowed = both_ways(
        calling(Deep(functional.silu, keeps), softmax(None)), calling(Deep(by_hand, keeps), softmax(430))
    )
    assert is_windowed and only_finding(report, "<output>", "argument")["runs"] == [430]


def test_calls_in_another_order_are_read_whole(both_ways):
    def exchanged(xs):
        return xs[:300] + xs[:299:-1]

    assert_match(both_ways(calling(Deep(functional.silu)), calling(Deep(by_hand), order=exchanged))[0])


def test_a_call_that_is_missing_at_the_end_is_no_match(both_ways):
    report, _ = both_ways(calling(Deep(functional.silu)), calling(Deep(by_hand), order=lambda xs: xs[:-1]))
    assert report["verdict"] == "inconclusive"


@pytest.mark.parametrize("join", [torch.cat, lambda outputs: outputs[3]])
def test_post_processing_after_the_last_call_is_compared(both_ways, join):
    def ending(activation, dim):
        calls = calling(Deep(activation))
        return lambda: join(calls()).softmax(dim)

    both_ways(ending(functional.silu, 1), ending(by_hand, 1))
    report, _ = both_ways(ending(functional.silu, 1), ending(by_hand, 0))
    assert report["verdict"] != "match" or "post-processing was not compared" in "".join(report["notes"])


@pytest.mark.parametrize("style", ["builtin concatenate", "fused transposed"])
@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_long_generation(both_ways, monkeypatch, style, is_wrong):
    monkeypatch.setattr(decoders, "CAPACITY", 160)
    model = decoders.seeded("gpt2")
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    if is_wrong:
        state["transformer.h.1.mlp.c_fc.bias"] += 0.3
    port = decoders.PORTS["gpt2"](state, style)
    report, is_windowed = both_ways(lambda: decoders.generate(model, 150), lambda: port.generate(150))
    assert is_windowed and faults(report) == [("transformer.h.1.mlp.c_fc", "weights")] * is_wrong
    assert report["verdict"] == ("diverged" if is_wrong else "match")


def wide(activation, rows=70_000):
    """Its result has 72 MB, and a whole replay of that takes over 1 GB."""
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(4, 256), Apply(activation)), torch.rand(rows, 4)
    x[-1] = -50
    return lambda: net(x)


@pytest.mark.parametrize(
    ("reference", "candidate", "cause"),
    [
        (functional.silu, by_hand, None),
        (lambda h: h.softmax(0), lambda h: h.exp() / h.exp().sum(0), None),
        (lambda h: functional.leaky_relu(h, 0.1), lambda h: functional.leaky_relu(h, 0.2), "argument"),
        (functional.silu, functional.gelu, "operator"),
        (lambda h: h.clamp(max=20), lambda h: h.clamp(max=30), "argument"),  # which only the last row shows
    ],
)
def test_a_large_tensor_is_judged_in_little_memory(measured, record, reference, candidate, cause):
    report, memory = measured(record(wide(reference)), record(wide(candidate)))
    only_finding(report, "1", cause) if cause else assert_match(report)
    assert memory < 600


def test_a_change_that_explains_only_some_slices_is_no_proof(judge):
    def twice_wrong(h):
        return functional.leaky_relu(h, 0.2).clamp(max=20)

    (finding,) = judge(wide(lambda h: h.clamp(min=-1e4).mul(1)), wide(twice_wrong))["findings"][:1]
    assert not finding["proved"] or "clamp" in finding["message"]


def test_a_data_set_in_memory_is_not_replayed_whole(measured, record):
    torch.manual_seed(0)
    raw, net = torch.randint(256, (30_000, 1, 28, 28), dtype=torch.uint8), nn.Conv2d(1, 4, 5)
    reference = record(lambda: net(raw[:8].float().div(255).div(0.31)))
    report, memory = measured(reference, record(lambda: net(raw.float().div_(255)[:8].div(0.38))))
    only_finding(report, "<input>", "input-scale")
    assert memory < 300
