"""A proof is of the change that the finding states, and a fix comes only with one."""

import copy
import warnings

import pytest
import torch
from networks import ramp, seeded
from small_programs import OTHER, X, base, calls, leaky, only_finding
from torch import nn
from torch.nn import functional


def clamped(clamp, reader):
    def body(net, x):
        y = net.a(x)
        return clamp(y, -0.5, 0.5), reader(net, y)

    return calls(body)


@pytest.mark.parametrize(
    "reader",
    [lambda net, y: net.b(y), lambda net, y: y.maximum(X), lambda net, y: y[0].t().exp(), lambda net, y: y],
)
def test_a_step_in_place_is_not_taken_for_an_extra_one(judge, reader):
    plain, in_place = clamped(torch.clamp, reader), clamped(torch.clamp_, reader)
    finding = only_finding(judge(plain, in_place), "", "operator", "your program runs clamp_ in place")
    assert finding["fix"].startswith("use clamp,")
    only_finding(judge(in_place, plain), "", "operator", "the reference runs clamp_ in place")


class Loop(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.embed, self.cell, self.head = nn.Linear(32, 8), nn.GRUCell(8, 8), nn.Linear(8, 2)
        self.ending, self.rounds = ending, None

    def forward(self, x):
        steps, states = self.embed(x), [torch.zeros(8, 8)]
        total = states[0]
        for time in range(self.rounds or x.size(0)):
            states.append(self.cell(steps[time], states[-1]).tanh())
            total = total + states[-1] if self.ending == "sum" else states[-1]
        return self.head(torch.stack(states[1:]) if self.ending == "stack" else total)


@pytest.mark.parametrize("ending", ["last", "sum", "stack"])
@pytest.mark.parametrize("traced_on", [2, 3])
def test_a_loop_that_tracing_unrolled_is_counted(judge, ending, traced_on):
    model = seeded(Loop, ending)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(model, X[:traced_on])
    report = judge(lambda: model(X), lambda: traced(X))
    assert "script" in only_finding(report, "cell", "operator", f"runs {traced_on} times here and 4")["fix"]


def test_a_loop_that_runs_too_long_is_counted(judge):
    model, port = seeded(Loop, "last"), seeded(Loop, "last")
    model.rounds = 2
    only_finding(judge(lambda: model(X), lambda: port(X)), "cell", "operator", "runs 4 times here and 2")


def test_two_calls_on_one_line_are_no_loop(judge):
    reference = calls(lambda net, x: net.c(net.b(net.a(x).relu()).relu()))
    only_finding(
        judge(reference, calls(lambda net, x: net.c(base(net, x)))), "", "operator", "runs relu here"
    )


def test_state_is_named_on_the_side_that_keeps_it(judge):
    leak = only_finding(
        judge(calls(base, X, OTHER), calls(leaky, X, OTHER)), "", "operator", "your program goes on"
    )
    lost = only_finding(
        judge(calls(leaky, X, OTHER), calls(base, X, OTHER)), "", "operator", "the reference goes on"
    )
    assert (leak["fix"].split()[0], lost["fix"].split()[0]) == ("reset", "keep")


def fed(prepare):
    """A model on whatever `prepare` makes, of any size."""
    model = seeded(
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 2))
    )
    return lambda: model(prepare())


def spectrum(**options):
    wave = ramp((3, 400)) * ramp((3, 400), 1).flip(1).exp()
    return fed(
        lambda: (
            torch.stft(wave, 64, window=torch.hann_window(64), return_complex=True, **options).abs().mT[None]
        )
    )


def test_an_stft_that_is_not_centred_is_no_crop(judge):
    finding = only_finding(
        judge(spectrum(), spectrum(center=False)), "<input>", "input-shape", "centres the frames"
    )
    assert "crop" not in finding["fix"]
    only_finding(judge(spectrum(center=False), spectrum()), "<input>", "input-shape", "your program centres")
    only_finding(
        judge(spectrum(), spectrum(pad_mode="constant")), "<input>", "input-values", 'mode is "constant"'
    )


PHOTO = (ramp((1, 3, 24, 48)) * ramp((1, 3, 24, 48), 1).flip(2) + 1) / 2


def letterbox(size=(24, 24), picture=(12, 24), top=6, colour=(0.5, 0.5, 0.5), mode="bilinear"):
    """Made before the recording, as if by OpenCV."""
    canvas = torch.tensor(colour).view(1, 3, 1, 1).repeat(1, 1, *size)
    canvas[..., top : top + picture[0], : picture[1]] = functional.interpolate(PHOTO, picture, mode=mode)
    return fed(lambda: canvas)


@pytest.mark.parametrize(
    ("port", "cause", "message", "proved"),
    [
        (
            {"colour": (0.5, 0.0, 0.0)},
            "input-values",
            "padding around the picture is (0.5, 0, 0) here and 0.5",
            True,
        ),
        ({"top": 0}, "input-values", "corner is at row 0, column 0 here and at row 6", True),
        ({"size": (16, 24), "top": 2}, "input-shape", "size is 16 x 24 here and 24 x 24", True),
        ({"size": (32, 32), "picture": (16, 32), "top": 8}, "input-shape", "16 x 32 here and 12 x 24", False),
        (
            {"colour": (0.0, 0.0, 0.0), "mode": "nearest"},
            "input-values",
            "padding around the picture is 0",
            False,
        ),
        ({"mode": "nearest"}, "input-values", "input values differ", False),
    ],
)
def test_a_letterbox_is_proved_only_with_the_same_picture(judge, port, cause, message, proved):
    only_finding(judge(letterbox(), letterbox(**port)), "<input>", cause, message, proved=proved)


