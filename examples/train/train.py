"""Trains a small CNN to tell which quarter of a picture is the brightest: `python train.py START [STEPS]`.

START gets the initial weights and the data, which train.cpp then loads.
"""

import sys

import torch
from torch import nn
from torch.nn import functional

SAMPLES, BATCH = 512, 16


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.norm = nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.conv2, self.head = nn.Conv2d(8, 8, 3, padding=1), nn.Linear(8 * 4 * 4, 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.norm(self.conv1(x)).relu(), 2)
        x = functional.max_pool2d(self.conv2(x).relu(), 2)
        scores: torch.Tensor = self.head(x.flatten(1))
        return scores


torch.manual_seed(0)
net, pictures = Net(), torch.randn(SAMPLES, 1, 16, 16)
labels = functional.avg_pool2d(pictures, 8).flatten(1).argmax(1)
torch.save({**net.state_dict(), "pictures": pictures, "labels": labels}, sys.argv[1])

optimiser = torch.optim.AdamW(net.parameters(), lr=3e-3, weight_decay=0.05)
for step in range(int(sys.argv[2]) if len(sys.argv) > 2 else 200):
    first = step * BATCH % SAMPLES
    optimiser.zero_grad()
    loss = functional.cross_entropy(net(pictures[first : first + BATCH]), labels[first : first + BATCH])
    loss.backward()  # type: ignore[no-untyped-call]
    optimiser.step()
    if step % 50 == 0:
        print(f"step {step}: loss {loss.item():.4f}")
