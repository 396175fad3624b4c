"""What counts as agreement: allowances, healing, and evidence that is missing."""

import struct

import decoders
import pytest
import torch
from product import faults
from small_programs import X, assert_match, assert_open, base, calls, ending
from torch import nn
from torch.nn import functional


def noisy(net, x):
    return base(net, x) + 0.05 * torch.randn(4, 8, 32)


def test_a_narrow_dtype_elsewhere_loosens_nothing(judge):
    program = calls(noisy)
    assert_open(judge(program, lambda: (program(), torch.ones(2).bfloat16())), "seed both programs alike")


@pytest.mark.parametrize("fill", [1e6, 1e12, -1e3])
@pytest.mark.parametrize(
    "result",
    [
        lambda y, k, fill: (y * k).masked_fill(y < 0, fill),
        lambda y, k, fill: torch.add(torch.full_like(y, fill).triu(9), y, alpha=k),
        lambda y, k, fill: torch.cat([y * fill, (y * k).sigmoid()], -1),
    ],
)
def test_large_values_excuse_no_error_beside_them(judge, result, fill):
    programs = (ending(lambda y, k=k: result(y, k, fill)) for k in (2, 2.01))
    assert faults(judge(*programs)) == [("", "argument")]


def test_nor_do_they_hide_noise(judge):
    program = calls(lambda net, x: noisy(net, x).masked_fill(x < 0, 1e6))
    assert_open(judge(program, program), "draws other numbers")


@pytest.mark.parametrize(
    "scale",
    [
        lambda h: h / h.std().item(),
        lambda h: h * (1 / h.var().item() ** 0.5),
        lambda h: h / torch.tensor(h.std().item()),
    ],
)
def test_a_number_from_item_has_rounding_of_its_own(judge, scale):
    def body(net, x):
        return net.b(scale(net.a(x)))

    assert_match(judge(calls(body), calls(body, X * (1 + 3e-6))))
    assert judge(calls(body), calls(lambda net, x: net.b(scale(net.a(x)) * 1.001)))["verdict"] == "diverged"


def test_a_wrong_number_from_item_is_one_finding(judge):
    programs = (ending(lambda y, c=c: y / y.std(correction=c).item()) for c in (0, 99))
    assert faults(judge(*programs)) == [("", "argument")]


def chain(layers, change=lambda stack: None):
    torch.manual_seed(2)
    stack = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(32, 32, False), nn.ReLU())))
    change(stack)
    return lambda: stack(X)


@pytest.mark.parametrize("layers", [10, 120])
def test_a_difference_may_heal_however_far_away(judge, layers):
    def keep_size(stack):
        for layer in stack[::2]:
            layer.weight.data *= 2.45

    def fold(undone):
        def change(stack):
            keep_size(stack)
            stack[0].weight.data *= 3
            stack[-2].weight.data /= undone

        return change

    assert_match(judge(chain(layers, keep_size), chain(layers, fold(3))))
    assert judge(chain(layers, keep_size), chain(layers, fold(2.99)))["verdict"] == "diverged"


@pytest.mark.parametrize("factor", [2, 1.0001])
def test_a_distant_step_may_be_blind_to_it(judge, factor):
    def body(k):
        def forward(net, x):
            hidden = net.a(x) * k
            for _ in range(30):
                hidden = functional.leaky_relu(hidden.roll(1, 2), 0.9)
            return net.b(functional.normalize(hidden, dim=-1))

        return forward

    assert_match(judge(calls(body(1.0)), calls(body(factor))))


@pytest.mark.parametrize("weight", [1e-4, 1e-9, 1e-20])
def test_fading_is_not_healing(judge, weight):
    programs = (calls(lambda net, x, k=k: net.b(x + (net.a(x) * k).tanh() * weight)) for k in (2, 3))
    assert faults(judge(*programs)) == [("", "argument")]


def test_nor_is_agreement_after_a_discontinuous_step(judge):
    assert faults(judge(*(ending(lambda y, k=k: (y * k).argmax(-1)) for k in (2, 3)))) == [("", "argument")]
    assert faults(judge(*(ending(lambda y, k=k: (y * k > 0) * y) for k in (2, 3)))) == [("", "argument")]


def test_a_rewritten_choice_is_open_if_its_scores_differ(judge):
    reference = ending(lambda y: functional.softplus(y).argmax(-1))
    assert_match(judge(reference, ending(lambda y: (y.exp() + 1).log().max(-1).indices)))
    report = judge(reference, ending(lambda y: (y.exp() + 2).log().max(-1).indices))
    assert_open(report, "discontinuous", "return them from both models")


def test_a_softmax_before_a_choice_changes_nothing(judge):
    assert_match(judge(ending(lambda y: y.softmax(-1).argmax(-1)), ending(lambda y: y.argmax(-1))))


def test_a_link_that_cannot_be_checked_leaves_its_obligation_open(judge):
    @torch.library.custom_op("layerdiff_tests::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        return x.tanh()

    programs = (ending(lambda y, k=k: opaque(y * k)) for k in (2, 3))
    assert_open(judge(*programs, "--allow", "argument"), "rests on layerdiff_tests::opaque", "remove the")


def test_a_frame_cut_out_of_the_records_is_damage(tool, record):
    reference, port = record(calls(base)), record(calls(base), sync=True)
    (events,) = port.glob("*/events.chunk")
    whole, starts = events.read_bytes(), [0]
    while starts[-1] < len(whole):
        starts.append(starts[-1] + 24 + struct.unpack_from("<I", whole, starts[-1] + 8)[0])
    assert len(starts) > 6
    for begin, end in zip(starts, starts[1:]):
        events.write_bytes(whole[:begin] + whole[end:])
        report = tool.compare(reference, port)
        assert report["verdict"] == "inconclusive"
        assert "is missing" in report["doubts"][0] or end == len(whole)


def test_every_layer_at_fault_is_in_a_finding(judge):
    model = decoders.seeded("llama")
    port = decoders.Llama(model.state_dict(), "rows", "softmax-dim", 1)
    report = judge(lambda: decoders.generate(model, 4), lambda: port.generate(4))
    assert any("fork" in note for note in report["notes"])
    named = [layer for finding in report["findings"] for layer in finding["layers"]]
    at_fault = [layer["module"] for layer in report["layers"] if layer["at_fault"]]
    assert all(any(name.startswith(module) for name in named) for module in at_fault)
