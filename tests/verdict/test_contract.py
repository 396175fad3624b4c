"""What `match` has to earn, and what must not keep it from a correct port."""

import collections
import dataclasses
import struct

import decoders
import numpy as np
import pytest
import torch
from networks import Apply, ramp, seeded
from product import faults
from torch import nn
from torch.distributions import Normal
from torch.nn import functional

X = ramp((4, 8, 32)) * ramp((4, 8, 32), 1).flip(0) + ramp((4, 8, 1), 2)
OTHER = X.flip(1).cos()


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(32, 32) for _ in range(3))
        self.body, self.state = body, None

    def forward(self, x):
        return self.body(self, x)


def base(net, x):
    return net.b(net.a(x).relu())


def calls(body, *inputs):
    net = seeded(Net, body)
    return lambda: [net(x) for x in inputs or [X]]


def ending(last, *inputs):
    return calls(lambda net, x: last(base(net, x)), *inputs)


def after(step, x=X):
    net = seeded(Net, base)
    return lambda: step(net(x))


def leaky(net, x):
    hidden = net.a(x).relu()
    net.state = hidden if net.state is None else hidden + net.state
    return net.b(net.state)


def assert_match(report):
    assert (report["verdict"], report["findings"], report["doubts"]) == ("match", [], [])
    assert report["obligations"]["agree"] > report["obligations"]["open"] == 0


def assert_open(report, *words):
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert report["obligations"]["open"] >= len(report["doubts"]) > 0
    assert all(word in report["doubts"][0] for word in words), report["doubts"]


class TestReturnedValues:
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
    def test_the_right_value_has_to_be_returned_as_it_is(self, judge, reference, port, cause, words):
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
    def test_containers_and_spare_values_are_free(self, judge, reference, port):
        assert_match(judge(ending(reference), ending(port)))

    def test_a_value_that_the_port_leaves_out_is_open_unless_the_reference_uses_only_others(self, judge):
        both = seeded(Net, lambda net, x: (net.a(x), net.b(x)))
        only_first = calls(lambda net, x: (net.a(x), net.c(x))[0])
        assert_open(
            judge(lambda: both(X), only_first), "the output 1 of run 0 has no counterpart", "return it"
        )
        assert_open(judge(lambda: sum(both(X)), only_first), "the output 1")
        report = judge(lambda: both(X)[0].mean(1), only_first)
        assert_match(report)
        assert any("also returns 1" in note for note in report["notes"])

    def test_order_is_kept_where_the_numbers_differ(self, judge):
        report = judge(ending(lambda y: (y, y.tanh(), y.tanh().sin())), ending(lambda y: (y.tanh().sin(), y)))
        assert report["verdict"] != "match"

    def test_a_difference_that_reaches_no_obligation_is_a_warning(self, judge):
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
            lambda y, k: (y, TestReturnedValues.Slotted(y * k)),
            lambda y, k: (y, TestReturnedValues.Holder(y * k)),
            lambda y, k: y.numpy() * k,
            lambda y, k: (y, np.float32(k)),
            lambda y, k: (y, y.abs().mean().item() * k),
            lambda y, k: {"y": y, "count": k, "found": True},
            lambda y, k: (y, [0.5, k]),
            lambda y, k: (y, np.zeros((k - 2, 4))),
        ],
    )
    def test_every_kind_of_value_is_looked_at(self, judge, result):
        assert_match(judge(ending(lambda y: result(y, 2)), ending(lambda y: result(y, 2), X * (1 + 2e-7))))
        assert judge(ending(lambda y: result(y, 2)), ending(lambda y: result(y, 3)))["verdict"] == "diverged"

    def test_another_precision_where_nothing_depends_on_it_is_a_warning(self, judge):
        def program(dtype):
            return calls(lambda net, x: (net.a(x), functional.linear(x.to(dtype), net.b.weight.to(dtype)))[0])

        report = judge(program(torch.float32), program(torch.bfloat16))
        assert_match(report)
        assert [warning["cause"] for warning in report["warnings"]] == ["precision"]

    def test_a_number_inherits_a_fault(self, judge):
        programs = (calls(lambda net, x, k=k: net.b(net.a(x) * k).abs().mean().item()) for k in (2, 3))
        assert faults(judge(*programs)) == [("", "argument")]

    def test_what_cannot_be_read_is_open_and_is_not_consumed(self, judge):
        results = []

        def program():
            results.append(seeded(Net, lambda net, x: (net.a(x), (row for row in x)))(X))

        assert_open(judge(program, program), "the output 1 of run 0 is a generator", "return its values")
        assert [len(list(rows)) for _, rows in results] == [4, 4]

    def test_torchscript_returns_numbers_too(self, judge):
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


