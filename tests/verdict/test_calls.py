"""Each call and sample of the reference has a counterpart, or an excuse."""

import pytest
import torch
from networks import ramp, seeded
from product import faults
from small_programs import OTHER, Net, X, assert_match, assert_open, base, calls, ending, leaky
from torch.nn import functional


@pytest.mark.parametrize(
    ("reference", "port"),
    [
        ([X], [X[:1], *(X[1:] * 255).split(1)]),
        ([X], [X[:1] * 255, *X[1:].split(1)]),
        ([X], (X * 255).split(2)),
        (X.split(1), [torch.cat([X[:2], X[2:3] * 255, X[3:]])]),
        ([X, OTHER], [X, OTHER * 255]),
        ([X, OTHER], [OTHER * 255, X]),
        ([X[0]], [*X[0, :7].split(1), X[0, 7:] * 255]),
    ],
)
def test_a_wrong_call_or_sample_is_no_warm_up(judge, reference, port):
    assert faults(judge(calls(base, *reference), calls(base, *port))) == [("<input>", "input-scale")]


def test_a_later_call_on_fresh_noise_is_no_warm_up(judge):
    net = seeded(Net, base)

    def program(scale):
        return lambda: [torch.manual_seed(0), net(torch.randn(4, 32)), net(torch.randn(4, 32) * scale)]

    assert [module for module, _ in faults(judge(program(1), program(2)))] == ["<input>"]


def test_samples_may_come_in_any_order(judge):
    shuffled = [X[index][None] for index in (2, 0, 3, 1)]
    assert_match(judge(calls(base), calls(base, *shuffled)))
    assert_match(judge(calls(base, *shuffled), calls(base)))


@pytest.mark.parametrize(
    ("reference", "port", "missing", "count"),
    [([X, OTHER], [X], "1 call (run 1)", 1), ([X], [X[:1]], "3 samples (in run 0)", 3)],
)
def test_a_call_or_sample_with_no_counterpart_needs_partial(tool, record, reference, port, missing, count):
    import layerdiff

    traces = record(calls(base, *reference)), record(calls(base, *port))
    report = tool.compare(*traces)
    assert_open(report, missing, "--partial")
    assert report["obligations"] == {"agree": 2, "differ": 0, "open": count}
    assert layerdiff.compare(*traces, partial=True).verdict == "match"
    headline = tool("compare", *traces, "--partial").stdout.splitlines()[0]
    assert headline.startswith("MATCH") and missing in headline


def test_partial_accepts_no_fault(judge):
    report = judge(calls(base, X, OTHER), ending(torch.neg), "--partial")
    assert faults(report) == [("", "operator")]


def test_a_selection_of_runs_implies_partial_for_those_alone(tool, record):
    reference = record(calls(base, X, OTHER, X.sin()))
    report = tool.compare(reference, record(calls(base, X, OTHER, X.sin()), runs="1"))
    assert_match(report)
    assert report["notes"][0] == "2 calls (run 0, 2) of the reference were not compared"
    assert_open(tool.compare(reference, record(calls(base, X), runs="0-1")), "1 call (run 1)")


def test_the_reference_may_warm_up_repeat_itself_and_throw(judge):
    net = seeded(Net, base)

    def reference():
        net(torch.zeros(2, 32)), net(torch.randn(3, 32)), net(X), net(X)
        with pytest.raises(RuntimeError):
            net(ramp((4, 5)))

    assert_match(judge(reference, calls(base)))


@pytest.mark.parametrize("inputs", [(X, X), (X, OTHER, X), (torch.zeros_like(X), X)])
def test_state_that_leaks_is_found(judge, inputs):
    (finding,) = judge(calls(base), calls(leaky, *inputs))["findings"]
    assert "your program goes on from state that an earlier call has left" in finding["message"]


def test_every_repeat_counts(judge):
    net = seeded(Net, lambda net, x: base(net, x) * next(net.state))

    def program(*factors):
        return lambda: [setattr(net, "state", iter(factors)), *(net(X) for _ in factors)]

    assert_match(judge(program(1.0), program(1.0, 1.0, 1.0)))
    assert faults(judge(program(1.0), program(1.0, 2.0, 1.0))) == [("", "argument")]


def test_state_that_both_sides_carry_is_no_leak(judge):
    assert_match(judge(calls(leaky, X, X), calls(leaky, X, X, X)))


def test_the_chunks_of_a_stream_are_no_batch(judge):
    assert judge(calls(leaky, *X.split(1)), calls(leaky))["verdict"] == "diverged"


def test_training_steps_are_no_warm_up(judge):
    def training(steps, rate):
        net = seeded(Net, base)
        optimiser = torch.optim.SGD(net.parameters(), rate)

        @torch.enable_grad()
        def loop():
            for _ in range(steps):
                optimiser.zero_grad()
                functional.mse_loss(net(X), X).backward()
                optimiser.step()

        return loop

    assert_match(judge(training(3, 0.1), training(4, 0.1)))
    assert judge(training(3, 0.1), training(3, 0.5))["verdict"] == "diverged"
    assert_open(judge(training(3, 0.1), training(1, 0.1)), "training step 1")
    assert judge(training(3, 0.1), training(1, 0.5))["verdict"] == "diverged"
