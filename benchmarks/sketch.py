"""The size of a sketch, and what it costs to make one and to compare against it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ._harness import Table, alternate, peak_memory
from ._models import bert, resnet50
from ._recorders import bytes_in
from .comparison import make_pair, with_other_attention, with_other_convolutions


def run(scratch: Path, full: bool) -> Iterator[Table]:
    pair, sketch, rows = scratch / "pair", scratch / "sketch", []
    for title, load, calls in (
        ("ResNet-50", resnet50, with_other_convolutions),
        ("BERT-base", bert, with_other_attention),
    ):
        model, new_input = load()
        make_pair(pair, model, partial(calls, model, [new_input(1)]))
        commands = {
            "making": ("sketch", pair / "reference", "-o", sketch),
            "trace": ("compare", pair / "reference", pair / "candidate"),
            "sketch": ("compare", sketch, pair / "candidate"),
        }
        sides = {name: partial(peak_memory, "layerdiff", *words) for name, words in commands.items()}
        seconds = alternate(sides, 3 if full else 1)
        sizes = f"{bytes_in(pair / 'reference') / 1e6:.0f} MB", f"{sketch.stat().st_size / 1e6:.2f} MB"
        rows.append([title, *sizes, *(f"{each:.2f} s" for each in seconds.values())])
        shutil.rmtree(pair)
    header = ["One call of", "Trace", "Sketch", "Making it", "`compare` with the trace", "With the sketch"]
    yield Table("Sketches", header, rows, "The two sides differ by rounding, and have to match.")
