"""The HTML report in a new user's hands, by mouse and by keyboard."""

import decoders
import pytest
import torch
from networks import Apply, image, seeded
from ports.programs import CACHE
from product import SCENARIOS, succeed
from small_programs import X, base, calls
from torch import nn
from torch.nn import functional

AXE = "axe-core@4.14.1"
BY = pytest.mark.parametrize("by", ["mouse", "keyboard"])


def chosen(page):
    return page.text_content("#layer h2")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def search(page, text):
    page.focus("#search")
    page.fill("#search", "")
    page.keyboard.type(text)


def choose(page, name, by):
    search(page, name)
    if by == "mouse":
        page.locator("#tree").get_by_title(name, exact=True).first.click()
    else:
        press(page, "Enter")
    assert chosen(page) == name


def activate(button, by):
    button.click() if by == "mouse" else button.press("Enter")


def marked(page, word="at fault"):
    lines = page.get_by_role("treeitem").filter(has=page.get_by_role("img", name=word, exact=True))
    return [line.get_attribute("title") for line in lines.all()]


@pytest.fixture
def two_faults(record):
    model = seeded()
    reference = record(lambda: [model(image(phase)) for phase in (0, 1)])
    model.blocks[0].norm.eps = 1e-3
    model.head.weight.data *= 2
    return reference, record(lambda: [model(image(phase)) for phase in (0, 1)])


@BY
def test_the_address_keeps_the_layer_the_run_and_the_search(view, two_faults, by):
    page, _ = view(*two_faults)

    def place():
        return (
            chosen(page),
            page.locator("#run").evaluate("it => it.selectedIndex"),
            page.input_value("#search"),
        )

    first = place()
    if by == "mouse":
        page.select_option("#run", index=1)
    else:
        page.press("#run", "ArrowDown")
    choose(page, "stem.1", by)
    link = page.url
    page.reload()
    assert place() == ("stem.1", 1, "stem.1")
    page.go_back()
    assert place()[:2] == ("blocks.0.norm", 1)
    page.go_back()
    assert place() == first == ("blocks.0.norm", 0, "")
    page.go_forward()
    assert place()[1] == 1
    page.goto("about:blank")
    page.goto(link)
    assert place() == ("stem.1", 1, "stem.1")
    page.goto(link.partition("#")[0] + "#run=9&layer=%3Cb%3E&call=x")
    assert place() == first


def test_the_address_tells_the_calls_of_one_module_apart(view, record):
    model = seeded()
    trace = record(lambda: model(image()))
    page, _ = view(trace, trace)
    page.locator("#tree").get_by_title("mix", exact=True).last.click()
    page.reload()
    assert page.get_by_role("treeitem", selected=True).locator(".name").text_content() == "call 2"


def by_hand(x):
    for _ in range(30):
        x = (x * 1.01).tanh()
    return x


@BY
@pytest.mark.parametrize(
    ("port", "label", "theirs"),
    [
        (lambda net, x: net.b(net.a(x).relu().sin()), "<model>:input of linear", "relu"),
        (lambda net, x: net.b(by_hand(net.a(x))), "<model>:input of linear", "relu"),
        (lambda net, x: net.b(net.a(x)), "<model>:input of linear", "relu"),
        (lambda net, x: base(net, x) * 2, "<model>", "linear"),
    ],
)
def test_the_faulty_row_has_the_findings_name_and_the_references_operators(
    view, record, port, label, theirs, by
):
    page, report = view(record(calls(base)), record(calls(port)))
    (finding,) = report["findings"]
    choose(page, "a", by)
    activate(page.locator("#verdict button"), by)
    assert (finding["module"], chosen(page)) == ("", label)
    assert theirs in page.locator(".operators td:first-child b").all_text_contents()
    for line in finding["difference"]:
        assert all(side in page.text_content("#verdict .difference") for side in line.values())


@BY
def test_red_is_for_the_layers_at_fault_and_for_all_of_them(view, record, by):
    model = seeded(
        lambda: nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32)) for _ in range(4)))
    )
    reference = record(lambda: model(X))
    for block in model:
        block[1].eps = 0.1
    port = record(lambda: model(X))
    page, report = view(reference, port)
    assert marked(page) == report["findings"][0]["layers"] == ["0.1", "1.1", "2.1", "3.1"]
    red = (
        page.locator("#depth-legend span", has_text="at fault")
        .locator(".dot")
        .evaluate("it => getComputedStyle(it).backgroundColor")
    )
    colours = """lines => lines.map(line => [line.title, getComputedStyle(line.querySelector(".name")).color,
                                             getComputedStyle(line.querySelector(".dot")).backgroundColor])"""
    assert [
        title for title, *both in page.get_by_role("treeitem").evaluate_all(colours) if red in both
    ] == marked(page)
    choose(page, "0", by)
    assert page.text_content("#layer .legend") == "inherited"

    page, _ = view(reference, port, "--allow", "argument")
    assert (marked(page), marked(page, "warning")) == ([], ["0.1", "1.1", "2.1", "3.1"])
    assert "at fault" not in page.text_content("#depth-legend")
    assert page.text_content("#verdict h1").endswith("; 1 warning")


