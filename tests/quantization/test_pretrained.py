"""Pretrained models, quantised as they are deployed."""

import pytest
import torch
from ports.programs import PORTS
from product import faults, succeed
from safetensors.torch import save_file

from benchmarks._quantized import distilgpt2, minilm, resnet18, true_ranking
from quantization.test_schemes import ALLOW, assert_only_quantized


def test_a_static_resnet_matches_in_a_cpp_host_and_clipping_is_found(tool, record, tmp_path):
    it = resnet18()
    reference, port = record(lambda: it.model(it.sample)), it.quantized(it.layers)
    save_file({"batch": it.sample}, tmp_path / "input")
    command = PORTS, "script", tmp_path / "model", tmp_path / "input", 2

    def compare():
        torch.jit.trace(port, it.sample).save(tmp_path / "model")
        assert tool.record(tmp_path / "port", *command, flags=["--force"]) == succeed(*command).stdout
        return tool.compare(reference, tmp_path / "port", *ALLOW)

    assert "weights to int8 per channel (21 modules)" in assert_only_quantized(compare())["message"]
    port.get_submodule("layer2.0.conv2").scale /= 4
    assert faults(compare()) == [("layer2.0.conv2", "argument")]


@pytest.mark.parametrize("load", [minilm, distilgpt2, pytest.param(resnet18, marks=pytest.mark.slow)])
def test_a_model_matches_and_its_most_sensitive_layers_are_found(judge, load):
    it = load()
    port = it.quantized(it.layers)
    report = judge(lambda: it.model(it.sample), lambda: port(it.sample), *ALLOW, "--sensitivity")
    assert set(assert_only_quantized(report)["layers"]) >= set(it.layers)
    # Neighbours in the ranking are close, and which comes first depends on the kernels.
    assert len({row["module"] for row in report["sensitivity"][:5]}.intersection(true_ranking(it)[:7])) >= 4
