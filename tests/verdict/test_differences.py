"""Every finding shows its two sides, and each difference between them is tried as the cause."""

import pytest
import torch
import torchvision
from networks import Apply, ramp, seeded
from small_programs import X, calls, ending, only_finding, shown
from torch import nn
from torch.nn import functional

PICTURE = X[None]


def between(step):
    return calls(lambda net, x: net.b(step(net.a(x))))


def convolution(first, **options):
    torch.manual_seed(1)
    layer = nn.Conv2d(4, 4, **{"kernel_size": 3, "padding": 1, "bias": False, **options})
    model = nn.Sequential(first, layer, nn.ReLU())
    return lambda: model(PICTURE)


@pytest.mark.parametrize(
    ("reference", "port", "cause", "message", "fix"),
    [
        ({}, {"bias": True}, "weights", "bias is float32[4] here and absent", "leave out bias"),
        ({"groups": 4}, {}, "argument", "groups is 1 here and 4", "set groups to 4"),
        ({}, {"kernel_size": 5, "padding": 2}, "argument", "kernel_size is 5 here and 3", "kernel_size to 3"),
        (
            {"padding": 0},
            {"kernel_size": 5, "padding": 0},
            "argument",
            "kernel_size is 5",
            "kernel_size to 3",
        ),
        ({}, {"padding_mode": "replicate"}, "argument", 'mode is "replicate" here', 'mode to "constant"'),
        ({"padding_mode": "reflect"}, {}, "argument", '"constant" here and "reflect"', 'mode to "reflect"'),
        ({"padding_mode": "reflect"}, {"padding_mode": "circular"}, "argument", '"circular" here', "reflect"),
        ({"padding": "same"}, {"padding": 0}, "argument", "padding is 0 here and 1", "set padding to 1"),
        ({}, {"stride": (1, 2)}, "argument", "stride is [1,2] here and 1", "set stride to 1"),
    ],
)
@pytest.mark.parametrize("first", [nn.Identity(), seeded(nn.Conv2d, 4, 4, 1)], ids=["input", "layer"])
def test_a_layer_that_is_built_otherwise_is_proved(judge, first, reference, port, cause, message, fix):
    finding = only_finding(
        judge(convolution(first, **reference), convolution(first, **port)), "1", cause, message
    )
    assert fix in finding["fix"]


def holding(layer, call):
    first = seeded(nn.Linear, 32, 32)
    model = Apply(lambda x: call(first(x))[0])
    model.first, model.layer = first, layer
    return lambda: model(X)


@pytest.mark.parametrize(
    ("kind", "option", "message"),
    [
        (nn.LSTM, {"batch_first": True}, "batch_first is false here and true"),
        (nn.GRU, {"batch_first": True}, "batch_first is false here and true"),
        (nn.LSTM, {"num_layers": 2}, "num_layers is 1 here and 2"),
        (nn.LSTM, {"bidirectional": True}, "bidirectional is false here and true"),
    ],
)
def test_a_recurrent_layers_setting_is_named(judge, kind, option, message):
    reference, port = seeded(lambda: kind(32, 8, **option)), seeded(kind, 32, 8)
    only_finding(judge(holding(reference, reference), holding(port, port)), "layer", "argument", message)


def attention(heads=4, batch_first=False, written_out=True):
    layer = seeded(lambda: nn.MultiheadAttention(32, heads, batch_first=batch_first))
    return holding(layer, lambda x: layer(x, x, x, need_weights=written_out))


@pytest.mark.parametrize("written_out", [True, False])
@pytest.mark.parametrize(
    ("reference", "port", "message"),
    [
        ({"batch_first": True}, {}, "batch_first differs: your program takes the dimension of size 4"),
        ({}, {"heads": 2}, "heads of 16 channels here, and of 8"),
        ({}, {"heads": 8}, "heads of 4 channels here, and of 8"),
    ],
)
def test_attention_that_is_cut_otherwise_is_one_finding(judge, reference, port, message, written_out):
    report = judge(
        attention(**reference, written_out=written_out), attention(**port, written_out=written_out)
    )
    only_finding(report, "layer", "argument", message)


@pytest.mark.parametrize(
    ("reference", "port", "message"),
    [
        (
            lambda net, x: net.b(net.a(x) - x),
            lambda net, x: net.b(x - net.a(x)),
            "input and other of sub are exchanged",
        ),
        (
            lambda net, x: net.b((x + net.a(x)).relu()),
            lambda net, x: net.b(x + net.a(x).relu()),
            "runs relu, add where",
        ),
        (
            lambda net, x: net.c((y := net.a(x)) + net.b(y)),
            lambda net, x: net.c(x + net.b(net.a(x))),
            "add reads the model's input here",
        ),
    ],
)
def test_the_same_steps_wired_otherwise_are_proved(judge, reference, port, message):
    only_finding(judge(calls(reference), calls(port)), "", "operator", message)


@pytest.mark.parametrize("exchanged", [False, True])
def test_another_overload_is_named_by_its_arguments(judge, exchanged):
    sides = [between(lambda x: x / x.std(0)), between(lambda x: x / x.std(False))]
    finding = only_finding(
        judge(*sides[:: -1 if exchanged else 1]), "", "argument", "std's dim is", "overload"
    )
    by_column, of_all = shown(finding)[:2][:: -1 if exchanged else 1]
    assert "dim=0" in by_column and "correction=1" in by_column
    assert "dim=none" in of_all and "correction=0" in of_all


