"""Small seeded models. tests/programs/networks.cpp has the port of `Network`."""

import math

import torch
from torch import nn


def ramp(shape, phase=0):
    return (torch.arange(math.prod(shape), dtype=torch.float64) * 0.37 + phase).sin().float().view(shape)


def image(phase=0):
    return ramp((2, 3, 40, 40), phase)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.act = nn.SiLU()
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(x + self.act(self.norm(self.conv(x))))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
        self.blocks = nn.ModuleList([Residual(), Residual()])
        self.mix = nn.Linear(16, 16)
        self.head = nn.Linear(16, 5, bias=False)

    @torch.jit.export
    def encode(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return x.mean((2, 3))

    @torch.jit.export
    def everything(self, x):
        features = self.encode(x)
        return {"pair": [features, features.t()]}, self.head(features)

    def forward(self, x):
        return self.head(self.mix(torch.tanh(self.mix(self.encode(x)))))


def seeded(model_class=Network, *arguments):
    torch.manual_seed(0)
    model = model_class(*arguments)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight.data, module.bias.data, module.running_mean, module.running_var):
                tensor.uniform_(0.5, 1.5)
    return model.eval()
