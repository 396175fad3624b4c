"""Trains on two ranks with half of each batch: `ranks.py STORE average|sum`."""

import sys

import torch
from torch import distributed

from training.jobs import SGD, Job


def train(rank, store, mode):
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    job = Job("transformer", **SGD)
    job.inputs, job.labels = job.inputs.chunk(2, 1)[rank], job.labels.chunk(2, 1)[rank]
    if mode == "average":
        job.net = torch.nn.parallel.DistributedDataParallel(job.net)
    else:
        job.optimiser.register_step_pre_hook(lambda *_: sum_gradients(job.net))
    job()
    distributed.barrier()
    distributed.destroy_process_group()


def sum_gradients(net):
    for weight in net.parameters():
        distributed.all_reduce(weight.grad)


if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, tuple(sys.argv[1:]), nprocs=2, start_method="fork")
