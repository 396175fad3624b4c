"""`--sensitivity` against the loop that really quantises one layer at a time."""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

import layerdiff
import torch

from ._harness import Table
from ._quantized import MODELS, true_ranking

TOP = 5


def run(scratch: Path, full: bool) -> Iterator[Table]:
    rows = []
    for title, load in list(MODELS.items())[: None if full else 1]:
        with torch.no_grad():
            it = load()
            for side, model in ("reference", it.model), ("port", it.quantized(it.layers)):
                with layerdiff.record(scratch / side, force=True):
                    model(it.sample)
            start = time.perf_counter()
            truth = true_ranking(it)
        times = [time.perf_counter() - start]
        for sensitivity in False, True:
            start = time.perf_counter()
            report = layerdiff.assert_match(
                scratch / "reference", scratch / "port", allow="quantization", sensitivity=sensitivity
            )
            times.append(time.perf_counter() - start)
        shared = {row["module"] for row in report["sensitivity"][:TOP]}.intersection(truth[:TOP])
        rows.append([title, str(len(it.layers)), str(len(shared)), *(f"{each:.1f} s" for each in times)])
    header = ["Model", "Layers", f"Of the true top {TOP}", "The loop", "`compare`", "With `--sensitivity`"]
    yield Table("Sensitivity", header, rows)
