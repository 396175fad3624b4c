"""Real Gluon models against their LibTorch and PyTorch ports."""

import os
import sys
from pathlib import Path

import layerdiff
import numpy
import pytest
import torch
from product import BUILD, SCENARIOS, TESTS, assert_full_match, faults, succeed
from torch import nn

MODELS = TESTS / "gluon_models.py"
PACKAGE = {"PYTHONPATH": BUILD / "lib" / "layerdiff" / "python"}
REQUIREMENTS = ["mxnet==1.9.1", "numpy==1.23.5"]


@pytest.fixture(scope="session")
def mxnet_python():
    """MXNet needs an old NumPy, so it has an environment of its own, which is kept between runs."""
    if sys.version_info >= (3, 12):
        pytest.skip("NumPy 1.23, which MXNet needs, has no build for this Python")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    environment = cache / "layerdiff-dev" / "mxnet"
    stamp, wanted = environment / "installed.txt", "\n".join([sys.version, *REQUIREMENTS])
    if not stamp.exists() or stamp.read_text() != wanted:
        succeed(sys.executable, "-m", "venv", "--clear", environment)
        succeed(environment / "bin" / "pip", "install", "--quiet", *REQUIREMENTS)
        stamp.write_text(wanted)
    return environment / "bin" / "python"


def convert_weights(directory):
    """To the names of the C++ port."""
    renames = {
        "stem.0.": "unit0.c.",
        "stem.1.": "unit0.n.",
        "body.0.": "unit1.",
        "body.1.": "unit2.",
        "head.3.": "classifier.",
    }
    renames |= {"conv.": "c.", "norm.": "n.", "gamma": "weight", "beta": "bias"}
    weights = {}
    for name, values in numpy.load(directory / "weights.npz").items():
        for old, new in renames.items():
            name = name.replace(old, new)
        weights[name] = torch.from_numpy(values)
    torch.save(weights, directory / "weights.pt")
    return directory / "weights.pt"