def kept(rows, threshold):
    return torch.tensor([index for index, score in enumerate(rows[:, 0].tolist()) if score > threshold])


class TestPostProcessing:
    @pytest.mark.parametrize(
        ("reference", "port"),
        [
            (lambda y: y.argmax(-1), lambda y: y.argmin(-1)),
            (lambda y: y.softmax(-1).argmax(-1), lambda y: y.min(-1).indices),
            (lambda y: y.softmax(-1).topk(3), lambda y: y.topk(3, largest=False)),
            (lambda y: y.softmax(-1).max(-1), lambda y: y.softmax(1).max(-1)),
            (lambda y: y[0, 0].argmax(), lambda y: y[0, 0].argmin()),
            (lambda y: y.sigmoid() > 0.5, lambda y: y > 0.5),
            (lambda y: y[0][y[0, :, 0] > 0], lambda y: y[0].index_select(0, kept(y[0], -9))),
        ],
    )
    def test_last_results_of_one_shape_agree(self, judge, reference, port):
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
    def test_other_ways_to_the_same_results_match(self, judge, reference, port):
        assert_match(judge(after(reference), after(port)))

    def test_results_are_compared_however_late_they_are_made(self, judge):
        net = seeded(Net, base)

        def program(last):
            return lambda: [step(y) for step, y in zip((last, torch.argmax), [net(X), net(OTHER)])]

        assert faults(judge(program(torch.argmax), program(torch.argmin))) == [("<output>", "operator")]

    def test_separate_ways_are_said_under_the_headline(self, tool, record):
        same, other = (record(after(step)) for step in (lambda y: y.argmax(-1), lambda y: y.mean(0)))
        lines = tool("compare", same, other).stdout.splitlines()
        assert lines[0].startswith("MATCH") and "post-processing was not compared" in lines[1]
        assert "post-processing" not in tool("compare", same, same).stdout


