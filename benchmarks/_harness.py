"""What the sections share.

A section is a public module with `run(scratch: Path, full: bool) -> Iterator[Table]`. Unless `full` is set,
it takes the same measurements with smaller sizes and fewer rounds.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

# A child starts with its parent's peak memory, so a small process has to stand between.
_MEASURE_CHILD = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(f"\\n{time.perf_counter() - start} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
sys.exit(status)
"""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def markdown(self) -> str:
        lines = [f"| {' | '.join(row)} |" for row in (self.header, *self.rows)]
        lines.insert(1, "|" + "---|" * len(self.header))
        return "\n\n".join(filter(None, [f"### {self.title}", "\n".join(lines), self.note]))


def alternate(sides: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each side's median seconds. The sides take turns, after one round that only warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds + 1):
        for name, side in sides.items():
            start = time.perf_counter()
            side()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def peak_memory(*command: object, status: int = 0) -> tuple[float, int, str]:
    """The seconds, peak resident bytes and output of a command, which has to exit with `status`."""
    words = [sys.executable, "-c", _MEASURE_CHILD, *map(str, command)]
    finished = subprocess.run(words, capture_output=True, text=True)
    if finished.returncode != status:
        raise RuntimeError(f"{words[3:]} failed:\n{finished.stdout[:2000]}{finished.stderr}")
    output, _, figures = finished.stdout.rstrip().rpartition("\n")
    seconds, kibibytes = figures.split()
    return float(seconds), int(kibibytes) * 1024, output
