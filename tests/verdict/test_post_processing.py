"""What both programs finally make of the outputs."""

import pytest
import torch
from networks import seeded
from product import faults
from small_programs import OTHER, Net, X, after, assert_match, base


def kept(rows, threshold):
    return torch.tensor([index for index, score in enumerate(rows[:, 0].tolist()) if score > threshold])


@pytest.mark.parametrize(
    ("reference", "port"),
    [
        (lambda y: y.argmax(-1), lambda y: y.argmin(-1)),
        (lambda y: y.softmax(-1).argmax(-1), lambda y: y.min(-1).indices),
        (lambda y: y.softmax(-1).topk(3), lambda y: y.topk(3, largest=False)),
        (lambda y: y.softmax(-1).max(-1), lambda y: y.softmax(1).max(-1)),
        (lambda y: y[0, 0].argmax(), lambda y: y[0, 0].argmin()),
        (lambda y: y.sigmoid() > 0.5, lambda y: y > 0.5),
        (lambda y: y.softmax(-1), lambda y: y.softmax(-1).softmax(-1)),
        (lambda y: (y.sigmoid() * 255).byte(), lambda y: (y.sigmoid() * 255).byte().flip(-1)),
        (lambda y: y.sigmoid() * 255, lambda y: 1 / (1 + (-y).exp())),
        (lambda y: y[0][y[0, :, 0] > 0], lambda y: y[0].index_select(0, kept(y[0], -9))),
    ],
)
def test_last_results_of_one_shape_agree(judge, reference, port):
    assert [module for module, _ in faults(judge(after(reference), after(port)))] == ["<output>"]


@pytest.mark.parametrize(
    ("reference", "port"),
    [
        (lambda y: y.softmax(-1).argmax(-1), lambda y: y.argmax(-1)),
        (lambda y: y.softmax(-1).topk(3), lambda y: y.topk(3)),
        (lambda y: y.argmax(-1), lambda y: y.max(-1)),
        (lambda y: y.softmax(-1), lambda y: y.exp() / y.exp().sum(-1, keepdim=True)),
        (lambda y: y.sigmoid() > 0.5, lambda y: y > 0),
        (lambda y: y[0][y[0, :, 0] > 0], lambda y: y[0].index_select(0, kept(y[0], 0))),
        (lambda y: y.sum(), lambda y: y.abs().mean()),
    ],
)
def test_other_ways_to_the_same_results_match(judge, reference, port):
    assert_match(judge(after(reference), after(port)))


def test_results_are_compared_however_late_they_are_made(judge):
    net = seeded(Net, base)

    def program(last):
        return lambda: [step(y) for step, y in zip((last, torch.argmax), [net(X), net(OTHER)])]

    assert faults(judge(program(torch.argmax), program(torch.argmin))) == [("<output>", "operator")]


def test_a_softmax_may_move_into_the_model_but_not_be_in_both(judge):
    reference, port = after(lambda y: y.softmax(-1)), seeded(Net, lambda net, x: base(net, x).softmax(-1))
    assert_match(judge(reference, lambda: port(X)))
    assert faults(judge(reference, lambda: port(X).softmax(-1))) == [("<output>", "operator")]


def test_separate_ways_are_said_under_the_headline(tool, record):
    same, other = (record(after(step)) for step in (lambda y: y.argmax(-1), lambda y: y.mean(0)))
    lines = tool("compare", same, other).stdout.splitlines()
    assert lines[0].startswith("MATCH") and "post-processing was not compared" in lines[1]
    assert "post-processing" not in tool("compare", same, same).stdout
