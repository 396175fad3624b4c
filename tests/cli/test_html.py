"""What the HTML report shows."""

import numpy as np
import pytest
import torch
from networks import image, ramp, seeded
from product import SCENARIOS
from torch import nn
from training.jobs import SGD, Job

PIXEL = """(canvas, [x, y]) => [...canvas.getContext("2d").getImageData(x, y, 1, 1).data.slice(0, 3)]"""
COLOURS = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return [...new Set(Array.from({ length: data.length / 4 }, (_, i) => data.slice(4 * i, 4 * i + 3).join()))];
}"""


def choose(page, name):
    page.fill("#search", name)
    page.locator("#tree").get_by_title(name, exact=True).first.click()
    assert page.text_content("#layer h2") == name


def assert_figures(page, layer):
    def shown(name):
        return float(page.text_content(f"#layer .{name}").split()[0])

    assert shown("max-abs") == pytest.approx(layer["max_abs"], rel=6e-4, abs=0)
    assert shown("rel-l2") == pytest.approx(layer["rel_l2"], rel=6e-4, abs=0)
    assert shown("cosine") == pytest.approx(layer["cosine"], abs=1e-7)
    if not layer["identical"]:
        assert page.text_content(".worst-index") == str(layer["worst"]["index"]).replace(" ", "")
        for side in ("reference", "candidate"):
            assert shown(f"worst-{side}") == pytest.approx(layer["worst"][side], rel=1e-6, abs=0)


def test_the_page_opens_on_the_finding_and_its_figures_are_the_jsons(view, record):
    model = seeded()
    reference = record(lambda: model(image()))
    model.blocks[0].norm.eps = 1e-3
    page, report = view(reference, record(lambda: model(image())))
    (finding,) = report["findings"]
    for text in (finding["module"], finding["message"], finding["proof"], finding["fix"]):
        assert text in page.text_content("#verdict")
    assert page.text_content("#layer h2") == "blocks.0.norm"
    assert page.locator(".operators mark").all_text_contents() == ["eps=1e-05", "eps=0.001"]
    layers = {layer["module"] or "<model>": layer for layer in reversed(report["layers"])}
    own_error = float(page.text_content(".own-error").split()[0])
    assert own_error == pytest.approx(layers["blocks.0.norm"]["own_error"], rel=6e-3)
    for name, layer in layers.items():
        choose(page, name)
        assert_figures(page, layer)
    assert "inherited" in page.text_content("#depth-legend")


def test_a_training_page_has_the_step_and_both_loss_curves(view, record):
    page, _ = view(record(Job("cnn", **SGD)), record(Job("cnn", **{**SGD, "momentum": 0.1})))
    assert "step 1 (update)" in page.text_content("#verdict h1")
    assert page.text_content("#loss-legend") == "the referenceyour programthe step at fault"
    colours = page.eval_on_selector("#loss-chart", COLOURS)
    assert {"37,99,201", "217,115,13"} <= set(colours)


def test_the_sensitivity_chart_can_be_sorted(view, record):
    model = seeded()
    port = seeded().bfloat16()
    page, _ = view(record(lambda: model(image())), record(lambda: port(image().bfloat16())), "--sensitivity")

    def column(number):
        return page.locator(f"#ranking td:nth-child({number})").all_text_contents()

    effects = [float(text) for text in column(3)]
    assert len(effects) > 5 and effects == sorted(effects, reverse=True)
    page.click("#ranking th:nth-child(1) button")
    assert column(1).index("blocks.0.conv") < column(1).index("blocks.1.conv")
    page.click("#ranking th:nth-child(2) button")
    page.click("#ranking th:nth-child(2) button")
    errors = [float(text) for text in column(2)]
    assert errors == sorted(errors)


def test_the_chart_and_the_keyboard_choose_layers(view, record):
    model = seeded()
    trace = record(lambda: model(image()))
    page, _ = view(trace, trace)
    assert "bit-identical" in page.text_content("#verdict h1")
    chart = page.locator("#depth-chart").bounding_box()
    right, middle = chart["x"] + chart["width"] - 20, chart["y"] + chart["height"] / 2
    page.mouse.click(right, middle)
    assert page.text_content("#layer h2") == "<model>"
    page.press("#tree", "ArrowUp")
    assert page.text_content("#layer h2") == "head"
    page.mouse.move(chart["x"] + 60, middle)
    page.mouse.down()
    page.mouse.move(chart["x"] + 60 + 2.5 * (chart["width"] - 72) / 19, middle)
    page.mouse.up()
    page.mouse.click(right, middle)
    assert page.text_content("#layer h2") == "stem.1"


def test_the_figures_show_where_the_error_lies(view, record):
    model, x = seeded(nn.Conv2d, 2, 300, 1), ramp((1, 2, 200, 9))
    reference = record(lambda: model(x))
    x[0, 0, 151, 4] += 5
    page, report = view(reference, record(lambda: model(x)))
    choose(page, "<model>")
    channel = model.weight[:, 0].abs().argmax().item()
    assert page.locator(".profile figcaption").all_text_contents() == [
        f"By channeldimension 1, worst at {channel}",
        "By rowdimension 2, worst at 151",
        "By columndimension 3, worst at 4",
    ]
    assert f"{300 * 200 * 9 - 300:,} elements are equal" in page.text_content(".histograms")
    assert f"[0,{channel},:,:]" in page.text_content("#layer")
    # Two rows share a cell, and the one wrong element is not averaged away.
    difference = page.locator("canvas.map").nth(2)
    assert difference.evaluate(PIXEL, [4, 74]) == [247, 247, 247] != difference.evaluate(PIXEL, [4, 75])
    largest = float(page.locator(".ends span").last.text_content())
    assert largest == pytest.approx(report["layers"][0]["max_abs"], rel=6e-3)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out, self.scale = nn.Linear(8, 48), nn.Linear(16, 8), None

    def forward(self, x):
        query, key, value = self.qkv(x).view(1, -1, 3, 4, 4).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, scale=self.scale)
        return self.out(mixed.transpose(1, 2).flatten(2))


def test_a_fault_between_module_outputs_is_shown_by_head(view, record):
    model, x = seeded(Attention), ramp((1, 6, 8))
    reference = record(lambda: model(x))
    model.scale = 2.0
    page, _ = view(reference, record(lambda: model(x)))
    assert page.text_content("#layer h2") == "<model>:scaled_dot_product_attention"
    assert page.locator(".profile b").all_text_contents() == ["By head", "By position", "By feature"]


def test_a_channel_swap_shows_in_the_pictures(view, record):
    model, x = seeded(), image() / 10
    x[:, 0] += 1
    page, _ = view(record(lambda: model(x)), record(lambda: model(x.flip(1))))
    wanted, got = (canvas.evaluate(PIXEL, [20, 20]) for canvas in page.locator("canvas.picture").all())
    assert wanted[0] > 200 > 60 > wanted[2] and got == wanted[::-1]


def test_an_input_of_another_size_still_shows_both_pictures(view, record):
    model = seeded()
    page, _ = view(record(lambda: model(image())), record(lambda: model(image()[..., 4:36].contiguous())))
    assert [canvas.get_attribute("width") for canvas in page.locator("canvas.picture").all()] == ["40", "32"]
    assert "[2,3,40,32], so no elements correspond" in page.text_content("#layer")


def test_nan_and_inf_are_counted_and_marked(view, record):
    model, x = seeded(nn.Linear, 4, 6), ramp((5, 4))
    reference = record(lambda: model(x))
    model.bias.data[1], model.bias.data[4] = torch.nan, -torch.inf
    page, _ = view(reference, record(lambda: model(x)))
    assert (page.text_content(".nan"), page.text_content(".inf")) == ("0, 5", "0, 5")
    assert "10 values are NaN or Inf on one side only" in page.text_content("#layer")
    marked = [page.locator("canvas.map").nth(1).evaluate(PIXEL, [x, 2]) == [255, 0, 255] for x in range(6)]
    assert marked == [False, True, False, False, True, False]


class Negation(nn.Module):
    def forward(self, x):
        return -x


@pytest.mark.parametrize(
    "value",
    [
        torch.tensor(2.0),
        torch.tensor([1e308, -1e308, 5e-324], dtype=torch.float64),
        torch.full((3, 3), torch.inf),
        torch.tensor([[1 + 2j, 3j], [4, 5j]]),
        torch.arange(70_000),
    ],
    ids=["scalar", "extreme", "infinite", "complex", "long"],
)
def test_unusual_tensors_are_drawn(view, record, value):
    opposite = -value
    model = Negation()
    page, _ = view(record(lambda: model(value)), record(lambda: model(opposite)))
    choose(page, "<model>")
    assert page.locator("canvas.map").count() == 3


def test_each_run_and_model_has_its_own_figures(view, record):
    first, second = seeded(), seeded(nn.Linear, 5, 3)
    reference = record(lambda: [second(first(image(phase))) for phase in (0, 1)])
    second.bias.data += 1
    page, report = view(reference, record(lambda: [second(first(image(phase))) for phase in (0, 1)]))
    assert page.locator("#run option").all_text_contents() == [
        "run 0, Network",
        "run 1, Linear (at fault)",
        "run 2, Network",
        "run 3, Linear (at fault)",
    ]
    assert page.input_value("#run") == "run 1, Linear (at fault)"
    page.select_option("#run", index=3)
    assert_figures(page, report["layers"][-1])


def test_the_page_opens_on_the_rank_at_fault(view, tool, archives, tmp_path):
    script = 'RANK=0 "$0" network weights="$1"; RANK=1 "$0" network weights="$1" eps=$2'
    for name, eps in (("ref", 1e-5), ("port", 0.1)):
        tool.record(tmp_path / name, "sh", "-c", script, SCENARIOS, archives["scripted"], eps)
    page, report = view(tmp_path / "ref", tmp_path / "port")
    assert (page.input_value("#run"), page.locator("#run option").count()) == ("rank 1, run 0 (at fault)", 2)
    assert_figures(page, next(layer for layer in report["layers"] if layer["at_fault"]))


def test_an_inconclusive_page_says_why(view, record, tmp_path):
    model = seeded()
    reference = record(lambda: model(image()))
    candidate = record(lambda: model(image()))
    (events,) = candidate.glob("process-*/events.chunk")
    events.write_bytes(events.read_bytes()[: events.stat().st_size * 2 // 3])
    page, report = view(reference, candidate)
    assert (report["verdict"], page.text_content("#verdict h1")) == ("inconclusive", report["doubts"][0])
    choose(page, "head")
    assert "not compared" in page.text_content("#layer")
    page, _ = view(reference, tmp_path / "absent")
    assert "does not exist" in page.text_content("#verdict h1") and not page.is_visible("#layer")


def test_names_stay_text(view, record):
    names = [
        "</script><script>alert(1)</script>",
        "<!--<script>",
        '"><img src=x onerror=alert(1)>',
        "../x",
        "__proto__",
        "{{data}} \\ é 层",
        "\x1b[2J\n\u202e",
    ]
    model = nn.Sequential()
    for name in names:
        model._modules[name] = type(names[0], (nn.Linear,), {})(2, 2)
    reference = record(lambda: model(torch.ones(2)))
    model[0].bias.data += 1
    page, _ = view(reference, record(lambda: model(torch.ones(2))))
    assert page.text_content("#verdict h1") == f"at {names[0]} ({names[0]}), run 0"
    spelled = [*names[:-1], r"\x1b[2J\x0a\u202e"]
    assert page.locator("#tree .name").all_text_contents()[1:-1] == spelled
    for name in spelled:
        choose(page, name)
    assert page.locator("img, #verdict script, main script").count() == 0


def test_ten_thousand_layers_fit_and_only_those_in_view_are_elements(view, record):
    torch.manual_seed(0)
    blocks = [
        nn.Sequential(*(nn.Linear(16, 16) if i % 2 else nn.Tanh() for i in range(100))) for _ in range(100)
    ]
    model, x = nn.Sequential(*blocks), ramp((2, 8, 16))
    reference = record(lambda: model(x))
    model[97][51].bias.data += 0.1
    page, report = view(reference, record(lambda: model(x)))
    layers = {layer["module"]: layer for layer in report["layers"]}
    assert len(layers) > 10_000
    for name, maps in (("97.51", 3), ("97.52", 3), ("20.20", 0)):
        choose(page, name)
        assert_figures(page, layers[name])
        assert page.locator("canvas.map").count() == maps
    page.fill("#search", "tanh")
    assert page.text_content("#tree-note").startswith("5,000 of")
    assert page.locator("*").count() < 1000


@pytest.mark.slow
def test_past_its_room_the_page_keeps_the_finding_and_says_what_it_left_out(view, record):
    torch.manual_seed(0)
    model = nn.Sequential()
    for i in range(12_000):
        model.add_module(f"{'<' * 60}{i}", nn.Linear(2, 2))
    reference = record(lambda: model(torch.ones(2)))
    model[-9].bias.data += 1
    page, _ = view(reference, record(lambda: model(torch.ones(2))))
    assert page.text_content("#layer h2").endswith("<11991")
    assert "layers are left out" in page.text_content("#tree-note")


def test_tensor_files_get_figures_and_no_operators(view, tool, tmp_path):
    tensors = {"a": ramp((4, 6)).numpy(), "<b>": ramp((2, 5, 7)).numpy(), "c": ramp((3,)).numpy()}
    np.savez(tmp_path / "ref.npz", **tensors, alone=np.ones(2))
    tensors["<b>"][1, 3, 2] += 0.25
    np.savez(tmp_path / "port.npz", **tensors)
    page, report = view(tmp_path / "ref.npz", tmp_path / "port.npz")
    assert (page.text_content("#layer h2"), page.text_content(".worst-index")) == ("<b>", "[1,3,2]")
    assert page.locator(".operators").count() == 0 < page.locator(".profile").count()
    for layer in report["layers"]:
        choose(page, layer["module"])
        assert_figures(page, layer)
        assert page.locator("canvas.map").count() == 3
    choose(page, "alone")
    assert "not compared" in page.text_content("#layer")
    refused = tool("compare", tmp_path / "ref.npz", tmp_path / "port.npz", "--html", tmp_path / "port.npz")
    assert "would overwrite" in refused.stderr and len(np.load(tmp_path / "port.npz")) == 3


def test_a_page_that_cannot_be_written_is_refused(tool, record, tmp_path):
    model = seeded()
    trace = record(lambda: model(image()))
    for path, cause in [
        (trace / "layerdiff.json" / "r.html", "Not a directory"),
        (tmp_path, "the name of a file"),
    ]:
        finished = tool("compare", trace, trace, "--html", path)
        assert (finished.returncode, finished.stdout, cause in finished.stderr) == (2, "", True)
    finished = tool("compare", trace, trace, "--html", "/dev/full")
    assert (finished.returncode, finished.stdout[:5]) == (2, "MATCH")
    assert "No space left" in finished.stderr
