"""Ports whose calls, names or processes are arranged otherwise than the reference's."""

import copy
import shutil
import sys
from collections import OrderedDict

import networks
import pytest
import torch
from product import TESTS, faults
from torch import nn
from torch.nn import functional

BATCH = torch.linspace(-2, 2, 3 * 5 * 8).view(3, 5, 8).sin()


def stack(*names, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        OrderedDict((name, nn.Sequential(nn.Linear(8, 8), nn.Tanh())) for name in names)
    ).eval()


def sample_by_sample(model):
    return lambda: [model(sample[None]) for sample in BATCH]


@pytest.mark.parametrize("batched", ["reference", "candidate"])
def test_a_batch_is_held_against_its_samples(judge, batched):
    model = stack("a", "b", "c")
    wrong = copy.deepcopy(model)
    wrong.b[0].weight.data *= 1.001

    def report_for(port):
        if batched == "reference":
            return judge(lambda: model(BATCH), sample_by_sample(port))
        return judge(sample_by_sample(model), lambda: port(BATCH))

    report = report_for(model)
    assert (report["verdict"], report["coverage"]["missing"]) == ("match", [])
    assert faults(report_for(wrong)) == [("b.0", "weights")]


def test_a_fault_in_one_sample_of_a_batch_is_found(judge):
    model = stack("a", "b")

    def port():
        for index, sample in enumerate(BATCH):
            model.b[1] = nn.Sigmoid() if index == 1 else nn.Tanh()
            model(sample[None])

    assert faults(judge(lambda: model(BATCH), port)) == [("b.1", "operator")]


@pytest.mark.parametrize("other", ["other weights", "other architecture"])
def test_unrelated_models_never_match(judge, other):
    model = stack("a", "b")
    unrelated = (
        (lambda: stack("x", "y", seed=1)(BATCH))
        if other == "other weights"
        else (lambda: networks.seeded()(networks.image()))
    )
    assert judge(lambda: model(BATCH), unrelated)["verdict"] != "match"


@pytest.fixture
def renamed(record):
    """A port with other names that holds the weights of its last two layers in each other's place."""
    model, port = stack("first", "second", "third"), stack("p0", "p1", "p2")
    port.p1, port.p2 = port.p2, port.p1
    return record(lambda: model(BATCH)), record(lambda: port(BATCH))


def test_exchanged_weights_are_found_with_no_names_in_common(tool, renamed):
    (finding,) = tool.compare(*renamed)["findings"]
    assert (finding["layers"], finding["cause"]) == (["second.0", "third.0"], "weights")
    assert "holds the reference's third.0.weight" in finding["message"]


@pytest.mark.parametrize(
    "text",
    [
        "left = blocks.a\nright = blocks.b\n",
        "\ufeff# heads\r\n\r\n\tleft=blocks.a  # the first\r\nright = blocks.b",
        "left.* = blocks.a.*\rright.* = blocks.b.*\r",
    ],
)
def test_a_map_says_which_layer_is_which(tool, record, tmp_path, text):
    class Heads(nn.Module):
        def __init__(self, heads, order):
            super().__init__()
            self.trunk, self.order = stack("t"), order
            for name, head in heads.items():
                self.add_module(name, head)

        def forward(self, x):
            x = self.trunk(x)
            return sum(self.get_submodule(name)(x) for name in self.order)

    def head(seed):
        return stack("h", seed=seed).h

    model = Heads({"left": head(1), "right": head(2)}, ["left", "right"])
    # Both heads have wrong weights, and the port runs the right one first.
    port = Heads({"blocks": nn.ModuleDict({"a": head(3), "b": head(2)})}, ["blocks.b", "blocks.a"])
    port.blocks.a[0].weight.data.copy_(head(2)[0].weight * 2)
    port.blocks.b[0].weight.data.fill_(0.5)
    traces = record(lambda: model(BATCH)), record(lambda: port(BATCH))
    (tmp_path / "map").write_bytes(text.encode())

    def constant_layer(*flags):
        return next(
            f["module"] for f in tool.compare(*traces, *flags)["findings"] if "is all 0.5" in f["message"]
        )

    assert constant_layer() == "left.0"
    assert constant_layer("--map", tmp_path / "map") == "right.0"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("first = p0\nsecond p1", "line 2: a rule has the form"),
        ("first.* = p0", "line 1: the two sides do not have equally many *"),
        ("p0 = first", "line 1: the candidate has nothing named first"),
        ("first = p0".encode("utf-16"), "is not UTF-8 text"),
        ("#" * (2**20 + 1), "over the limit"),
    ],
    ids=range(5),
)
def test_a_bad_map_is_refused_with_its_line(tool, renamed, tmp_path, text, complaint):
    (tmp_path / "map").write_bytes(text if isinstance(text, bytes) else text.encode())
    finished = tool("compare", *renamed, "--map", tmp_path / "map")
    assert (finished.returncode, complaint in finished.stderr) == (2, True), finished.stderr