class TestCalls:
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
    def test_a_wrong_call_or_sample_is_no_warm_up(self, judge, reference, port):
        assert faults(judge(calls(base, *reference), calls(base, *port))) == [("<input>", "input-scale")]

    def test_a_later_call_on_fresh_noise_is_no_warm_up(self, judge):
        net = seeded(Net, base)

        def program(scale):
            return lambda: [torch.manual_seed(0), net(torch.randn(4, 32)), net(torch.randn(4, 32) * scale)]

        assert [module for module, _ in faults(judge(program(1), program(2)))] == ["<input>"]

    def test_samples_may_come_in_any_order(self, judge):
        shuffled = [X[index][None] for index in (2, 0, 3, 1)]
        assert_match(judge(calls(base), calls(base, *shuffled)))
        assert_match(judge(calls(base, *shuffled), calls(base)))

    @pytest.mark.parametrize(
        ("reference", "port", "missing", "count"),
        [([X, OTHER], [X], "1 call (run 1)", 1), ([X], [X[:1]], "3 samples (in run 0)", 3)],
    )
    def test_a_call_or_sample_with_no_counterpart_needs_partial(
        self, tool, record, reference, port, missing, count
    ):
        import layerdiff

        traces = record(calls(base, *reference)), record(calls(base, *port))
        report = tool.compare(*traces)
        assert_open(report, missing, "--partial")
        assert report["obligations"] == {"agree": 2, "differ": 0, "open": count}
        assert layerdiff.compare(*traces, partial=True).verdict == "match"
        headline = tool("compare", *traces, "--partial").stdout.splitlines()[0]
        assert headline.startswith("MATCH") and missing in headline

    def test_partial_accepts_no_fault(self, judge):
        report = judge(calls(base, X, OTHER), ending(torch.neg), "--partial")
        assert faults(report) == [("", "operator")]

    def test_a_selection_of_runs_implies_partial_for_those_alone(self, tool, record):
        reference = record(calls(base, X, OTHER, X.sin()))
        report = tool.compare(reference, record(calls(base, X, OTHER, X.sin()), runs="1"))
        assert_match(report)
        assert report["notes"][0] == "2 calls (run 0, 2) of the reference were not compared"
        assert_open(tool.compare(reference, record(calls(base, X), runs="0-1")), "1 call (run 1)")

    def test_the_reference_may_warm_up_repeat_itself_and_throw(self, judge):
        net = seeded(Net, base)

        def reference():
            net(torch.zeros(2, 32)), net(torch.randn(3, 32)), net(X), net(X)
            with pytest.raises(RuntimeError):
                net(ramp((4, 5)))

        assert_match(judge(reference, calls(base)))

    @pytest.mark.parametrize("inputs", [(X, X), (X, OTHER, X), (torch.zeros_like(X), X)])
    def test_state_that_leaks_is_found(self, judge, inputs):
        (finding,) = judge(calls(base), calls(leaky, *inputs))["findings"]
        assert "only your program reads state there that an earlier call has left" in finding["message"]

    def test_every_repeat_counts(self, judge):
        net = seeded(Net, lambda net, x: base(net, x) * next(net.state))

        def program(*factors):
            return lambda: [setattr(net, "state", iter(factors)), *(net(X) for _ in factors)]

        assert_match(judge(program(1.0), program(1.0, 1.0, 1.0)))
        assert faults(judge(program(1.0), program(1.0, 2.0, 1.0))) == [("", "argument")]

    def test_state_that_both_sides_carry_is_no_leak(self, judge):
        assert_match(judge(calls(leaky, X, X), calls(leaky, X, X, X)))

    def test_the_chunks_of_a_stream_are_no_batch(self, judge):
        assert judge(calls(leaky, *X.split(1)), calls(leaky))["verdict"] == "diverged"

    def test_training_steps_are_no_warm_up(self, judge):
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
        assert_open(judge(training(3, 0.1), training(1, 0.5)), "2 calls")


def noisy(net, x):
    return base(net, x) + 0.05 * torch.randn(4, 8, 32)


class TestAllowance:
    def test_a_narrow_dtype_elsewhere_loosens_nothing(self, judge):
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
    def test_large_values_excuse_no_error_beside_them(self, judge, result, fill):
        programs = (ending(lambda y, k=k: result(y, k, fill)) for k in (2, 2.01))
        assert faults(judge(*programs)) == [("", "argument")]

    def test_nor_do_they_hide_noise(self, judge):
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
    def test_a_number_from_item_has_rounding_of_its_own(self, judge, scale):
        def body(net, x):
            return net.b(scale(net.a(x)))

        assert_match(judge(calls(body), calls(body, X * (1 + 3e-6))))
        assert (
            judge(calls(body), calls(lambda net, x: net.b(scale(net.a(x)) * 1.001)))["verdict"] == "diverged"
        )

    def test_a_wrong_number_from_item_is_one_finding(self, judge):
        programs = (ending(lambda y, c=c: y / y.std(correction=c).item()) for c in (0, 99))
        assert faults(judge(*programs)) == [("", "argument")]


def chain(layers, change=lambda stack: None):
    torch.manual_seed(2)
    stack = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(32, 32, False), nn.ReLU())))
    change(stack)
    return lambda: stack(X)


