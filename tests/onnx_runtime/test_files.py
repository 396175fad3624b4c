"""`layerdiff compare REFERENCE model.onnx`, and models that layerdiff cannot see all of."""

import json
import random
import re
import warnings

import onnx
import onnxruntime
import pytest
import torch
from product import faults, succeed

from onnx_runtime import models
from onnx_runtime.exporting import export
from onnx_runtime.models import Around, noise, seeded

X = noise(2, 4, 8)


@pytest.fixture
def pair(record, tmp_path):
    model = seeded(Around, torch.nn.Softplus)
    return record(lambda: model(X)), export(model, {"x": X}, tmp_path / "a model.ONNX")


def error_of(tool, *arguments, **options):
    finished = tool("compare", *arguments, **options)
    assert (finished.returncode, finished.stdout) == (2, "")
    return finished.stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], "Protobuf parsing failed"),
        (lambda whole: b"", "graph"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\n", "Protobuf parsing failed"),
        (lambda whole: whole.replace(b"Softplus", b"Softplux"), "Softplux"),
    ],
    ids=["cut", "empty", "pointer", "unknown-operator"],
)
def test_a_damaged_model_gets_a_clear_error(tool, pair, damage, cause):
    reference, model = pair
    model.write_bytes(damage(model.read_bytes()))
    assert re.search(f"ONNX Runtime cannot load {model}: .*{cause}", error_of(tool, reference, model))


def test_missing_external_data_is_named(tool, pair):
    reference, model = pair
    onnx.save(
        onnx.load(model),
        model,
        "protobuf",
        save_as_external_data=True,
        location="gone.data",
        size_threshold=200,
    )
    assert tool.compare(reference, model)["verdict"] == "match"
    (model.parent / "gone.data").unlink()
    assert "gone.data" in error_of(tool, reference, model)


def test_seeded_damage_never_crashes_it(tool, pair):
    reference, model = pair
    whole, choose = model.read_bytes(), random.Random(0)
    for _ in range(20):
        at = choose.randrange(len(whole))
        model.write_bytes(whole[:at] + bytes([choose.randrange(256)]) + whole[at + 1 :])
        report = tool.compare(reference, model, errors="replace")
        assert report["verdict"] != "match" or report["outputs"][0]["rel_l2"] < 1e-3


def test_without_a_runtime_it_says_what_to_install(tool, pair, tmp_path):
    assert "pip install --upgrade onnxruntime" in error_of(
        tool, *pair, env={"PATH": tmp_path, "LD_LIBRARY_PATH": ""}
    )
    assert "has no libonnxruntime.so" in error_of(tool, *pair, env={"LAYERDIFF_ONNXRUNTIME": tmp_path})


def test_it_is_only_ever_the_candidate_of_a_trace(tool, pair, tmp_path):
    assert "can only be the candidate" in error_of(tool, *reversed(pair))
    succeed(tool.executable, "export", pair[0], "-o", tmp_path / "tensors.safetensors")
    assert "trace of a model" in error_of(tool, tmp_path / "tensors.safetensors", pair[1])


def test_an_input_that_the_reference_lacks_is_named(tool, pair, tmp_path):
    model = export(seeded(models.TwoTowers), {"query": X, "document": X + 1}, tmp_path / "two.onnx")
    assert re.search(
        r"takes document, and run 0 was given \w+ \(float32\[2,4,8\]\)", error_of(tool, pair[0], model)
    )


def test_a_sketch_the_page_and_python_take_a_model_too(tool, pair, tmp_path):
    import layerdiff

    reference, model = pair
    (scratch := tmp_path / "scratch").mkdir()
    assert (
        tool.compare(layerdiff.sketch(reference, tmp_path / "sketch"), model, env={"TMPDIR": scratch})[
            "verdict"
        ]
        == "match"
    )
    assert list(scratch.iterdir()) == []
    other = export(seeded(Around, torch.nn.LeakyReLU), {"x": X}, tmp_path / "other.onnx")
    (finding,) = layerdiff.compare(
        reference, other, html=tmp_path / "page.html", repro=tmp_path / "repro"
    ).findings
    assert (finding.module, finding.node["op"]) == ("block", "onnx::LeakyRelu")
    assert re.search(r"models\.py:\d+", finding.source["reference"]) and finding.source["candidate"] == str(
        other
    )
    assert finding.node["name"] in json.dumps((tmp_path / "page.html").read_text()).replace("\\\\", "")


class Unusual(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, x):
        return torch.nn.functional.hardshrink(x, self.size)


class Looping(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.cell, self.size = torch.nn.Linear(8, 8), size

    def forward(self, x):
        for _ in range(x.size(1)):
            x = self.size * torch.tanh(self.cell(x))
        return x


def with_unknown_operator(size, path):
    model = onnx.load(export(seeded(Around, torch.nn.Softplus), {"x": X}, path))
    node = next(it for it in model.graph.node if it.op_type == "Softplus")
    node.op_type = "Shrink"
    node.attribute.append(onnx.helper.make_attribute("lambd", size))
    onnx.save(model, path)
    return path


def with_loop(size, path):
    with warnings.catch_warnings(action="ignore"):
        model = torch.jit.script(torch.nn.Sequential(*seeded(Around, Looping, size).children()))
    return export(model, {"x": X}, path, free={"x": [1]})


@pytest.mark.parametrize(
    ("block_class", "make", "note"),
    [
        (Unusual, with_unknown_operator, "no meaning for this onnx::Shrink"),
        (Looping, with_loop, "not see inside onnx::Loop"),
    ],
)
def test_an_opaque_node_is_named_and_its_values_are_checked(tool, record, tmp_path, block_class, make, note):
    model = seeded(Around, block_class, 0.5)
    reference = record(lambda: model(X))
    report = tool.compare(reference, make(0.5, tmp_path / "model.onnx"))
    assert report["verdict"] == "match" and note in str(report["notes"])
    ((module, _),) = faults(tool.compare(reference, make(0.6, tmp_path / "model.onnx")))
    assert module.startswith("block")


def test_the_runtimes_own_format(tool, pair, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "model.ort"), 3
    onnxruntime.InferenceSession(pair[1], options)
    assert tool.compare(pair[0], tmp_path / "model.ort")["verdict"] == "match"