def test_a_fault_is_reported_on_the_rank_where_it_starts(tool, tmp_path):
    script = TESTS / "programs" / "sharded.py"
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    for name, arguments in ("reference", []), ("port", ["1"]):
        tool.record(tmp_path / name, *launcher, script, *arguments, env={"GLOO_SOCKET_IFNAME": "lo"})
    report = tool.compare(tmp_path / "reference", tmp_path / "port")
    assert [(f["rank"], f["module"], f["cause"]) for f in report["findings"]] == [
        (1, "blocks.1.up", "weights")
    ]
    assert any(note.startswith("rank 0 receives") for note in report["notes"])
    assert tool.compare(tmp_path / "reference", tmp_path / "reference")["verdict"] == "match"

    shutil.rmtree(max((tmp_path / "port").glob("process-*"), key=lambda path: int(path.name.split("-")[1])))
    assert any(
        "no trace of rank" in doubt
        for doubt in tool.compare(tmp_path / "reference", tmp_path / "port")["doubts"]
    )


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_encoder_layer_is_opened(judge, norm_first):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    model = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False).eval()
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)

    def port(wrong_scale_in=None):
        x = BATCH
        for index, layer in enumerate(model.layers):
            state = {name: weight.clone() for name, weight in layer.state_dict().items()}

            def apply(function, x, name, *arguments, state=state):
                return function(x, *arguments, state[f"{name}weight"], state[f"{name}bias"])

            def attend(x, scale=0.25 if index == wrong_scale_in else 0.5):
                q, k, v = (
                    apply(functional.linear, x, "self_attn.in_proj_")
                    .view(3, 5, 3, 2, 4)
                    .permute(2, 0, 3, 1, 4)
                )
                mixed = (q @ k.transpose(2, 3) * scale).softmax(-1) @ v
                return apply(functional.linear, mixed.transpose(1, 2).flatten(2), "self_attn.out_proj.")

            def feed(x):
                return apply(functional.linear, apply(functional.linear, x, "linear1.").relu(), "linear2.")

            for block, norm in (attend, "norm1."), (feed, "norm2."):
                if norm_first:
                    x = x + block(apply(functional.layer_norm, x, norm, [8]))
                else:
                    x = apply(functional.layer_norm, x + block(x), norm, [8])

    assert judge(lambda: model(BATCH), port)["verdict"] == "match"
    findings = judge(lambda: model(BATCH), lambda: port(1))["findings"]
    assert [finding["module"] for finding in findings] == ["layers.1.self_attn"]


def test_equal_norms_are_told_apart_by_their_place(judge):
    model = nn.Sequential(
        *(nn.Sequential(nn.LayerNorm(8), stack("a", seed=seed)) for seed in range(3))
    ).eval()

    def port():
        x = BATCH
        for _, ((linear, _),) in model:
            x = functional.layer_norm(x, [8], torch.tensor([1.0] * 8), torch.tensor([0.0] * 8))
            x = (x @ linear.weight.clone().t() + linear.bias.clone()).tanh()

    report = judge(lambda: model(BATCH), port)
    assert (report["verdict"], report["coverage"]["missing"]) == ("match", [])


def test_branches_that_share_weights_may_run_and_be_summed_in_another_order(judge):
    class Branches(nn.Module):
        def __init__(self, order):
            super().__init__()
            self.shared, self.last, self.order = stack("a"), stack("b", seed=1), order

        def forward(self, x):
            inputs = [x, x.flip(0), x * x]
            return self.last(sum(self.shared(inputs[index]) for index in self.order))

    model, port = Branches([0, 1, 2]), Branches([2, 0, 1])
    assert judge(lambda: model(BATCH), lambda: port(BATCH))["verdict"] == "match"
