"""What recording adds to a model call on a GPU, and what `--device` saves. It prints nothing without one."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import layerdiff
import torch

from benchmarks._harness import Table, alternate, peak_memory
from benchmarks._models import SEEDED
from benchmarks.recording_models import CORES, Case, tables

DEVICE = os.environ.get("LAYERDIFF_TEST_DEVICE", "cuda")
BATCH = 8


def _comparison(scratch: Path, rounds: int) -> Table:
    rows = []
    traces = {"cpu": scratch / "reference", f"{DEVICE}:0": scratch / "candidate"}
    for name, load in SEEDED.items():
        model, make = load()
        given = make(BATCH)
        for device, trace in traces.items():
            model.to(device)
            with torch.no_grad(), layerdiff.record(trace, force=True):
                model(given.to(device))
        command = ["layerdiff", "compare", *traces.values(), "--device"]
        sides = {device: functools.partial(peak_memory, *command, device) for device in traces}
        own, on_device = alternate(sides, rounds).values()
        rows.append([f"{name}, batch {BATCH}", f"{own:.2f}", f"{on_device:.2f}", f"{own / on_device:.2f}"])
    return Table("Seconds for `compare`", ["Workload", "Default", f"`--device {DEVICE}`", "Speed-up"], rows)


def run(scratch: Path, full: bool) -> Iterator[Table]:
    if DEVICE == "cuda" and not torch.cuda.is_available():
        return
    calls, rounds = (10, 3) if full else (4, 1)
    cases = [Case(model, batch, CORES, calls, rounds) for model in SEEDED for batch in (1, BATCH)[: 1 + full]]
    yield from tables(cases, DEVICE, {}, scratch)
    yield _comparison(scratch, rounds)
