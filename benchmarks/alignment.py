"""How the time of `compare` grows with the number of operators, for a port that shares no names."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import layerdiff
import torch
from torch import nn

from benchmarks._harness import Table, alternate

WIDTH = 16
OPERATORS_PER_BLOCK = 5


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)  # all ones, so that only position tells the norms apart
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)
        self.down.weight.data *= 0.01

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        change: torch.Tensor = self.down(torch.relu(self.up(self.norm(x))))
        return x + change


def record_pair(directory: Path, blocks: int, calls: int) -> None:
    """The port has no modules and no batch dimension, transposed weights, and its calls in reverse order."""
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(blocks))).eval()
    inputs = [torch.randn(1, 4, WIDTH) for _ in range(calls)]
    with torch.no_grad():
        weights = [[tensor.t().contiguous().clone() for tensor in block.parameters()] for block in model]
        with layerdiff.record(directory / "reference"):
            for x in inputs:
                model(x)
        with layerdiff.record(directory / "port"):
            for (x,) in reversed(inputs):
                for gain, shift, up, bias, down in weights:
                    normed = nn.functional.layer_norm(x, [WIDTH], gain, shift)
                    x = torch.addmm(bias, normed, up).relu_() @ down + x


def comparison(directory: Path) -> None:
    command = ["layerdiff", "compare", str(directory / "reference"), str(directory / "port")]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def run(scratch: Path, full: bool) -> Iterator[Table]:
    sizes, rounds = ((20_000, 200_000), 3) if full else ((2_000, 20_000), 1)
    rows = []
    for shape, is_deep in ("One call of a deep model", True), ("Many calls of 100 operators", False):
        for size in sizes:
            blocks = size // OPERATORS_PER_BLOCK if is_deep else 20
            record_pair(scratch / f"{is_deep}-{size}", blocks, size // (blocks * OPERATORS_PER_BLOCK))
        small, large = (scratch / f"{is_deep}-{size}" for size in sizes)
        seconds = alternate(
            {"small": partial(comparison, small), "large": partial(comparison, large)}, rounds
        )
        ratio = seconds["large"] / seconds["small"]
        rows.append([shape, f"{seconds['small']:.2f} s", f"{seconds['large']:.2f} s", f"{ratio:.1f}"])
    yield Table(
        "Alignment",
        ["Pair", *(f"{size:,} operators" for size in sizes), "Ratio"],
        rows,
        "The whole of `compare`, which must answer `match`: loading, alignment, metrics and the verdict.",
    )
