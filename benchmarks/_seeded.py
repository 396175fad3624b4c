"""Models of the usual shapes with seeded weights, for a machine that has PyTorch and no network."""

from __future__ import annotations

from collections import OrderedDict

import torch
from torch import nn


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class BasicBlock(nn.Module):
    """The names are timm's, which the fault suite's C++ port has too."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1, self.act1 = (
            _convolution(inputs, width, 3, stride),
            nn.BatchNorm2d(width),
            nn.ReLU(),
        )
        self.conv2, self.bn2, self.act2 = _convolution(width, width, 3), nn.BatchNorm2d(width), nn.ReLU()
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x)))))
        result: torch.Tensor = self.act2(y + (x if self.downsample is None else self.downsample(x)))
        return result


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1, self.act1 = _convolution(inputs, width, 1), nn.BatchNorm2d(width), nn.ReLU()
        self.conv2, self.bn2, self.act2 = (
            _convolution(width, width, 3, stride),
            nn.BatchNorm2d(width),
            nn.ReLU(),
        )
        self.conv3, self.bn3, self.act3 = (
            _convolution(width, 4 * width, 1),
            nn.BatchNorm2d(4 * width),
            nn.ReLU(),
        )
        self.downsample = _shortcut(inputs, 4 * width, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.act2(self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x))))))
        y = self.bn3(self.conv3(y))
        result: torch.Tensor = self.act3(y + (x if self.downsample is None else self.downsample(x)))
        return result


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Sequential | None:
    if inputs == outputs:
        return None
    return nn.Sequential(_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


def resnet(depth: int) -> nn.Module:
    block, expansion, counts = {18: (BasicBlock, 1, (2, 2, 2, 2)), 50: (Bottleneck, 4, (3, 4, 6, 3))}[depth]
    torch.manual_seed(depth)
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=_convolution(3, 64, 7, 2), bn1=nn.BatchNorm2d(64), act1=nn.ReLU(), maxpool=nn.MaxPool2d(3, 2, 1)
    )
    inputs = 64
    for stage, count in enumerate(counts):
        blocks = layers[f"layer{stage + 1}"] = nn.Sequential()
        for index in range(count):
            blocks.append(block(inputs, 64 << stage, 2 if stage > 0 and index == 0 else 1))
            inputs = expansion * 64 << stage
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(inputs, 1000))
    model = nn.Sequential(layers).requires_grad_(False)
    for name, norm in model.named_modules():
        if isinstance(norm, nn.BatchNorm2d):
            # As after training, a block adds little to what it is given. Otherwise rounding would grow.
            ends_block = name.endswith("bn2" if block is BasicBlock else "bn3")
            norm.weight.uniform_(0.5, 1.5).mul_(0.2 if ends_block else 1)
            norm.bias.normal_(std=0.2)
            norm.momentum = 1.0
    model(nn.functional.interpolate(torch.randn(8, 3, 16, 16), 96, mode="bicubic"))  # gives the statistics
    return model.eval()


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.output, self.heads = nn.Linear(width, width), heads

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (project(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for project in self.projections)
        result: torch.Tensor = self.output(
            nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        )
        return result


class _NormedResidual(nn.Module):
    def __init__(self, width: int, branch: nn.Module) -> None:
        super().__init__()
        self.branch, self.norm = branch, nn.LayerNorm(width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.norm(x + self.branch(x))
        return result


def encoder() -> nn.Module:
    """With the sizes of BERT-base."""
    torch.manual_seed(0)
    width, model = 768, nn.Sequential(nn.Embedding(30522, 768), nn.LayerNorm(768))
    for _ in range(12):
        expand = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        model.append(
            nn.Sequential(_NormedResidual(width, _Attention(width, 12)), _NormedResidual(width, expand))
        )
    return model.eval().requires_grad_(False)
