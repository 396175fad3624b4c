"""The commands' streams, exit statuses and messages."""

import json
import shutil
import signal
import subprocess

import pytest
import torch
from networks import image, seeded
from product import SCENARIOS, empty_cache, faults
from torch import nn


@pytest.fixture
def trace(record):
    model = seeded()
    return record(lambda: model(image()))


def test_run_passes_on_streams_arguments_and_status(tool, tmp_path):
    script = 'cat; printf "%s|" "$@"; echo oops >&2; exit 7'
    finished = tool(
        "run",
        "-o",
        tmp_path / "t",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        "a b",
        "--force",
        "",
        "[x,y]",
        input="in ",
    )
    assert (finished.returncode, finished.stdout) == (7, "in a b|--force||[x,y]|")
    assert finished.stderr.startswith("oops\nlayerdiff: nothing was recorded")


def test_run_forwards_signals_and_dies_of_its_childs(tool, tmp_path):
    script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen(
        [tool.executable, "run", "-o", tmp_path / "t", "--", "sh", "-c", script], stdout=subprocess.PIPE
    ) as running:
        running.stdout.readline()
        running.terminate()
        assert running.wait(timeout=30) == 9
    assert tool("run", "-o", tmp_path / "t", "--", "sh", "-c", "kill -ABRT $$").returncode == -signal.SIGABRT


def test_run_replaces_a_trace_only_when_forced_and_spares_other_files(tool, trace):
    (trace / "notes.txt").write_text("mine")
    refused = tool("run", "-o", trace, "--", "true")
    assert (refused.returncode, "--force" in refused.stderr) == (2, True)
    assert tool("run", "-o", trace, "--force", "--", "no-such-program").returncode == 127
    assert tool.show(trace)["program"].startswith("py")
    tool.record(trace, SCENARIOS, "network", flags=["--force"])
    assert (tool.show(trace)["program"], (trace / "notes.txt").read_text()) == ("scenarios", "mine")


def test_run_builds_the_backend_for_a_program_behind_a_script(tool, tmp_path):
    environment = empty_cache(tmp_path / "cache")
    finished = tool(
        "run", "-o", tmp_path / "t", "--", "sh", "-c", '"$0" network; true', SCENARIOS, env=environment
    )
    assert finished.stderr.count("building") == 1
    assert (0, "head") in tool.names(tmp_path / "t")


def test_a_missing_compiler_is_named(tool, tmp_path):
    finished = tool("hook-path", SCENARIOS, env={"LAYERDIFF_CACHE": tmp_path, "CXX": "no-such-compiler"})
    assert (finished.returncode, "no compiler 'no-such-compiler'" in finished.stderr) == (2, True)


@pytest.mark.parametrize("flag", [["--runs", "3-1"], ["--max-size", "big"], ["--max-size", "0"]])
def test_run_refuses_a_bad_option_before_it_starts(tool, tmp_path, flag):
    finished = tool("run", "-o", tmp_path / "t", *flag, "--", "echo", "ran")
    assert (finished.returncode, finished.stdout, f"'{flag[1]}'" in finished.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "does not exist"),
        ({}, "is empty"),
        ({"photo.jpg": ""}, "not a layerdiff trace"),
        ({"layerdiff.json": "{"}, "is damaged"),
        ({"layerdiff.json": '{"format": 1}'}, "is empty"),
        ({"layerdiff.json": '{"format": 999}'}, "upgrade layerdiff"),
    ],
)
def test_an_unusable_directory_is_refused_with_its_cause(tool, trace, tmp_path, contents, cause):
    other = tmp_path / "other"
    if contents is not None:
        other.mkdir()
        for name, text in contents.items():
            (other / name).write_text(text)
    for arguments in (["compare", trace, other], ["compare", other, trace], ["show", other]):
        finished = tool(*arguments)
        assert (finished.returncode, finished.stdout) == (2, "")
        assert cause in finished.stderr and str(other) in finished.stderr
    assert cause in tool.compare(trace, other)["doubts"][0]


