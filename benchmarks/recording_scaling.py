"""How the recorder's time and memory grow with the number of calls, and with the size of its buffer."""

from __future__ import annotations

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import layerdiff
import torch
from torch import nn

from benchmarks import _tiny
from benchmarks._harness import Table, peak_memory


def _wide() -> tuple[nn.Module, tuple[int, ...]]:
    """It makes values far faster than they can be written, and so keeps the buffer full."""
    return nn.Sequential(*(nn.PReLU(init=0.9) for _ in range(4))), (1 << 20,)


_WORKLOADS = {"tiny": lambda: (_tiny.in_modules(10), (1, _tiny.WIDTH)), "wide": _wide}


def _measure(scratch: Path, workload: str, calls: int, buffer: str) -> tuple[float, float]:
    trace = scratch / "trace"
    command = [sys.executable, "-m", __name__, workload, calls, trace, buffer]
    _, peak, output = peak_memory(*command)
    shutil.rmtree(trace, ignore_errors=True)
    return float(output), peak / 2**20


def run(scratch: Path, full: bool) -> Iterator[Table]:
    tiny_calls, wide_calls = (50, 10) if full else (10, 3)
    rows = []
    _measure(scratch, "wide", 10 * wide_calls, "64M")  # warms the page cache
    for label, workload, calls, buffer in (
        ("1,000 tiny operators", "tiny", tiny_calls, "64M"),
        ("16 MiB of values a call", "wide", wide_calls, "64M"),
        ("16 MiB of values a call", "wide", wide_calls, "4M"),
    ):
        _, unrecorded = _measure(scratch, workload, 10 * calls, "")
        (few_seconds, few_peak), (seconds, peak) = (
            _measure(scratch, workload, count, buffer) for count in (calls, 10 * calls)
        )
        growth = [f"{seconds / few_seconds:.1f}", f"{peak / few_peak:.2f}", f"{peak - unrecorded:.0f}"]
        rows.append([label, buffer, f"{calls} and {10 * calls}", *growth])
    header = [
        "Workload",
        "Buffer",
        "Calls",
        "Time grows",
        "Peak memory grows",
        "Peak above no recording, MiB",
    ]
    yield Table("Recording ten times the calls", header, rows)


def _call_repeatedly(workload: str, calls: str, trace: str, buffer: str) -> None:
    torch.set_num_threads(1)
    model, shape = _WORKLOADS[workload]()
    with torch.no_grad(), layerdiff.record(trace, buffer=buffer) if buffer else contextlib.nullcontext():
        start = time.perf_counter()
        for _ in range(int(calls)):
            model(torch.randn(shape))
    print(time.perf_counter() - start)


if __name__ == "__main__":
    _call_repeatedly(*sys.argv[1:])
