"""Records small traces into the directory that it is given, for the fuzzer to start from."""

import sys
from pathlib import Path

import layerdiff
import torch
from torch import nn


class Views(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4))
        self.register_buffer("cache", torch.zeros(6, 4))

    def forward(self, x, step):
        self.cache[step] = self.layers(x).sum(0) + self.cache.sum()
        left, right = self.cache.t().chunk(2)
        return torch.cat([left * 0.5, right]).argmax(0), torch.complex(left, right).conj() * 1j


def record(directory):
    torch.manual_seed(0)
    model = Views().eval()
    with layerdiff.record(directory / "views", force=True):
        for step in range(2):
            model(torch.randn(2, 3), step)
    for name in ("float16", "bfloat16", "float32", "float64"):
        dtype = getattr(torch, name)
        values = torch.randn(12_000 // dtype.itemsize).to(dtype)
        with layerdiff.record(directory / name, force=True):
            nn.ReLU()(values)


if __name__ == "__main__":
    with torch.no_grad():
        record(Path(sys.argv[1]))