@pytest.mark.parametrize("file", ["events.chunk", "tensors-1.chunk"])
@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_damaged_trace_never_matches(tool, trace, tmp_path, file, damage):
    (path,) = shutil.copytree(trace, tmp_path / "copy").glob(f"process-*/{file}")
    data = bytearray(path.read_bytes())
    if damage == "cut":
        del data[-len(data) // 3 :]
    else:
        data[-len(data) // 3] ^= 1
    path.write_bytes(data)
    assert tool.compare(tmp_path / "copy", trace)["verdict"] == "inconclusive"
    if (file, damage) != (
        "tensors-1.chunk",
        "flip",
    ):  # a candidate's block with the reference's hash is not read
        assert tool.compare(trace, tmp_path / "copy")["verdict"] == "inconclusive"


def test_the_text_report_opens_with_the_answer(tool, trace, record):
    model = seeded()
    model.blocks[0].norm.eps = 1e-3
    finished = tool("compare", trace, record(lambda: model(image())))
    assert finished.returncode == 1
    assert finished.stdout.startswith("DIVERGED at blocks.0.norm (BatchNorm2d), run 0\n")
    assert "\n> blocks.0.norm " in finished.stdout
    assert "18 of 18 reference outputs compared; no other fault." in finished.stdout
    assert tool("compare", trace, trace).stdout.startswith("MATCH")


def test_metrics_agree_with_pytorch(tool, record):
    model, port, x, outputs = seeded(nn.Linear, 6, 7), seeded(nn.Linear, 6, 7), torch.randn(3, 6), []
    port.weight.data[4, 1] += 0.5
    traces = [record(lambda layer=layer: outputs.append(layer(x).double())) for layer in (model, port)]
    (layer,) = tool.compare(*traces)["layers"]
    wanted, got = outputs
    index = tuple(layer["worst"]["index"])
    assert layer["max_abs"] == (got - wanted).abs().max() == (got - wanted).abs()[index]
    assert (layer["worst"]["reference"], layer["worst"]["candidate"]) == (wanted[index], got[index])
    assert layer["rel_l2"] == pytest.approx(((got - wanted).norm() / wanted.norm()).item())
    assert layer["cosine"] == pytest.approx(
        torch.cosine_similarity(got.flatten(), wanted.flatten(), 0).item()
    )


def test_a_fixed_tolerance_and_allowed_causes(tool, trace, record):
    model = seeded()
    model.head.weight.data *= 1.01
    port = record(lambda: model(image()))
    assert faults(tool.compare(trace, port, "--atol", "1e-6")) == [("head", "unknown")]
    assert tool.compare(trace, port, "--rtol", "0.02")["verdict"] == "match"
    allowed = tool.compare(trace, port, "--allow", "weights")
    assert (allowed["verdict"], allowed["warnings"][0]["module"]) == ("match", "head")
    for flags in (["--allow", "wieghts"], ["--atol", "-1"], ["--device", "abacus"]):
        assert tool("compare", trace, port, *flags).returncode == 2


def test_a_name_cannot_steer_the_terminal(tool, record):
    name = "evil\x1b[2J\n\x9b"
    models = [nn.Sequential() for _ in range(2)]
    for model in models:
        model.add_module(name, nn.Linear(2, 2))
    traces = [record(lambda model=model: model(torch.ones(2))) for model in models]
    for output in (tool("compare", *traces).stdout, tool("show", traces[0]).stdout):
        assert r"evil\x1b[2J\x0a\u009b" in output and "\x1b" not in output
    assert json.loads(tool("compare", *traces, "--json").stdout)["findings"][0]["module"] == name


def test_show_names_a_tensor_that_is_not_there(tool, trace):
    finished = tool("show", trace, "stem.9")
    assert (finished.returncode, "no tensor named 'stem.9'" in finished.stderr) == (2, True)
    assert tool.show(trace, "head.weight")["tensors"][0]["shape"] == [5, 16]


@pytest.mark.parametrize("layer", ["stem.1", "blocks.0.conv", "blocks.1.act", "mix"])
def test_a_trace_that_ends_inside_the_model_is_inconclusive(tool, trace, record, layer):
    from layerdiff import _core

    model = seeded()
    model.get_submodule(layer).register_forward_hook(lambda *_: _core.library().layerdiff_abandon(b"cut"))
    cut = record(lambda: model(image()))
    assert tool.compare(trace, cut)["verdict"] == tool.compare(cut, trace)["verdict"] == "inconclusive"
