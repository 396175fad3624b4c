"""Where rounding ends and a mistake begins."""

import pytest
import torch
from networks import image, ramp, seeded
from product import faults
from torch import nn
from torch.nn import functional


class Layers(nn.Module):
    """Two linear layers, with any code between them."""

    def __init__(self, between=torch.relu, after=lambda x: x):
        super().__init__()
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)
        self.between, self.after = between, after

    def forward(self, x):
        return self.after(self.second(self.between(self.first(x))))


def calling(model, x=None):
    x = ramp((4, 8, 32)) if x is None else x
    return lambda: model(x)


def norm_by_hand(x, eps=1e-5):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt((centred * centred).mean(-1, keepdim=True) + eps)


def attention_by_hand(x, scale=32**-0.5, dim=-1):
    future = torch.ones(8, 8, dtype=torch.bool).triu(1)
    return ((x * scale) @ x.transpose(1, 2)).masked_fill(future, -1e9).softmax(dim) @ x


def layer_norm(x):
    return functional.layer_norm(x, [32])


def attention(x):
    return functional.scaled_dot_product_attention(x, x, x, is_causal=True)


@pytest.mark.parametrize(
    ("reference", "port"),
    [
        (layer_norm, norm_by_hand),
        (norm_by_hand, layer_norm),
        (attention, attention_by_hand),
        (attention_by_hand, attention),
        (functional.gelu, lambda x: 0.5 * x * (1 + torch.erf(x * 0.70710678))),
        (lambda x: x / torch.sqrt(x * x + 1), lambda x: x * torch.rsqrt(x.pow(2) + 1)),
        (lambda x: (x * 2).tanh() + (x * 3).sin(), lambda x: (3 * x).sin() + (2 * x).tanh()),
        (lambda x: x.softmax(-1), lambda x: (x + 5).softmax(2)),
        (lambda x: functional.dropout(x, 0.1, False), lambda x: functional.dropout(x, 0.5, False)),
    ],
)
def test_another_way_to_say_the_same_matches(judge, reference, port):
    report = judge(calling(seeded(Layers, reference)), calling(seeded(Layers, port)))
    assert (report["verdict"], report["findings"], report["warnings"]) == ("match", [], [])


@pytest.mark.parametrize(
    ("reference", "port", "cause", "words"),
    [
        (layer_norm, lambda x: norm_by_hand(x, 1e-6), "argument", "eps is 1e-06 here and 1e-05"),
        (attention, lambda x: attention_by_hand(x, scale=1 / 32), "argument", "scale is 0.03125 here"),
        (attention, lambda x: attention_by_hand(x, dim=-2), "argument", "dim is -2 here"),
        (torch.relu, lambda x: x, "operator", "the reference runs relu here"),
        (torch.relu, torch.tanh, "operator", "runs tanh where the reference runs relu"),
        (lambda x: x.transpose(1, 2).reshape(4, 8, 32), lambda x: x, "layout", "permute"),
        (lambda x: x.abs().sqrt(), torch.sqrt, "non-finite", "sqrt makes the first NaN in your program"),
    ],
)
def test_a_mistake_between_layers_is_proved(judge, reference, port, cause, words):
    (finding,) = judge(calling(seeded(Layers, reference)), calling(seeded(Layers, port)))["findings"]
    assert (finding["module"], finding["cause"], finding["proved"]) == ("", cause, True)
    assert words in finding["message"]


@pytest.mark.parametrize("extra", [lambda x: x.softmax(-1), lambda x: x * 1.001, lambda x: x.flip(0)])
def test_a_step_after_the_last_layer_is_never_a_match(judge, extra):
    plain, longer = calling(seeded(Layers)), calling(seeded(Layers, torch.relu, extra))
    assert [module for module, _ in faults(judge(plain, longer))] == [""]
    assert [module for module, _ in faults(judge(longer, plain))] == [""]


def test_permuted_weights_that_a_later_layer_undoes_heal(judge):
    port, order = seeded(Layers), torch.randperm(32)
    port.first.weight.data, port.first.bias.data = port.first.weight[order], port.first.bias[order]
    assert faults(judge(calling(seeded(Layers)), calling(port))) == [("first", "weights")]
    port.second.weight.data = port.second.weight[:, order]
    assert judge(calling(seeded(Layers)), calling(port))["verdict"] == "match"