class TestHealing:
    @pytest.mark.parametrize("layers", [10, 120])
    def test_a_difference_may_heal_however_far_away(self, judge, layers):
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
    def test_a_distant_step_may_be_blind_to_it(self, judge, factor):
        def body(k):
            def forward(net, x):
                hidden = net.a(x) * k
                for _ in range(30):
                    hidden = functional.leaky_relu(hidden.roll(1, 2), 0.9)
                return net.b(functional.normalize(hidden, dim=-1))

            return forward

        assert_match(judge(calls(body(1.0)), calls(body(factor))))

    @pytest.mark.parametrize("weight", [1e-4, 1e-9, 1e-20])
    def test_fading_is_not_healing(self, judge, weight):
        programs = (calls(lambda net, x, k=k: net.b(x + (net.a(x) * k).tanh() * weight)) for k in (2, 3))
        assert faults(judge(*programs)) == [("", "argument")]

    def test_nor_is_agreement_after_a_discontinuous_step(self, judge):
        assert faults(judge(*(ending(lambda y, k=k: (y * k).argmax(-1)) for k in (2, 3)))) == [
            ("", "argument")
        ]
        assert faults(judge(*(ending(lambda y, k=k: (y * k > 0) * y) for k in (2, 3)))) == [("", "argument")]

    def test_a_rewritten_choice_is_open_if_its_scores_differ(self, judge):
        reference = ending(lambda y: functional.softplus(y).argmax(-1))
        assert_match(judge(reference, ending(lambda y: (y.exp() + 1).log().max(-1).indices)))
        report = judge(reference, ending(lambda y: (y.exp() + 2).log().max(-1).indices))
        assert_open(report, "discontinuous", "return them from both models")

    def test_a_softmax_before_a_choice_changes_nothing(self, judge):
        assert_match(judge(ending(lambda y: y.softmax(-1).argmax(-1)), ending(lambda y: y.argmax(-1))))


class TestEvidence:
    def test_a_link_that_cannot_be_checked_leaves_its_obligation_open(self, judge):
        @torch.library.custom_op("layerdiff_tests::opaque", mutates_args=())
        def opaque(x: torch.Tensor) -> torch.Tensor:
            return x.tanh()

        programs = (ending(lambda y, k=k: opaque(y * k)) for k in (2, 3))
        assert_open(judge(*programs, "--allow", "argument"), "rests on layerdiff_tests::opaque", "remove the")

    def test_a_frame_cut_out_of_the_records_is_damage(self, tool, record):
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

    def test_every_layer_at_fault_is_in_a_finding(self, judge):
        model = decoders.seeded("llama")
        port = decoders.Llama(model.state_dict(), "rows", "softmax-dim", 1)
        report = judge(lambda: decoders.generate(model, 4), lambda: port.generate(4))
        assert any("fork" in note for note in report["notes"])
        named = [layer for finding in report["findings"] for layer in finding["layers"]]
        at_fault = [layer["module"] for layer in report["layers"] if layer["at_fault"]]
        assert all(any(name.startswith(module) for name in named) for module in at_fault)


