"""Models of 1,000 tiny operators."""

from __future__ import annotations

import torch
from torch import nn

OPERATORS = 1000
WIDTH = 16


class Chain(nn.Module):
    """Every result is new, so that none is spared by having been stored before."""

    def __init__(self, operators: int) -> None:
        super().__init__()
        self.pairs = operators // 2
        self.step = nn.Parameter(torch.rand(WIDTH), requires_grad=False)
        self.scale = nn.Parameter(1 - torch.rand(WIDTH) / 1000, requires_grad=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.pairs):
            x = x + self.step
            x = x * self.scale
        return x


def in_modules(modules: int) -> nn.Module:
    return nn.Sequential(*(Chain(OPERATORS // modules) for _ in range(modules))).eval()


def as_layers() -> nn.Module:
    """Each operator is a module of its own."""
    layers = []
    for _ in range(OPERATORS // 2):
        linear = nn.Linear(WIDTH, WIDTH, bias=False)
        nn.init.orthogonal_(linear.weight)
        layers += [linear, nn.LeakyReLU(0.99)]
    return nn.Sequential(*layers).eval().requires_grad_(False)


def new_input() -> torch.Tensor:
    return torch.rand(1, WIDTH)
