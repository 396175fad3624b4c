"""Python programs for the tests to record. They know nothing of layerdiff. Each argument names one to run."""

import hashlib
import multiprocessing
import os
import subprocess
import sys
import threading

import torch
from networks import image, ramp, seeded
from torch import nn


def show(*tensors):
    for tensor in tensors:
        print(hashlib.sha1(tensor.detach().contiguous().numpy().tobytes()).hexdigest(), flush=True)


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return image(index)[0]


def loader():
    model = seeded()
    for batch in torch.utils.data.DataLoader(Images(), batch_size=2, num_workers=2):
        show(model(batch))


def children():
    show(seeded()(image()))
    subprocess.run(["echo", "a child"], check=True)
    os.system("echo a shell")
    worker = multiprocessing.get_context("fork").Process(target=lambda: show(seeded()(image(1))))
    worker.start()
    worker.join()


def threads():
    model, results = seeded(), {}
    pool = [threading.Thread(target=lambda i=i: results.update({i: model(image(i))})) for i in range(8)]
    for thread in pool:
        thread.start()
    for thread in pool:
        thread.join()
    show(*(results[i] for i in range(8)))


def short_lived():
    for round in range(20):
        show(seeded(nn.Linear, 4, 1 + round)(ramp((1, 4))))


def training():
    from torch.utils.checkpoint import checkpoint

    model = seeded().train()
    optimiser = torch.optim.Adam(model.parameters(), foreach=True)
    for step in range(2):
        optimiser.zero_grad()
        checkpoint(model, image(step), use_reentrant=False).square().mean().backward()
        optimiser.step()
        show(model.head.weight)


def compiled(backend="aot_eager"):
    model = seeded()
    fast = torch.compile(model, backend=backend, fullgraph=True)
    with torch.no_grad():
        show(fast(image(0)), fast(image(1)), torch.compile(lambda x: model(x) + 1, backend=backend)(image(2)))
    print(torch._dynamo.utils.counters["stats"]["unique_graphs"])


def inductor():
    compiled("inductor")


def exported():
    model = seeded()
    for strict in (False, True):
        program = torch.export.export(model, (image(),), strict=strict)
        print(program.graph_module.code)
    with torch.no_grad():
        show(program.module()(image()), model(image()))


class Shard(nn.Module):
    """Exchanges its activations in each of the usual ways."""

    def __init__(self):
        super().__init__()
        self.local = nn.Linear(4, 4)
        self.summed = Exchange(lambda x: (torch.distributed.all_reduce(x), x)[1])
        self.started = Exchange(self.start)
        self.gathered = Exchange(self.gather)
        self.functional = Exchange(self.reduce_functionally)

    def start(self, x):
        # Rank 0 returns while its collective cannot have finished, since rank 1 has yet to join it.
        if torch.distributed.get_rank() == 1:
            self.store.wait(["returned"])
        self.work = torch.distributed.all_reduce(x, async_op=True)
        return x

    def gather(self, x):
        parts = [torch.empty_like(x) for _ in range(2)]
        torch.distributed.all_gather(parts, x)
        return parts[1]

    def reduce_functionally(self, x):
        from torch.distributed import _functional_collectives as collectives

        return collectives.all_reduce(x, "sum", torch.distributed.group.WORLD) + 0

    def forward(self, x):
        self.store = torch.distributed.distributed_c10d._get_default_store()
        running = self.started(self.summed(self.local(x)))
        if torch.distributed.get_rank() == 0:
            self.store.set("returned", "")
        self.work.wait()
        return self.functional(self.gathered(running + torch.distributed.get_rank()))


class Exchange(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x * 1)


def ranks():
    torch.distributed.init_process_group("gloo")
    with torch.no_grad():
        seeded(Shard)(ramp((1, 4), torch.distributed.get_rank()))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)  # OpenMP does not survive a fork
    for name in sys.argv[1:]:
        globals()[name]()