def test_a_resize_in_libtorch_is_proved(judge):
    def resized(**options):
        return fed(lambda: functional.interpolate(PHOTO, (20, 20), **options) * 2 - 1)

    reference = resized(mode="bilinear")
    only_finding(
        judge(reference, resized(mode="nearest")), "<input>", "input-values", "runs upsample_nearest2d"
    )
    only_finding(
        judge(reference, resized(mode="bilinear", align_corners=True)), "<input>", "input-values", "align_c"
    )


def test_another_window_is_no_normalisation(judge):
    def windowed(periodic):
        return fed(lambda: PHOTO * torch.hamming_window(48, periodic))

    only_finding(judge(windowed(True), windowed(False)), "<input>", "input-values", "periodic is false")


class Rotary(nn.Module):
    def __init__(self, form, base):
        super().__init__()
        self.first, self.last, self.form, self.base = nn.Linear(32, 32), nn.Linear(32, 32), form, base
        self.register_buffer("frequencies", self.computed())
        angles = torch.arange(20.0).outer(self.frequencies)
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))
        self.register_buffer("cos", angles.repeat(1, 2).cos())
        self.register_buffer("sin", angles.repeat(1, 2).sin())

    def computed(self):
        return 1 / self.base ** (torch.arange(0, 32, 2) / 32)

    def forward(self, x):
        x = self.first(x)
        if self.form == "complex":
            turned = torch.view_as_complex(x.unflatten(2, (16, 2))) * self.turns[:8]
            return self.last(torch.view_as_real(turned).flatten(2))
        cos, sin = self.cos[:8], self.sin[:8]
        if self.form != "tables":
            angles = torch.arange(8.0).outer(self.frequencies if self.form == "stored" else self.computed())
            cos, sin = angles.repeat(1, 2).cos(), angles.repeat(1, 2).sin()
        return self.last(x * cos + torch.cat([-x[..., 16:], x[..., :16]], -1) * sin)


@pytest.mark.parametrize(
    "forms",
    [(form, form) for form in ("stored", "tables", "complex", "computed")]
    + [("stored", "tables"), ("tables", "computed"), ("computed", "stored"), ("stored", "computed")],
)
def test_another_rotary_base_is_no_wrong_weight(judge, forms):
    model, port = seeded(Rotary, forms[0], 500_000), seeded(Rotary, forms[1], 10_000)
    only_finding(judge(lambda: model(X), lambda: port(X)), "", "argument", "is 10000 here and 500000")


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("normed", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
@pytest.mark.parametrize("held", ["stale", "direction", "right"])
@pytest.mark.parametrize("first", [nn.Linear, nn.Identity])
def test_a_weight_that_weight_norm_computes_is_a_weight(judge, normed, held, first):
    port = seeded(lambda: nn.Sequential(first(32, 32), nn.Conv1d(8, 8, 3), nn.ReLU(), nn.Linear(30, 2)))
    model = copy.deepcopy(port)
    gain, direction = (weight.data for weight in list(normed(model[1]).parameters())[1:])
    gain *= 1.5
    direction += 0.02 * ramp(direction.shape)
    if held != "stale":
        port[1].weight.data = (
            direction.clone() if held == "direction" else torch._weight_norm(direction, gain, 0)
        )
    report = judge(lambda: model(X), lambda: port(X))
    if held == "right":
        assert (report["verdict"], report["warnings"]) == ("match", [])
    else:
        assert "_weight_norm" in only_finding(report, "1", "weights", "_weight_norm")["fix"]


def test_a_view_is_not_put_down_to_a_rewritten_step(judge):
    reference = calls(lambda net, x: net.b(net.a(x[0, :, None].expand(8, 8, 32)).relu().transpose(0, 1)))
    port = calls(lambda net, x: net.b(net.a(x[0, :, None].expand(8, 8, 32)).clamp(min=0)))
    only_finding(judge(reference, port), "", "layout")


def test_a_small_mistake_after_a_large_one_stays_its_own(judge):
    model, port = (seeded(lambda: nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32))) for _ in range(2))
    port[0].weight.data *= 2
    port[1].eps = 1.3e-5
    report = judge(lambda: model(X), lambda: port(X), "--allow", "weights")
    only_finding(report, "1", "argument", "eps is")


def test_values_in_another_order_get_the_step_that_moved_them(judge):
    rolled = calls(lambda net, x: net.b(net.a(x).roll(1, 2).relu()))
    assert (
        only_finding(judge(calls(base), rolled), "", "layout", "runs roll here")["fix"] == "remove the roll"
    )


def test_an_overflow_is_proved_only_where_the_reference_has_more_range(judge):
    def softmax(function, dtype=torch.float32):
        return calls(lambda net, x: function((net.a(x) * 400).to(dtype)))

    def plainly(scores):
        return (powers := scores.exp()) / powers.sum(-1, True)

    wider = only_finding(
        judge(softmax(plainly, torch.float64), softmax(plainly)), "", "non-finite", "exp makes"
    )
    assert wider["fix"] == "compute exp in float64, as the reference does"
    builtin = softmax(lambda scores: scores.softmax(-1))
    assert (
        only_finding(judge(builtin, softmax(plainly)), "", "non-finite", "exp makes")["fix"]
        == "run softmax there"
    )
    report = judge(builtin, softmax(lambda scores: (powers := scores.exp()) / (powers.sum(-1, True) + 1)))
    assert "overflow" in only_finding(report, "", "non-finite", "exp makes", proved=False)["hint"]
