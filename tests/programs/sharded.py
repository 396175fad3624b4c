"""A tensor-parallel model under torchrun. An argument names the rank that gets a wrong weight."""

import sys

import torch
from torch import distributed, nn


class Shard(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        change = self.down(self.up(x).relu())
        distributed.all_reduce(change)
        return x + change


distributed.init_process_group("gloo")
torch.manual_seed(distributed.get_rank())
model = nn.Sequential()
model.blocks = nn.Sequential(Shard(), Shard(), Shard())
with torch.no_grad():
    if sys.argv[1:] == [str(distributed.get_rank())]:
        model.blocks[1].up.weight *= 1.01
    for call in range(2):
        x = torch.linspace(-1, call, 16).view(2, 8) if distributed.get_rank() == 0 else torch.empty(2, 8)
        distributed.broadcast(x, 0)
        model(x)
distributed.destroy_process_group()
