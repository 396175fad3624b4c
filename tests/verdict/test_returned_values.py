"""What a model returns is paired by key or position, and has to be returned as it is."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from networks import seeded
from product import faults
from small_programs import Net, X, after, assert_match, assert_open, base, calls, ending
from torch import nn
from torch.distributions import Normal
from torch.nn import functional


@pytest.mark.parametrize(
    ("reference", "port", "cause", "words"),
    [
        (lambda y: y.tanh(), lambda y: (y.tanh(), y)[1], "operator", "returns the result of linear"),
        (lambda y: (y.tanh(), y)[1], lambda y: y.tanh(), "operator", "returns the result of tanh"),
        (lambda y: (y, y.tanh()), lambda y: (y.tanh(), y), "operator", "in the place of the output"),
        (lambda y: {"p": y, "q": -y}, lambda y: {"q": y, "p": -y}, "operator", "in the place of"),
        (lambda y: y, lambda y: y[..., :5], "layout", "[4,8,5] here and [4,8,32]"),
        (lambda y: y, lambda y: y[:, -1], "layout", "[4,32] here"),
        (lambda y: y[:, :3], lambda y: y, "layout", "[4,8,32] here and [4,3,32]"),
        (lambda y: y, lambda y: y.transpose(1, 2), "layout", "permute(0,2,1)"),
        (lambda y: y[..., :8], lambda y: y[..., :8].transpose(1, 2), "layout", "permute(0,2,1)"),
        (lambda y: y, lambda y: y.view(4, 32, 8), "layout", "[4,32,8] here"),
        (lambda y: y, lambda y: y.flip(1), "layout", "another order"),
        (lambda y: y * y.mul(1j).conj(), lambda y: y * y.mul(1j), "operator", "conj"),
    ],
)
def test_the_right_value_has_to_be_returned_as_it_is(judge, reference, port, cause, words):
    report = judge(ending(reference), ending(port))
    assert faults(report) == [("", cause)]
    assert words in report["findings"][0]["message"]
    assert report["obligations"]["differ"] > 0


@pytest.mark.parametrize(
    ("reference", "port"),
    [
        (lambda y: {"p": y, "q": -y}, lambda y: {"q": -y, "p": y}),
        (lambda y: {"p": y, "q": -y}, lambda y: (y, -y)),
        (lambda y: {"logits": y}, lambda y: {"out": y}),
        (lambda y: (y, y.tanh()), lambda y: y.tanh()),
        (lambda y: y.tanh(), lambda y: (y, y.tanh(), y.sin())),
        (lambda y: (y, None, "text", torch.float32, len), lambda y: y[None]),
        (lambda y: y, lambda y: y.flatten(0, 1)),
        (lambda y: y.numpy(), lambda y: y),
        (lambda y: y.tolist(), lambda y: y.numpy()),
        (lambda y: (y, y.abs().mean().item()), lambda y: (y, (y.abs().sum() / y.numel()).item())),
    ],
)
def test_containers_and_spare_values_are_free(judge, reference, port):
    assert_match(judge(ending(reference), ending(port)))


def test_a_value_that_the_port_leaves_out_is_open_unless_the_reference_uses_only_others(judge):
    both = seeded(Net, lambda net, x: (net.a(x), net.b(x)))
    only_first = calls(lambda net, x: (net.a(x), net.c(x))[0])
    assert_open(judge(lambda: both(X), only_first), "the output 1 of run 0 has no counterpart", "return it")
    assert_open(judge(lambda: sum(both(X)), only_first), "the output 1")
    report = judge(lambda: both(X)[0].mean(1), only_first)
    assert_match(report)
    assert any("also returns 1" in note for note in report["notes"])


def test_a_model_that_returns_nothing_is_open(judge):
    assert_open(judge(calls(base), ending(lambda y: None)), "the output of run 0 has no counterpart")


def test_in_plain_code_the_tensor_in_its_place_has_to_be_all_of_it(judge):
    weights = {name: tensor.clone() for name, tensor in seeded(Net, base).state_dict().items()}

    def plain(before_head=lambda h: h, after_head=lambda y: y):
        def layer(name, x):
            return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

        return lambda: after_head(layer("b", before_head(layer("a", X).relu())))

    def first(y):
        return y[:, 0]

    assert faults(judge(calls(base), plain(before_head=first))) == [("", "layout")]
    assert_match(judge(after(first), plain(before_head=first)))
    assert_match(judge(ending(first), plain(after_head=first)))
    assert judge(ending(lambda y: y[:, -1]), plain(after_head=first))["verdict"] == "diverged"


def test_order_is_kept_where_the_numbers_differ(judge):
    report = judge(ending(lambda y: (y, y.tanh(), y.tanh().sin())), ending(lambda y: (y.tanh().sin(), y)))
    assert report["verdict"] != "match"


def test_a_difference_that_reaches_no_obligation_is_a_warning(judge):
    report = judge(*(calls(lambda net, x, k=k: (net.a(x), net.b(x) * k)[0]) for k in (2, 3)))
    assert_match(report)
    assert [(warning["module"], warning["cause"]) for warning in report["warnings"]] == [("", "argument")]


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Holder:
    def __init__(self, value):
        self.inner, self.me, self._count = {"value": value}, self, id(self)


@pytest.mark.parametrize(
    "result",
    [
        lambda y, k: Normal(y * k, 1.0),
        lambda y, k: Normal(y, float(k)),
        lambda y, k: (y, collections.deque([y * k])),
        lambda y, k: (y, Slotted(y * k)),
        lambda y, k: (y, Holder(y * k)),
        lambda y, k: y.numpy() * k,
        lambda y, k: (y, np.float32(k)),
        lambda y, k: (y, y.abs().mean().item() * k),
        lambda y, k: {"y": y, "count": k, "found": True},
        lambda y, k: (y, [0.5, k]),
        lambda y, k: (y, np.zeros((k - 2, 4))),
    ],
)
def test_every_kind_of_value_is_looked_at(judge, result):
    assert_match(judge(ending(lambda y: result(y, 2)), ending(lambda y: result(y, 2), X * (1 + 2e-7))))
    assert judge(ending(lambda y: result(y, 2)), ending(lambda y: result(y, 3)))["verdict"] == "diverged"


def test_another_precision_where_nothing_depends_on_it_is_a_warning(judge):
    def program(dtype):
        return calls(lambda net, x: (net.a(x), functional.linear(x.to(dtype), net.b.weight.to(dtype)))[0])

    report = judge(program(torch.float32), program(torch.bfloat16))
    assert_match(report)
    assert [warning["cause"] for warning in report["warnings"]] == ["precision"]


def test_a_number_inherits_a_fault(judge):
    programs = (calls(lambda net, x, k=k: net.b(net.a(x) * k).abs().mean().item()) for k in (2, 3))
    assert faults(judge(*programs)) == [("", "argument")]


def test_what_cannot_be_read_is_open_and_is_not_consumed(judge):
    results = []

    def program():
        results.append(seeded(Net, lambda net, x: (net.a(x), (row for row in x)))(X))

    assert_open(judge(program, program), "the output 1 of run 0 is a generator", "return its values")
    assert [len(list(rows)) for _, rows in results] == [4, 4]


def test_torchscript_returns_numbers_too(judge):
    class Scored(nn.Module):
        def __init__(self, factor: float):
            super().__init__()
            self.a, self.factor = nn.Linear(32, 32), factor

        def forward(self, x):
            y = self.a(x)
            return y, float(y.abs().max()) * self.factor, [y.size(0), 7]

    model, right, wrong = seeded(Scored, 2.0), *(torch.jit.script(seeded(Scored, k)) for k in (2.0, 3.0))
    assert_match(judge(lambda: model(X), lambda: right(X)))
    assert faults(judge(lambda: model(X), lambda: wrong(X))) == [("", "unknown")]
