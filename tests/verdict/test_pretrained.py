"""Pretrained models against their TorchScript and torch::nn ports."""

import random
import runpy
import sys

import pytest
from fault_suite.job import Job, Kernels, scaled_weight
from fault_suite.models import weighted_layers
from fault_suite.workspace import Workspace
from product import SUITE_PORT, assert_full_match, faults, succeed

PROGRAMS = [("resnet18", "scripted"), ("resnet18", "traced"), ("resnet18", "nn"), ("minilm", "traced")]
# MiniLM has no operator that oneDNN runs, so its bits differ by way of the other two.
OTHER_KERNELS = Kernels(onednn=False, vectorised=False, flash_attention=False)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Each correct model is exported here once."""
    return tmp_path_factory.mktemp("pretrained")


@pytest.fixture(scope="module")
def workspace(work):
    return Workspace(work, SUITE_PORT)


@pytest.mark.parametrize(("model", "form"), PROGRAMS)
@pytest.mark.parametrize("kernels", [Kernels(), OTHER_KERNELS], ids=["same-kernels", "other-kernels"])
def test_a_correct_port_matches_and_keeps_its_bits(tool, workspace, tmp_path, model, form, kernels):
    command = workspace.command(Job(model, form, kernels), tmp_path)
    assert tool.record(tmp_path / "port", *command) == succeed(*command).stdout
    report = tool.compare(workspace.reference_trace(model), tmp_path / "port")
    assert_full_match(report)
    assert kernels != OTHER_KERNELS or not any(output["identical"] for output in report["outputs"])


@pytest.mark.parametrize(("model", "form"), PROGRAMS)
def test_a_small_fault_at_ten_random_layers_is_found_at_each(tool, workspace, tmp_path, model, form):
    for layer in random.Random(form).sample(weighted_layers(model), 10):
        job = Job(model, form, OTHER_KERNELS, (scaled_weight(layer, 1.001),))
        tool.record(tmp_path / "port", *workspace.command(job, tmp_path), flags=["--force"])
        assert faults(tool.compare(workspace.reference_trace(model), tmp_path / "port")) == [
            (layer, "weights")
        ]


@pytest.mark.parametrize(
    "selection", [["--quick"], ["--only", "bert-traced-argument.eps"]], ids=["quick", "bert-eps"]
)
def test_the_fault_suite(tool, work, monkeypatch, capsys, selection):
    """It runs in this process, which has the libraries and most of the models loaded."""
    arguments = ["--layerdiff", tool.executable, "--port", SUITE_PORT, "--work", work, *selection]
    monkeypatch.setattr(sys, "argv", ["fault_suite", *map(str, arguments)])
    with pytest.raises(SystemExit) as ending:
        runpy.run_module("fault_suite", run_name="__main__")
    output = capsys.readouterr()
    assert ending.value.code == 0 and "MISS" not in output.out, output.out + output.err
