"""What recording adds to a model call on a GPU. It prints nothing where there is none."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks._harness import Table
from benchmarks.recording_models import CASES, CORES, tables


def run(scratch: Path, full: bool) -> Iterator[Table]:
    """Calls are so quick there that both forms are the same."""
    if torch.cuda.is_available():
        cases = [case._replace(calls=10, rounds=3) for case in CASES if case.threads == CORES]
        yield from tables(cases, "cuda", {}, scratch)
