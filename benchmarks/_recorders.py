"""The ways to record a model call that the benchmarks set side by side."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import layerdiff
import torch
from layerdiff.torch._values import named_tensors
from torch import nn

Call = Callable[[torch.Tensor], object]
# Given an empty place on the disk, yields a recorded call. Leaving it waits until everything is written.
Side = Callable[[Path], AbstractContextManager[Call]]


def plain(call: Call) -> Side:
    return lambda directory: contextlib.nullcontext(call)


def recorded(call: Call, runs: str | None = None) -> Side:
    @contextlib.contextmanager
    def side(directory: Path) -> Iterator[Call]:
        with layerdiff.record(directory, runs=runs):
            yield call

    return side


def saved_in_hooks(model: nn.Module) -> Side:
    @contextlib.contextmanager
    def side(directory: Path) -> Iterator[Call]:
        directory.mkdir()
        numbers = itertools.count()

        def save(module: nn.Module, arguments: object, output: object) -> None:
            for _, tensor in named_tensors(output):
                torch.save(tensor, directory / f"{next(numbers)}.pt")

        with contextlib.ExitStack() as hooks:
            for module in model.modules():
                hooks.enter_context(module.register_forward_hook(save))
            yield model

    return side


def bytes_in(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@dataclass(frozen=True)
class Cost:
    first: float  # seconds for the first call, with the start of the recording
    later: float  # seconds for each later call, with its share of the wait at the end
    bytes_written: int


def _settle(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def measure_once(side: Side, inputs: list[torch.Tensor], directory: Path) -> Cost:
    device = inputs[0].device
    start = _settle(device)
    with torch.no_grad(), side(directory) as call:
        call(inputs[0])
        middle = _settle(device)
        for value in inputs[1:]:
            call(value)
    end = _settle(device)
    size = bytes_in(directory)
    shutil.rmtree(directory, ignore_errors=True)
    later_calls = len(inputs) - 1
    return (
        Cost(middle - start, (end - middle) / later_calls, size)
        if later_calls
        else Cost(end - start, 0, size)
    )


def _touch_free_memory(size: int, scratch: Path) -> None:
    """A virtual machine may hand back what has been free for a moment, and then gets it ten times slower."""
    block = bytes(1 << 20)
    with tempfile.TemporaryFile(dir=scratch, buffering=0) as file:
        for _ in range(size // len(block)):
            file.write(block)


def measure(
    sides: Mapping[str, Side], new_input: Callable[[], torch.Tensor], calls: int, rounds: int, scratch: Path
) -> dict[str, Cost]:
    """Medians. The sides take turns, after one round that only warms the page cache and the kernels.

    What the first call leaves in the buffer counts against the later ones.
    """
    costs: dict[str, list[Cost]] = {name: [] for name in sides}
    for _ in range(rounds + 1):
        for name, side in sides.items():
            _touch_free_memory(costs[name][-1].bytes_written if costs[name] else 0, scratch)
            costs[name].append(measure_once(side, [new_input() for _ in range(calls + 1)], scratch / "side"))
    return {
        name: Cost(
            statistics.median(cost.first for cost in found[1:]),
            statistics.median(cost.later for cost in found[1:]),
            found[-1].bytes_written,
        )
        for name, found in costs.items()
    }
