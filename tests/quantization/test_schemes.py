"""Correct quantised ports."""

import copy

import pytest
import torch
from product import faults
from torch import nn
from torch.ao import quantization
from torch.ao.quantization.quantize_fx import fuse_fx

from quantization.ports import SCHEMES, Cnn, Transformer, dynamic, seeded, static_int8

ALLOW = "--allow", "quantization"


def assert_only_quantized(report):
    assert (report["verdict"], report["findings"], report["doubts"]) == ("match", [], [])
    [warning] = report["warnings"]
    assert warning["cause"] == "quantization"
    return warning


@pytest.mark.parametrize(
    ("scheme", "words"),
    [
        ("static", "weights to int8 per channel (4 modules), activations to int8"),
        ("dynamic", "activations to int8 dynamically (9 modules)"),
        ("int4", "weights to int4 in groups of 32 (9 modules)"),
        ("Int4Kernel", "weights to int4 in groups of 32 (9 modules)"),
        ("simulated", "weights to int4 in groups of 16 (9 modules)"),
        *(
            (name, "weights to int8 per channel (9")
            for name in ("Int8", "ScaledLate", "Int8Kernel", "IntegerProduct", "StaticProduct")
        ),
        *(
            (name, "weights to float8 (9 modules), activations to float8")
            for name in ("Float8", "Float8Kernel")
        ),
        *((name, "quantises activations to int8 (") for name in ("Pair", "Fake", "Decomposed", "ByHand")),
    ],
)
def test_a_scheme_is_named_once_and_can_be_allowed(tool, record, scheme, words):
    if scheme == "Int4Kernel" and torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("its packing is known for AVX2 and AVX-512 alone")
    kind, quantize = SCHEMES[scheme]
    model, x, batches = seeded(kind)
    port = quantize(model, batches)
    traces = record(lambda: model(x)), record(lambda: port(x))
    report = tool.compare(*traces, *ALLOW)
    assert words in assert_only_quantized(report)["message"]
    error = ((port(x) - model(x)).norm() / model(x).norm()).item()
    assert report["outputs"][0]["rel_l2"] == pytest.approx(error, rel=1e-3)
    assert float(report["warnings"][0]["message"].split()[-1]) == pytest.approx(error, rel=0.06)
    assert [cause for _, cause in faults(tool.compare(*traces))] == ["quantization"]


@pytest.mark.parametrize("shape", [(24, 64), (2, 12, 64)], ids=str)
@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name not in ("static", "Int4Kernel")])
def test_a_first_layers_rounded_input_is_no_weight(judge, scheme, shape):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32)).requires_grad_(False)
    x, *batches = torch.randn(5, *shape).clamp(-3, 3)
    port = SCHEMES[scheme][1](model, batches)
    assert_only_quantized(judge(lambda: model(x), lambda: port(x), *ALLOW))
    port[1] = nn.LeakyReLU()
    assert faults(judge(lambda: model(x), lambda: port(x), *ALLOW)) == [("1", "operator")]


def test_recording_changes_no_bit_and_the_reference_may_be_the_quantised_side(tool, record):
    model, x, batches = seeded(Cnn)
    port, results = static_int8(model, batches), []
    quantized = record(lambda: results.append(port(x)))
    assert torch.equal(results[0], port(x))
    warning = assert_only_quantized(tool.compare(quantized, record(lambda: model(x)), *ALLOW))
    assert warning["message"].startswith("the reference quantises")


def test_two_sides_that_quantise_alike_match_and_another_scale_is_named(judge):
    model, x, batches = seeded(Cnn)
    port = static_int8(model, batches)
    traced = torch.jit.trace(port, x)
    report = judge(lambda: port(x), lambda: traced(x))
    assert (report["verdict"], report["warnings"]) == ("match", [])
    other = copy.deepcopy(port)
    other.conv2.scale *= 1.01
    assert faults(judge(lambda: port(x), lambda: other(x))) == [("conv2", "argument")]


@pytest.mark.parametrize("scheme", ["Int8", "ScaledLate", "Int8Kernel", "int4"])
def test_levels_in_a_bfloat16_model_match(judge, scheme):
    model, x, batches = seeded(Transformer)
    port = copy.deepcopy(SCHEMES[scheme][1](model, batches)).bfloat16()
    report = judge(lambda: model(x), lambda: port(x), *ALLOW, "--allow", "precision")
    assert report["verdict"] == "match"
    assert {warning["cause"] for warning in report["warnings"]} == {"precision", "quantization"}


@pytest.mark.parametrize("scheme", ["static", "dynamic", "simulated"])
def test_the_quantised_call_counts_and_not_a_float_one_on_the_same_input(judge, scheme):
    kind, quantize = SCHEMES[scheme]
    model, x, batches = seeded(kind)

    def whole_job():
        model(x)
        quantize(model, [x, batches[0]])(x)

    assert [cause for _, cause in faults(judge(lambda: model(x), whole_job))] == ["quantization"]


def test_folding_a_norm_at_start_up_is_no_call(judge):
    model, x, batches = seeded(Cnn)

    def folded():
        port = fuse_fx(copy.deepcopy(model))
        port(batches[0]), port(x)

    assert judge(lambda: model(x), folded)["verdict"] == "match"


def test_rounding_pixels_is_no_quantisation(judge):
    model, x, _ = seeded(Cnn)
    pixels = (x * 50 + 128).clamp(0, 255)
    rounded = pixels.round()
    report = judge(lambda: model(rounded / 255), lambda: model(pixels.round() / 255))
    assert (report["verdict"], report["warnings"]) == ("match", [])