def test_every_layer_in_another_precision_is_marked(view, record):
    model = seeded(lambda: nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 4)))
    reference, narrow = record(lambda: model(X)), X.bfloat16()
    model.bfloat16()
    page, report = view(reference, record(lambda: model(narrow)))
    assert {title.partition(":")[0] for title in marked(page)} == set(report["findings"][0]["layers"])


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [("softmax-dim", "in model.layers.0.self_attn dim is"), ("decode-choice", "choose")],
)
def test_a_fork_says_why(view, record, mistake, reason):
    model = decoders.seeded("llama")
    port = decoders.Llama(model.state_dict(), "rows", mistake)
    page, _ = view(record(lambda: decoders.generate(model, 4)), record(lambda: port.generate(4)))
    assert "the tokens fork at decode step" in page.text_content("#verdict .fork")
    assert reason in page.text_content("#verdict .fork")


def test_a_match_says_in_its_headline_what_was_left_out(view, record):
    both, alone = (
        calls(lambda net, x: (y := net.a(x), net.b(y))),
        calls(lambda net, x: net.b(net.a(x)), X, X + 1),
    )
    page, _ = view(record(lambda: both()[0][1].cumsum(1).sum(0)), record(alone))
    headline = page.text_content("#verdict h1")
    assert all(
        part in headline for part in ("left out: ", "post-processing", "the output 0", "further calls")
    )


def test_enter_opens_the_result(view, record):
    first, second = seeded(), seeded(lambda: Apply(nn.Linear(5, 3)))
    trace = record(lambda: second(first(image())))
    page, _ = view(trace, trace)
    page.set_viewport_size({"width": 600, "height": 500})
    for text, keys, name in [
        ("blocks.0", [], "blocks.0"),  # and not the first that contains it
        ("batchnorm", [], "stem.1"),
        ("batchnorm", ["ArrowDown"], "blocks.0.norm"),
        ("function", [], "function"),  # in another run
    ]:
        search(page, text)
        press(page, *keys, "Enter")
        assert chosen(page) == name
        assert 0 <= page.locator("#layer h2").bounding_box()["y"] < 500
    search(page, "nothing")
    press(page, "Enter")
    assert chosen(page) == "function"


def test_the_tree_has_a_trees_keys_and_roles(view, two_faults):
    page, _ = view(*two_faults)

    def cursor():
        line = page.locator("#" + page.get_by_role("tree").get_attribute("aria-activedescendant"))
        assert line.get_attribute("aria-selected") == "true"
        return line.get_attribute("title"), *(
            line.get_attribute(f"aria-{it}") for it in ("level", "posinset", "expanded")
        )

    page.focus("#search")
    press(page, "Tab")
    assert cursor() == ("blocks.0.norm", "3", "2", None)
    for keys, place in [
        (["ArrowLeft"], ("blocks.0", "2", "1", "true")),
        (["ArrowLeft"], ("blocks.0", "2", "1", "false")),
        (["ArrowDown"], ("blocks.1", "2", "2", "true")),
        (["ArrowUp", "ArrowRight"], ("blocks.0", "2", "1", "true")),
        (["ArrowRight"], ("blocks.0.conv", "3", "1", None)),
        (["Home"], ("<input>:x", "1", "1", None)),
        (["h"], ("head", "1", "5", None)),
        (["End"], ("<model>", "1", "6", None)),
    ]:
        press(page, *keys)
        assert cursor() == place
        assert chosen(page) == place[0]
    block = page.locator("#tree").get_by_title("blocks.0", exact=True)
    block.locator(".twist").click()
    assert (block.get_attribute("aria-expanded"), "fault inside" in block.text_content()) == ("false", True)


@pytest.fixture(scope="module")
def axe():
    folder = CACHE / AXE
    if not (script := folder / "node_modules" / "axe-core" / "axe.min.js").exists():
        succeed("npm", "install", "--ignore-scripts", "--prefix", folder, AXE)
    return script.read_text()


@pytest.fixture
def pair(request, record, tool, archives, tmp_path):
    if request.param == "findings":
        return request.getfixturevalue("two_faults")
    if request.param == "ranks":
        script = 'RANK=0 "$0" network weights="$1"; RANK=1 "$0" network weights="$1" eps=$2'
        for name, eps in (("ref", 1e-5), ("port", 0.1)):
            tool.record(tmp_path / name, "sh", "-c", script, SCENARIOS, archives["scripted"], eps)
        return tmp_path / "ref", tmp_path / "port"
    if request.param == "sensitivity":
        model, port = seeded(), seeded().bfloat16()
        return record(lambda: model(image())), record(lambda: port(image().bfloat16())), "--sensitivity"
    reference, port = {
        "match": (calls(base), calls(base)),
        "inconclusive": (calls(base, X, X.cos()), calls(base)),
        "nan": (
            calls(lambda net, x: functional.relu(net.a(x)).sqrt()),
            calls(lambda net, x: torch.sqrt(net.a(x))),
        ),
    }[request.param]
    return record(reference), record(port)


@pytest.mark.parametrize(
    "pair", ["match", "inconclusive", "findings", "nan", "ranks", "sensitivity"], indirect=True
)
def test_axe_finds_nothing_serious(view, axe, pair):
    page, report = view(*pair)
    assert page.locator("#others details").count() == len(report["findings"][1:] + report["warnings"])
    page.evaluate(axe)
    for scheme, text in [("light", ""), ("dark", ""), ("light", "a"), ("light", "nothing")]:
        page.emulate_media(color_scheme=scheme)
        page.fill("#search", text)
        found = page.evaluate("axe.run().then(results => results.violations)")
        serious = [rule for rule in found if rule["impact"] in ("serious", "critical")]
        assert [(rule["id"], [node["html"] for node in rule["nodes"]]) for rule in serious] == []
