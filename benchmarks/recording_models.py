"""What recording adds to a call of ResNet-50 and of BERT-base, beside other ways to keep activations."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks._harness import Table
from benchmarks._models import SEEDED, bert, resnet50
from benchmarks._recorders import Call, Side, measure, measure_once, plain, recorded, saved_in_hooks

CORES = len(os.sched_getaffinity(0))
_PRETRAINED = {"ResNet-50": resnet50, "BERT-base": bert}
_MODELS = {name: functools.cache(load) for name, load in {**_PRETRAINED, **SEEDED}.items()}


class Case(NamedTuple):
    model: str
    batch: int
    threads: int
    calls: int
    rounds: int

    def label(self) -> str:
        return f"{self.model}, batch {self.batch}"


CASES = [
    Case("ResNet-50", 1, CORES, calls=6, rounds=7),
    Case("ResNet-50", 8, CORES, calls=1, rounds=2),
    Case("BERT-base", 1, CORES, calls=4, rounds=7),
    Case("ResNet-50", 1, max(1, CORES - 1), calls=6, rounds=3),
    Case("BERT-base", 1, max(1, CORES - 1), calls=4, rounds=3),
]


def _cases(full: bool) -> list[Case]:
    return CASES if full else [Case(model, 1, CORES, calls=2, rounds=1) for model in _PRETRAINED]


def _plain_write(size: int) -> Side:
    block = os.urandom(1 << 20)

    @contextlib.contextmanager
    def side(directory: Path) -> Iterator[Call]:
        directory.mkdir()
        with open(directory / "bytes", "wb", buffering=0) as file:
            yield lambda _: sum(file.write(block) for _ in range(size // len(block)))

    return side


def _added_by_torchlens(cases: list[Case], scratch: Path) -> dict[Case, float]:
    """TorchLens wraps PyTorch's functions for good, so it has a process to itself, and its baseline first."""
    import torchlens

    seconds: dict[Case, float] = {}
    for is_traced in (False, True):
        for case in cases:
            if case.threads != CORES:
                continue
            model, new_input = _MODELS[case.model]()
            call = functools.partial(torchlens.trace, model) if is_traced else model
            inputs = functools.partial(new_input, case.batch)
            cost = measure({"": plain(call)}, inputs, 0, 1 if is_traced else 3, scratch)[""]
            seconds[case] = cost.first - seconds.get(case, 0)
    return seconds


def _on_device(make: Callable[[int], torch.Tensor], batch: int, device: str) -> torch.Tensor:
    return make(batch).to(device)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}"


def tables(cases: list[Case], device: str, torchlens: dict[Case, float], scratch: Path) -> Iterator[Table]:
    later_rows, first_rows = [], []
    for case in cases:
        torch.set_num_threads(case.threads)
        model, make = _MODELS[case.model]()
        model.to(device)
        new_input = functools.partial(_on_device, make, case.batch, device)
        one, two = (
            measure_once(recorded(model), [new_input() for _ in range(calls)], scratch / "side")
            for calls in (1, 2)
        )
        activations = two.bytes_written - one.bytes_written
        sides = {
            "plain": plain(model),
            "layerdiff": recorded(model),
            "save": saved_in_hooks(model),
            "write": _plain_write(activations),
        }
        costs = measure(sides, new_input, case.calls, case.rounds, scratch)
        base, floor = costs["plain"].later, costs["write"].later
        ours, save = costs["layerdiff"].later - base, costs["save"].later - base
        lens = torchlens.get(case)
        later_rows.append(
            [
                *(case.label(), str(case.threads), *map(_milliseconds, (base, ours, save))),
                f"{ours / save:.2f}",
                *(("", "") if lens is None else (_milliseconds(lens), f"{ours / lens:.2f}")),
                *(_milliseconds(floor), f"{ours / floor:.2f}"),
            ]
        )
        if case.threads == CORES:
            first = measure({"": recorded(model)}, new_input, 0, 1, scratch)[""]
            dump = costs["save"].bytes_written / (case.calls + 1)
            sizes = [f"{size / 1e6:.0f}" for size in (first.bytes_written, activations, dump)]
            first_rows.append(
                [case.label(), _milliseconds(first.first - base), *sizes, f"{activations / dump:.2f}"]
            )
    torch.set_num_threads(CORES)

    peers = ["`torch.save` hooks add", "ratio", "TorchLens adds", "ratio", "plain write", "ratio"]
    yield Table(
        f"Milliseconds for each later call on {device}",
        ["Workload", "Threads", "Plain call", "layerdiff adds", *peers],
        later_rows,
        "layerdiff records every operator, and its time includes emptying its buffer. The hooks save module "
        "outputs alone, and TorchLens keeps its tensors in memory. The plain write is of as many bytes as "
        f"layerdiff wrote. The machine has {CORES} cores.",
    )
    yield Table(
        f"The first call, which stores the weights, and sizes on {device}",
        [
            "Workload",
            "First call adds, ms",
            "First call, MB",
            "Later call, MB",
            "`torch.save` dump, MB",
            "ratio",
        ],
        first_rows,
    )


def run(scratch: Path, full: bool) -> Iterator[Table]:
    # TorchLens refuses to run in a child of multiprocessing.
    cases = _cases(full)
    printed = subprocess.check_output([sys.executable, "-m", __name__, json.dumps(cases), scratch], text=True)
    torchlens = {Case(*case): seconds for case, seconds in json.loads(printed.splitlines()[-1])}
    yield from tables(cases, "cpu", torchlens, scratch)


if __name__ == "__main__":
    added = _added_by_torchlens([Case(*case) for case in json.loads(sys.argv[1])], Path(sys.argv[2]))
    print(json.dumps(list(added.items())))