def test_a_model_with_no_layer_to_name_is_still_found_to_quantise(judge):
    class Plain(nn.Module):
        def forward(self, x):
            return x.square()

    class Rounding(nn.Module):
        def forward(self, x):
            x = torch.fake_quantize_per_tensor_affine(x, 0.05, 0, -128, 127)
            return x * x

    x = seeded(Cnn)[1]
    assert faults(judge(lambda: Plain()(x), lambda: Rounding()(x))) == [("", "quantization")]


class Several(nn.Module):
    def __init__(self):
        super().__init__()
        self.line, self.norm = nn.Conv1d(4, 8, 3, 2, 1), nn.BatchNorm2d(8)
        self.spread, self.act = nn.ConvTranspose2d(8, 8, 3, 2), nn.Hardswish()
        self.groups, self.clip = nn.GroupNorm(2, 8), nn.ReLU6()
        self.tokens, self.head = nn.LayerNorm(16), nn.Linear(16, 8)

    def forward(self, x):
        x = self.act(self.spread(self.norm(self.line(x).view(2, 8, 4, 4))))
        x = torch.cat([self.clip(self.groups(x)), x * 2], 1)
        return self.head(self.tokens(x.flatten(2).transpose(1, 2))).sigmoid()


def test_other_static_operators_match(judge):
    torch.manual_seed(0)
    model, x = Several().eval(), torch.randn(2, 4, 32)
    port = static_int8(model, [x, torch.randn(2, 4, 32)])
    assert_only_quantized(judge(lambda: model(x), lambda: port(x), *ALLOW))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell])
def test_a_dynamic_recurrence_matches(judge, kind):
    torch.manual_seed(0)
    model, x = (
        nn.Sequential(kind(16, 16)).eval(),
        torch.randn(5, 16) if "Cell" in kind.__name__ else torch.randn(5, 2, 16),
    )
    port = quantization.quantize_dynamic(model, {kind})
    assert_only_quantized(judge(lambda: model(x), lambda: port(x), *ALLOW))


@pytest.mark.parametrize("as_number", [False, True])
def test_tokens_that_the_noise_changes_are_no_mistake(judge, as_number):
    model, _, batches = seeded(Transformer)
    port, chosen = SCHEMES["simulated"][1](model, batches), []
    prompts = torch.arange(80).view(-1, 1)
    x = prompts[model(prompts).argmax(-1) != port(prompts).argmax(-1)][:, None]

    def generate(net):
        ids = x[:1]
        for _ in range(4):
            best = net(ids)[:, -1:].argmax(-1)
            ids = torch.cat([ids, torch.tensor([[best.item()]]) if as_number else best], 1)
        chosen.append(ids.tolist())

    report = judge(lambda: generate(model), lambda: generate(port), *ALLOW)
    assert chosen[0] != chosen[1]
    assert (report["verdict"], report["findings"]) == ("inconclusive" if as_number else "match", [])


@torch.library.custom_op("quantization_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


def test_an_operator_that_cannot_be_run_again_leaves_a_doubt(judge):
    model, x, batches = seeded(Transformer)
    model.blocks[0].act.forward = lambda x: halve(x)
    port = dynamic(model, batches)
    report = judge(lambda: model(x), lambda: port(x), *ALLOW)
    assert (report["verdict"], report["findings"]) == ("inconclusive", [])
    assert "halve, which could not be run again" in report["doubts"][0]


@pytest.mark.parametrize(
    ("scheme", "module"),
    [("static", "stem"), ("static", "conv2"), ("simulated", "head"), ("IntegerProduct", "blocks.0.up")],
)
def test_a_recording_of_some_modules_gives_no_alarm_and_no_figure(tool, record, scheme, module):
    kind, quantize = SCHEMES[scheme]
    model, x, batches = seeded(kind)
    port = quantize(model, batches)
    reference, candidate = (
        [record(lambda net=net: net(x), modules=modules) for modules in (None, [module])]
        for net in (model, port)
    )
    for pair in (reference[1], candidate[0]), (reference[0], candidate[1]), (reference[1], candidate[1]):
        report = tool.compare(*pair, *ALLOW)
        assert (report["verdict"], report["findings"]) == ("inconclusive", [])
        assert "trace lacks some values" in report["doubts"][0]
        assert "moves its output" not in str(report["warnings"])


def test_the_sensitivity_is_each_modules_own_effect(tool, record):
    model, x, batches = seeded(Transformer)
    port = SCHEMES["int4"][1](model, batches)
    traces = record(lambda: model(x)), record(lambda: port(x))
    ranking = tool.compare(*traces, "--sensitivity")["sensitivity"]
    assert len(ranking) == 9 and ranking == sorted(ranking, key=lambda row: -row["effect"])
    for row in ranking:
        alone = copy.deepcopy(model)
        alone.set_submodule(row["module"], port.get_submodule(row["module"]))
        assert row["effect"] == pytest.approx(
            ((alone(x) - model(x)).norm() / model(x).norm()).item(), rel=0.1
        )
    lines = tool("compare", *traces, "--sensitivity").stdout.splitlines()
    assert [ranking[0]["module"], *(f"{ranking[0][key]:.1e}" for key in ("own_error", "effect"))] in [
        line.split() for line in lines
    ]
    assert "sensitivity" not in tool.compare(*traces)


def test_the_sensitivity_serves_bfloat16(judge):
    model, x, _ = seeded(Transformer)
    port = copy.deepcopy(model).bfloat16()
    report = judge(lambda: model(x), lambda: port(x), "--allow", "precision", "--sensitivity")
    effects = {row["module"]: row["effect"] for row in report["sensitivity"]}
    assert {"embedding", "blocks.0.norm", "blocks.1.act", "head"} <= set(effects)
    assert sum(effect**2 for effect in effects.values()) ** 0.5 == pytest.approx(
        report["outputs"][0]["rel_l2"], rel=0.3
    )