class TestPrograms:
    def test_a_model_needs_no_weights(self, judge):
        def program(function):
            return lambda: Apply(function)(X.sigmoid())

        assert_match(judge(program(functional.silu), program(lambda x: x * x.sigmoid())))
        assert faults(judge(program(functional.silu), program(lambda x: x * x.tanh()))) == [("", "operator")]

    @pytest.mark.parametrize(
        "transform",
        [
            torch.vmap,
            lambda net: torch.vmap(torch.vmap(net), in_dims=1),
            lambda net: torch.func.grad(lambda x: net(x).square().sum()),
            lambda net: torch.vmap(torch.func.grad(lambda x: net(x).square().sum())),
        ],
    )
    def test_function_transforms_are_seen_through(self, judge, transform):
        model, wrong = seeded(Net, base), seeded(Net, base)
        wrong.b.weight.data *= 1.01
        assert_match(judge(lambda: transform(model)(X), lambda: transform(model)(X)))
        assert faults(judge(lambda: transform(model)(X), lambda: transform(wrong)(X))) == [("b", "weights")]

    def test_a_model_with_no_weights_may_be_part_of_another(self, judge):
        model, last = seeded(Net, base), Apply(lambda y: y.softmax(-1).cumsum(-1))
        assert_match(judge(lambda: last(model(X)), lambda: nn.Sequential(model, last)(X)))

    def test_vmap_matches_a_batch(self, judge):
        model = seeded(Net, base)
        assert_match(judge(lambda: torch.vmap(model)(X), lambda: model(X)))

    @pytest.mark.parametrize(
        ("dtype", "use_cache"), [(torch.float32, True), (torch.float64, True), (torch.float32, False)]
    )
    def test_t5_keeps_its_cache_under_beam_search(self, judge, dtype, use_cache):
        from transformers import T5Config, T5ForConditionalGeneration

        config = T5Config(
            vocab_size=50, d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2, decoder_start_token_id=0
        )
        model, port = (seeded(T5ForConditionalGeneration, config) for _ in range(2))
        port.to(dtype)
        prompt = torch.tensor([[5, 9, 13, 2, 7, 1]])

        def program(of):
            return lambda: of.generate(
                prompt, num_beams=3, max_new_tokens=5, min_new_tokens=5, use_cache=use_cache or of is model
            )

        assert_match(judge(program(model), program(port)))
        port.decoder.block[1].layer[1].EncDecAttention.v.weight.data *= 1.001
        assert faults(judge(program(model), program(port))) == [
            ("decoder.block.1.layer.1.EncDecAttention.v", "weights")
        ]


class TestLanguageModels:
    @pytest.fixture(scope="class")
    def gpt2(self):
        return decoders.seeded("gpt2")

    def test_the_last_token_will_do_and_no_other(self, judge, gpt2):
        prompt = torch.tensor([decoders.PROMPT])

        def returning(token):
            port = nn.Sequential(Apply(lambda ids: gpt2(ids).logits[:, token]))
            return lambda: port(prompt)

        assert_match(judge(lambda: gpt2(prompt), returning(-1)))
        assert faults(judge(lambda: gpt2(prompt), returning(0))) != []
        assert_match(judge(lambda: gpt2(prompt).logits[:, 0], returning(0)))

    @pytest.mark.parametrize(
        "options", [{"use_cache": False}, {"cache_implementation": "static", "disable_compile": True}]
    )
    def test_a_cache_may_be_kept_in_another_way(self, judge, gpt2, options):
        def program(**options):
            return lambda: gpt2.generate(torch.tensor([decoders.PROMPT]), max_new_tokens=3, **options)

        assert_match(judge(program(), program(**options)))


class TestTensorFiles:
    def test_small_values_are_not_equal_for_being_small(self, tool, tmp_path):
        for name, value in ("small", 5e-5), ("zeros", 0), ("close", 5.1e-5):
            np.save(tmp_path / name, np.full(8, value, np.float32))
        small, zeros, close = (tmp_path / f"{name}.npy" for name in ("small", "zeros", "close"))
        assert_open(tool.compare(small, zeros), "--atol")
        assert_open(tool.compare(zeros, small), "--atol")
        assert_match(tool.compare(small, zeros, "--atol", "1e-4"))
        assert tool.compare(small, close)["obligations"] == {"agree": 1, "differ": 0, "open": 0}

    @pytest.mark.parametrize("scale", [1, 40, 3000])
    @pytest.mark.parametrize(
        "printed", [repr, str, lambda a: str(torch.from_numpy(a)), lambda a: "\n".join(map(str, a))]
    )
    def test_a_printout_of_float16_is_read_as_one(self, tool, tmp_path, printed, scale):
        values = (X[0, 0] * scale).half().numpy()
        np.save(tmp_path / "values", values)
        (tmp_path / "values.txt").write_text(printed(values))
        assert_match(tool.compare(tmp_path / "values.npy", tmp_path / "values.txt"))
        values[np.abs(values).argmax()] *= 1.002
        np.save(tmp_path / "values", values)
        assert tool.compare(tmp_path / "values.npy", tmp_path / "values.txt")["verdict"] == "diverged"