FUTURE = torch.ones(8, 8, dtype=torch.bool).triu(1)


def fused(mask):
    return lambda x: functional.scaled_dot_product_attention(x, x, x, mask)


def written(masked):
    return lambda x: masked(x @ x.mT * 32**-0.5).softmax(-1) @ x


@pytest.mark.parametrize(
    ("reference", "port", "words"),
    [
        (fused(~FUTURE), written(lambda scores: scores + FUTURE), "-inf where yours is true"),
        (
            written(lambda scores: scores.masked_fill(FUTURE, -torch.inf)),
            fused((~FUTURE).float()),
            "is false",
        ),
        (fused(~FUTURE), fused((~FUTURE).float()), "-inf where yours is false"),
        (fused(~FUTURE), written(lambda scores: scores.masked_fill(~FUTURE, -1e9)), "invert"),
    ],
)
def test_a_mask_with_another_meaning_is_named(judge, reference, port, words):
    finding = only_finding(judge(between(reference), between(port)), "", "argument", "mask")
    assert words in finding["fix"]


BOXES = torch.tensor([[0.0, 0, 4, 4], [1, 1, 5, 5], [0, 2, 4, 7], [9, 1, 20, 6]])


@pytest.mark.parametrize(
    ("step", "settings", "message"),
    [
        (
            lambda y, it: y[torchvision.ops.nms(BOXES, y[:, 0, 0], it)],
            (0.5, 0.1),
            "iou_threshold is 0.1 here and 0.5",
        ),
        (
            lambda y, it: torchvision.ops.roi_align(y[None], [BOXES], 2, aligned=it),
            (True, False),
            "aligned is false",
        ),
    ],
)
def test_the_argument_of_a_custom_operator_is_named_and_not_proved(judge, step, settings, message):
    sides = [ending(lambda y, it=it: step(y, it)) for it in settings]
    only_finding(judge(*sides), "", "argument", message, proved=False)


def test_spellings_and_defaults_are_no_difference(judge):
    def reference(x):
        pooled = functional.max_pool2d(functional.pad(x, (1, 1, 1, 1), "reflect"), 3, 1)
        return (functional.avg_pool2d(pooled, 1).softmax(-1) * 2).std(-1, keepdim=True) * x.sin()

    def port(x):
        pooled = functional.max_pool2d(torch.ops.aten.reflection_pad2d(x, [1, 1, 1, 1]), [3, 3], [1, 1])
        return (2 * functional.avg_pool2d(pooled, 1, 1).softmax(2)).std(2, True, True) * x.sin()

    def prepared(step, last):
        model = seeded(nn.Linear, 32, 2)
        return lambda: model(last(step(X)))

    (finding,) = judge(prepared(reference, torch.tanh), prepared(port, torch.erf))["findings"]
    assert shown(finding)[:3] == [
        "8 equal steps: pad, max_pool2d, avg_pool2d, softmax, mul, std, sin, mul",
        "tanh(input=float32[4,8,32])",
        "erf(input=float32[4,8,32])",
    ]


GRID = ramp((1, 8, 32, 2)) * 1.2


@pytest.mark.parametrize(
    ("reference", "port", "words"),
    [
        (
            lambda x: functional.grid_sample(x[None], GRID, align_corners=False)[0],
            lambda x: functional.grid_sample(x[None], GRID, padding_mode="border", align_corners=False)[0],
            'padding_mode is "border" here and "zeros"',
        ),
        (
            lambda x: x * functional.mse_loss(x, X),
            lambda x: x * functional.mse_loss(x, X, reduction="sum"),
            'reduction is "sum" here and "mean"',
        ),
        (lambda x: x * 9, lambda x: (x * 9).to(torch.int32).float(), "dtype=int32"),
    ],
)
def test_enums_are_words(tool, record, reference, port, words):
    traces = record(between(reference)), record(between(port))
    assert words in tool("compare", *traces).stdout
    listing = tool("show", traces[1], "--operators").stdout
    assert not any(
        f"{name}={digit}" in listing for name in ("dtype", "_mode", "reduction") for digit in range(10)
    )


def test_an_unknown_cause_shows_both_sides(tool, record):
    def reference(x):
        return functional.layer_norm(x, [32], eps=1e-5)

    def port(x):
        centred = x - x.median(-1, keepdim=True).values
        return centred / (centred.abs().mean(-1, keepdim=True) + 0.5)

    traces = record(between(reference)), record(between(port))
    finding = only_finding(tool.compare(*traces), "", "unknown", proved=False)
    printed = tool("compare", *traces).stdout
    assert (
        "  - layer_norm(input=float32[4,8,32], normalized_shape=[32], weight=none, bias=none, eps=1e-05)"
        in printed
    )
    assert "  + add(input=float32[4,8,1], other=0.5, alpha=1)" in printed
    assert all(line in printed for line in shown(finding)) and "  fix " not in printed


def test_a_wrong_weight_shows_its_worst_element(judge):
    model = seeded(nn.Linear, 32, 4)
    weight = model.weight.detach().t().contiguous()
    weight[5, 2] = 7
    port = Apply(lambda x: x @ weight + model.bias)
    (finding,) = judge(lambda: model(X), lambda: port(X))["findings"]
    assert shown(finding)[:2] == [
        f"linear(weight=float32[4,32] with {model.weight[2, 5].item():.7g} at [2,5], ...)",
        "linear(weight=float32[32,4] with 7 at [5,2], ...)",
    ]