@pytest.fixture(scope="module")
def gluon(mxnet_python, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gluon")
    assert "layerdiff:" not in succeed(mxnet_python, MODELS, "recorded", cwd=directory, env=PACKAGE).stderr
    convert_weights(directory)
    return directory


@pytest.fixture
def port(tool, tmp_path):
    def recorded(weights, *options):
        tool.record(
            tmp_path / "port", SCENARIOS, "gluon-port", f"weights={weights}", *options, flags=["--force"]
        )
        return tmp_path / "port"

    return recorded


@pytest.mark.parametrize("style", ["modules", "plain"])
def test_a_gluon_cnn_matches_its_libtorch_port(tool, gluon, port, style):
    assert_full_match(tool.compare(gluon / "imperative", port(gluon / "weights.pt", style)))


@pytest.mark.parametrize(
    ("fault", "style", "block", "cause"),
    [
        ("eps", "modules", "body.1.norm", "argument"),
        ("eps", "plain", "body.1.norm", "argument"),
        ("slope", "modules", "body.0.act", "argument"),
        ("pool", "modules", "stem.3", "operator"),
        ("shortcut", "modules", "body.1", "operator"),
        ("unloaded", "modules", "body.0.norm", "weights"),
        ("flatten", "modules", "head.1", "layout"),
        ("training", "modules", "stem.1", "training-mode"),
    ],
)
def test_a_planted_fault_is_found_at_its_block(tool, gluon, port, fault, style, block, cause):
    report = tool.compare(gluon / "imperative", port(gluon / "weights.pt", f"fault={fault}", style))
    assert faults(report) == [(block, cause)]


def test_an_unedited_hybridized_script_is_recorded_and_unchanged(tool, mxnet_python, port, tmp_path):
    alone = succeed(mxnet_python, MODELS, "unedited", cwd=tmp_path).stdout
    assert (
        tool.record(tmp_path / "ref", mxnet_python, MODELS, "unedited", cwd=tmp_path, env={"PYTHONPATH": ""})
        == alone
    )
    assert_full_match(tool.compare(tmp_path / "ref", port(convert_weights(tmp_path))))


def test_blocks_parameters_and_added_arrays_are_in_the_trace(gluon):
    opened, weights = layerdiff.open(gluon / "imperative"), numpy.load(gluon / "weights.npz")
    for name in set(weights) - {"input"}:
        numpy.testing.assert_array_equal(opened[name], weights[name])
    numpy.testing.assert_array_equal(opened["<model>"], numpy.load(gluon / "expected.npy"))
    numpy.testing.assert_allclose(opened["probabilities"], opened.torch("head.3").softmax(-1), rtol=1e-5)
    assert (opened.info("stem.3").type, opened.info("head.1").shape) == ("MaxPool2D", (2, 128))


def test_modules_and_runs_select_what_is_recorded(tool, gluon):
    tensors = tool.show(gluon / "selected")["tensors"]
    assert {tensor["run"] for tensor in tensors} == {1}
    recorded = {tensor["name"] for tensor in tensors if tensor["recorded"]}
    assert "body.1.conv" in recorded and "stem.0" not in recorded


def test_a_call_that_fails_leaves_the_next_one_whole(tool, gluon, port):
    assert_full_match(tool.compare(gluon / "failed", port(gluon / "weights.pt")))


def test_the_nodes_of_an_imported_symbol_are_blocks(tool, gluon, port):
    assert_full_match(tool.compare(gluon / "imported", port(gluon / "weights.pt")))
    assert faults(tool.compare(gluon / "imported", port(gluon / "weights.pt", "fault=eps"))) == [
        ("batchnorm2", "argument")
    ]


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_match(tool, gluon, record, kind):
    model = getattr(nn, kind)(16, 4, 2, bidirectional=True).eval()
    with numpy.load(gluon / f"{kind}.npz") as weights:
        x = torch.from_numpy(weights["input"])
        for name, parameter in model.named_parameters():
            role, source, layer, *reverse = name.split("_")
            parameter.data = torch.from_numpy(
                weights[f"{'r' if reverse else 'l'}{layer[1]}_{source[0]}2h_{role}"]
            )
    assert_full_match(tool.compare(gluon / kind, record(lambda: model(x)[0])))
    model.bias_hh_l1.data += 0.01
    assert faults(tool.compare(gluon / kind, record(lambda: model(x)[0]))) == [("", "weights")]


SHAPES = {
    "w": (4, 3, 3, 3),
    "b": (4,),
    "u": (3, 2, 2, 2),
    "c": (3,),
    "d": (3,),
    "r": (16,),
    "m": (5, 16),
    "g": (6, 1, 3, 3),
}
# Each MXNet expression, and the same in PyTorch.
EQUIVALENTS = [
    (
        "F.Convolution(x, w, b, kernel=(3, 3), num_filter=4, stride=(2, 1), dilate=(1, 2), pad=(1, 0))",
        "F.conv2d(x, w, b, (2, 1), (1, 0), (1, 2))",
    ),
    (
        "F.Convolution(x, g, kernel=(3, 3), num_filter=6, num_group=3, no_bias=True)",
        "F.conv2d(x, g, groups=3)",
    ),
    (
        "F.Deconvolution(x, u, kernel=(2, 2), num_filter=2, stride=(2, 2), adj=(1, 0))",
        "F.conv_transpose2d(x, u, None, 2, 0, (1, 0))",
    ),
    ("F.FullyConnected(x, m, num_hidden=5, flatten=False, no_bias=True)", "F.linear(x, m)"),
    ("F.BatchNorm(x, c, d, d, F.exp(d))", "F.batch_norm(x, d, d.exp(), None, d, eps=1e-3)"),
    ("F.InstanceNorm(x, c, d)", "F.instance_norm(x, weight=c, bias=d, eps=1e-3)"),
    ("F.LayerNorm(x, r, r)", "F.layer_norm(x, (16,), r, r)"),
    (
        "F.Pooling(x, kernel=(3, 3), stride=(2, 2), pooling_convention='full')",
        "F.max_pool2d(x, 3, 2, ceil_mode=True)",
    ),
    (
        "F.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type='avg', count_include_pad=False)",
        "F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)",
    ),
    (
        "F.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type='avg', pooling_convention='full')",
        "F.avg_pool2d(x, 3, 2, 1, True)",
    ),
    ("F.Pooling(x, global_pool=True, pool_type='avg')", "F.adaptive_avg_pool2d(x, 1)"),
    ("F.Pooling(x, global_pool=True)", "F.adaptive_max_pool2d(x, 1)"),
    ("F.contrib.AdaptiveAvgPooling2D(x, output_size=(3, 5))", "F.adaptive_avg_pool2d(x, (3, 5))"),
    ("F.Activation(x, 'softrelu')", "F.softplus(x)"),
    ("F.LeakyReLU(x, act_type='elu', slope=0.7)", "F.elu(x, 0.7)"),
    ("F.LeakyReLU(x, act_type='selu')", "F.selu(x)"),
    ("F.LeakyReLU(x, act_type='gelu')", "F.gelu(x)"),
    ("F.LeakyReLU(x, c, act_type='prelu')", "F.prelu(x, c)"),
    ("F.softmax(x, axis=1)", "x.softmax(1)"),
    ("F.log_softmax(x)", "x.log_softmax(-1)"),
    ("x.mean(axis=1, exclude=True)", "x.mean((0, 2, 3))"),
    ("x.sum(axis=(-1, 1), keepdims=True)", "x.sum((1, 3), True)"),
    ("x.max(axis=2)", "x.amax(2)"),
    ("F.batch_dot(x[0], x[1], transpose_b=True)", "x[0] @ x[1].mT"),
    ("F.pad(x, 'edge', (0, 0, 0, 0, 1, 2, 3, 4))", "F.pad(x, (3, 4, 1, 2), 'replicate')"),
    ("F.UpSampling(x, scale=2, sample_type='nearest')", "F.interpolate(x, scale_factor=2)"),
    ("x.transpose((0, 2, 3, 1)).reshape(2, -1).exp()", "x.permute(0, 2, 3, 1).reshape(2, -1).exp()"),
    ("x.slice_axis(-1, 2, 9).tanh()", "x[..., 2:9].tanh()"),
    ("x[:, 1, 3::2].sigmoid()", "x[:, 1, 3::2].sigmoid()"),
    ("F.concat(*x.split(2, axis=2)[::-1], dim=3)", "torch.cat(x.chunk(2, 2)[::-1], 3)"),
    ("F.Embedding(x.clip(0, 4), m, 5, 16)", "F.embedding(x.clamp(0, 4).long(), m)"),
    ("(3 - x) / 2 + r * x ** 2", "(3 - x) / 2 + r * x ** 2"),
]


class Expression(nn.Module):
    def __init__(self, text):
        super().__init__()
        self.text, self.before = text, nn.Conv2d(3, 3, 1)
        for name, shape in SHAPES.items():
            self.register_buffer(name, torch.empty(shape))

    def forward(self, x):
        return eval(self.text, {"F": nn.functional, "torch": torch, "x": self.before(x), **self._buffers})


class SideBySide(nn.Sequential):
    def forward(self, x):
        return [module(x) for module in self]


def test_operators_are_recorded_as_their_aten_equivalents(tool, mxnet_python, record, tmp_path):
    theirs, mine = zip(*EQUIVALENTS)
    succeed(mxnet_python, MODELS, "operators", repr((theirs, SHAPES)), cwd=tmp_path, env=PACKAGE)
    assert all(
        op["op"].startswith("aten::") for op in tool.show(tmp_path / "operators", "--operators")["operators"]
    )
    weights = {
        name: torch.from_numpy(values) for name, values in numpy.load(tmp_path / "weights.npz").items()
    }
    x = weights.pop("input").double()
    # In float64 no result is bit-identical, which would spare a translation from being checked.
    model = SideBySide(*map(Expression, mine)).double()
    model.load_state_dict(weights)
    assert_full_match(tool.compare(tmp_path / "operators", record(lambda: model(x))))
