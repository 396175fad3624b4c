"""`layerdiff compare REFERENCE model.onnx` beside Polygraphy with every output marked."""

from __future__ import annotations

import shutil
import statistics
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import layerdiff
import torch
from polygraphy.json import save_json

from ._harness import Table, peak_memory
from ._models import bert, resnet50


class _FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> object:
        result = self.model(x)
        return result if isinstance(result, torch.Tensor) else result[0]


def run(scratch: Path, full: bool) -> Iterator[Table]:
    rows = []
    for title, load in (("ResNet-50", resnet50), ("BERT-base", bert)):
        (work := scratch / "work").mkdir()
        inner, new_input = load()
        model, x, path = _FirstOutput(inner).eval(), new_input(1), work / "model.onnx"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, (x,), path, input_names=["x"], dynamo=False)
        with layerdiff.record(work / "reference"):
            model(x)
        save_json([{"x": x.numpy()}], str(work / "inputs.json"))
        peer = [
            Path(sys.executable).with_name("polygraphy"),
            "run",
            path,
            "--onnxrt",
            "--onnx-outputs",
            "mark",
            "all",
        ]
        peer += ["--load-inputs", work / "inputs.json"]
        peak_memory(*peer, "--save-outputs", work / "outputs.json")
        commands = [
            ["layerdiff", "compare", work / "reference", path],
            [*peer, "--load-outputs", work / "outputs.json"],
            [*peer, "--onnxrt"],
        ]
        rounds = [[peak_memory(*command)[:2] for command in commands] for _ in range(4 if full else 2)][1:]
        medians = [[statistics.median(figures) for figures in zip(*side)] for side in zip(*rounds)]
        ours = medians[0]
        row = [title, f"{ours[0]:.1f} s, {ours[1] / 1e6:.0f} MB"]
        row += [
            f"{seconds:.1f} s, {memory / 1e6:.0f} MB ({ours[0] / seconds:.2f}, {ours[1] / memory:.2f})"
            for seconds, memory in medians[1:]
        ]
        rows.append(row)
        shutil.rmtree(work)
    header = ["One call of", "layerdiff", "Polygraphy, with saved outputs", "Polygraphy, with two runners"]
    yield Table(
        "An ONNX file",
        header,
        rows,
        "Each runs the file and compares all its tensors. In brackets is layerdiff's share of each figure.",
    )
