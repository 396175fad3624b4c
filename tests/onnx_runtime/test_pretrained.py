"""Exports of pretrained models match their references."""

import functools

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.optimizer import optimize_model
from product import faults

from onnx_runtime import pretrained

JOBS = ["resnet", "minilm", "distilgpt2", "whisper_encoder"]


@functools.lru_cache(1)
def job_for(name):
    return getattr(pretrained, name)()


def assert_match(report, warnings=()):
    assert (report["verdict"], [it["cause"] for it in report["warnings"]]) == ("match", list(warnings))
    assert report["coverage"]["compared"] > 0.6 * report["coverage"]["reference"]
    assert "no meaning" not in str(report["notes"])


@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", JOBS)
def test_an_export_matches(tool, record, tmp_path, name, dynamo):
    job = job_for(name)
    model = job.export(tmp_path / "model.onnx", dynamo)
    assert_match(tool.compare(record(job.use), model))
    if name != "distilgpt2":
        return

    def generate():
        session = onnxruntime.InferenceSession(model)
        ids, cache = np.array([pretrained.PROMPT]), [np.zeros((1, 12, 0, 64), np.float32)] * 12
        for _ in range(3):
            positions = np.arange(cache[0].shape[2], cache[0].shape[2] + ids.shape[1])[None]
            given = [ids, np.ones((1, positions.max() + 1), np.int64), positions, *cache]
            logits, *cache = session.run(
                None, dict(zip((it.name for it in session.get_inputs()), given, strict=True))
            )
            ids = logits[:, -1:].argmax(-1)

    assert_match(tool.compare(record(job.use), record(generate)))


def test_someone_elses_export_matches(tool, record):
    reference = record(job_for("minilm").use)
    plain, quantised = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{it}.onnx") for it in ("", "_quantized")
    )
    assert_match(tool.compare(reference, plain))
    assert_match(tool.compare(reference, quantised, "--allow", "quantization"), ["quantization"])
    assert faults(tool.compare(reference, quantised)) == [("embeddings.word_embeddings", "quantization")]

    model = job_for("minilm").model
    job_for.cache_clear()
    model.encoder.layer[3].output.LayerNorm.eps = 1e-3
    tokens = torch.tensor([[101, 2054, 2003, 2009, 102]])
    changed = record(lambda: model(tokens).last_hidden_state.mean(1))
    assert faults(tool.compare(changed, quantised, "--allow", "quantization")) == [
        ("encoder.layer.3.output.LayerNorm", "argument")
    ]


def test_the_offline_optimisers_fusions_match_in_both_precisions(tool, record, tmp_path):
    reference = record(job_for("minilm").use)
    fused = optimize_model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "bert", 12, 384)
    assert fused.get_fused_operator_statistics()["Attention"] == 6
    fused.save_model_to_file(str(tmp_path / "fused.onnx"))
    fused.convert_float_to_float16()
    fused.save_model_to_file(str(tmp_path / "half.onnx"))
    for name, flags in ("fused", []), ("half", ["--allow", "precision"]):
        report = tool.compare(reference, tmp_path / f"{name}.onnx", *flags)
        assert report["verdict"] == "match" and "no meaning" not in str(report["notes"])