def test_a_mistake_is_seen_beside_a_mask(judge):
    mask = torch.zeros(32).masked_fill(torch.arange(32) > 20, -1e9)
    reference = seeded(Layers, lambda x: torch.add(mask, x, alpha=1).softmax(-1))
    port = seeded(Layers, lambda x: torch.add(mask, x, alpha=1.01).softmax(-1))
    assert faults(judge(calling(reference), calling(port))) == [("", "argument")]


def test_cancellation_is_not_a_kernel_fault(judge):
    reference = seeded(Layers, lambda x: (x + 3000).var(-1, keepdim=True, correction=0) * x)
    port = seeded(
        Layers, lambda x: ((x + 3000).square().mean(-1, True) - (x + 3000).mean(-1, True).square()) * x
    )
    report = judge(calling(reference), calling(port))
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])


def test_a_tie_that_rounding_flips_is_no_finding(judge):
    model = seeded(Layers, torch.relu, lambda x: x.argmax(-1))
    model.second.weight.data[:] = model.second.weight[0]
    model.second.bias.data[:] = 0
    model.second.weight.data += 3e-8 * torch.randn(32, 32)
    x = ramp((64, 32))
    report = judge(calling(model, x), calling(model, x * (1 + 2e-7)))
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert [warning["cause"] for warning in report["warnings"]] == ["near-tie"]


def test_random_numbers_are_no_finding_and_no_match(judge):
    noisy = calling(seeded(Layers, lambda x: x + torch.randn_like(x)))
    report = judge(noisy, noisy)
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert [warning["cause"] for warning in report["warnings"]] == ["random"]


def test_warm_up_calls_are_skipped(judge):
    model = seeded()
    report = judge(
        lambda: [model(torch.randn(2, 3, 40, 40)), model(image())],
        lambda: [model(torch.zeros(1, 3, 9, 9)), model(torch.rand(2, 3, 40, 40)), model(image())],
    )
    assert (report["verdict"], [output["run"] for output in report["outputs"]]) == ("match", [1])
    assert "skipped as warm-up or extra: run 0, 1 of the candidate" in report["notes"]


def test_a_result_that_changes_after_warm_up_is_found(judge):
    model, port = seeded(), seeded()

    def drifts():
        port(image())
        port.head.weight.data *= 1.01
        port(image())

    assert faults(judge(calling(model, image()), drifts)) == [("head", "weights")]


def test_unrelated_models_never_match(judge):
    assert judge(calling(seeded(), image()), calling(seeded(Layers)))["verdict"] != "match"
    assert judge(calling(seeded(Layers)), calling(seeded(), image()))["verdict"] != "match"


def test_plain_tensor_code_is_a_reference_too(judge):
    model = seeded(Layers)
    a, b = model.first.weight.detach().clone(), model.second.weight.detach().clone()

    def program(activation):
        return lambda: functional.linear(activation(functional.linear(ramp((4, 32)), a)), b)

    assert judge(program(torch.relu), program(lambda x: x.clamp(min=0)))["verdict"] == "match"
    assert faults(judge(program(torch.relu), program(torch.tanh))) == [("", "operator")]


def test_an_operator_with_side_effects_is_not_replayed(tool, record, tmp_path):
    scratch = tmp_path / "made-by-from_file"

    def maps_a_file(gain):
        return lambda x: x * gain + torch.from_file(str(scratch), shared=True, size=32)

    traces = [record(calling(seeded(Layers, maps_a_file(gain)))) for gain in (1, 2)]
    scratch.unlink()
    report = tool.compare(*traces)
    assert faults(report) == [("", "argument")]
    assert any(note.startswith("aten::from_file is not replayed") for note in report["notes"])

    def only_one_side(x):
        return torch.from_file(str(scratch), shared=True, size=32) + x.tanh()

    other = record(calling(seeded(Layers, only_one_side)))
    scratch.unlink()
    for pair in ((traces[0], other), (other, record(calling(seeded(Layers))))):
        assert tool.compare(*pair)["verdict"] == "diverged"
    assert not scratch.exists()


def test_a_custom_operator_is_judged_by_error_growth(judge):
    gain = [1.0]

    @torch.library.custom_op("layerdiff_tests::squash", mutates_args=())
    def squash(x: torch.Tensor) -> torch.Tensor:
        return x.tanh() * gain[0]

    model = calling(seeded(Layers, torch.ops.layerdiff_tests.squash))
    report = judge(model, lambda: (gain.insert(0, 1.001), model()))
    (finding,) = report["findings"]
    assert (finding["op"], finding["cause"], finding["proved"]) == (
        "layerdiff_tests::squash",
        "unknown",
        False,
    )
    assert any("judged by the growth of error" in note for note in report["notes"])
