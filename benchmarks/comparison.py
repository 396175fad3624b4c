"""`layerdiff compare` against a script that loads `torch.save` dumps, and as the calls grow in number."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import layerdiff
import torch
from torch import nn

from ._harness import Table, alternate, peak_memory
from ._models import bert, resnet50

MEMORY_CAP = 128 << 20
NO_REPLAY = ("--atol", "1e-2")
SIDES = ("reference", "candidate")


@contextlib.contextmanager
def dumping(model: nn.Module, directory: Path) -> Iterator[None]:
    """Saves the outputs of the modules that compute something themselves, so that none is there twice."""
    directory.mkdir()
    numbers = itertools.count()

    def save(module: nn.Module, inputs: object, output: torch.Tensor) -> None:
        torch.save(output, directory / f"{next(numbers)}.pt")

    leaves = [
        m for m in model.modules() if not any(m.children()) and not isinstance(m, (nn.Identity, nn.Dropout))
    ]
    with contextlib.ExitStack() as hooks:
        for leaf in leaves:
            hooks.enter_context(leaf.register_forward_hook(save))
        yield


def make_pair(pair: Path, model: nn.Module, calls: Callable[[str], object], *, dump: bool = False) -> None:
    for side in SIDES:
        with layerdiff.record(pair / side):
            calls(side)
        if dump:
            with dumping(model, pair / f"{side}-dump"):
                calls(side)


def torch_load_script(pair: Path) -> list[list[float]]:
    """The same metrics, though in float32, and with no time counted for importing PyTorch."""
    rows = []
    for path in (pair / "reference-dump").iterdir():
        a, b = (torch.load(pair / f"{side}-dump" / path.name).flatten() for side in SIDES)
        difference = b - a
        largest, worst = difference.abs().max(0)
        norm = a.norm()
        counts = [flags.count_nonzero() for flags in (a.isnan(), b.isnan(), a.isinf(), b.isinf())]
        figures = [largest, worst, difference.norm() / norm, a.dot(b) / (norm * b.norm()), *counts]
        rows.append([float(figure) for figure in figures])
    return rows


def compare(pair: Path, *flags: str, prefix: tuple[str, ...] = ()) -> tuple[float, int]:
    """Seconds and peak memory. The two sides must match, and not bit for bit."""
    seconds, memory, output = peak_memory(
        *prefix, "layerdiff", "compare", *(pair / side for side in SIDES), *flags
    )
    if "bit-identical" in output.partition("\n")[0]:
        raise RuntimeError(f"the two sides of {pair.name} do not differ by rounding on this machine")
    return seconds, memory


def gigabytes(pair: Path, suffix: str = "") -> str:
    files = [path for side in SIDES for path in (pair / f"{side}{suffix}").rglob("*.*")]
    return f"{sum(path.stat().st_size for path in files) / 1e9:.2f} GB"


def against_script(title: str, pair: Path, rounds: int) -> list[str]:
    sides: dict[str, Callable[[], object]] = {
        "script": partial(torch_load_script, pair),
        "metrics": partial(compare, pair, *NO_REPLAY),
        "verdict": partial(compare, pair),
    }
    script, metrics, verdict = alternate(sides, rounds).values()
    row = [title, gigabytes(pair, "-dump"), gigabytes(pair), f"{script:.2f} s"]
    for side in SIDES:
        shutil.rmtree(pair / f"{side}-dump")
    return [
        *row,
        *(f"{s:.2f} s ({s / script:.2f})" for s in (metrics, verdict)),
        f"{max(verdict - metrics, 0):.2f} s",
    ]


def growth(title: str, few: Path, many: Path, rounds: int) -> list[str]:
    runs = [(*compare(few), *compare(many)) for _ in range(rounds)]
    time, memory, more_time, more_memory = (statistics.median(column) for column in zip(*runs))
    return [
        title,
        f"{time:.2f} s to {more_time:.2f} s ({more_time / time:.1f})",
        f"{memory / 1e6:.0f} MB to {more_memory / 1e6:.0f} MB ({more_memory / memory:.1f})",
    ]


def with_other_convolutions(model: nn.Module, images: list[torch.Tensor], side: str) -> None:
    torch.backends.mkldnn.enabled = side == "reference"  # type: ignore[assignment]
    for image in images:
        model(image)
    torch.backends.mkldnn.enabled = True  # type: ignore[assignment]


def with_other_attention(model: Any, batches: list[torch.Tensor], side: str) -> None:
    """One side's fused attention is the other's separate operators, so every layer is replayed."""
    model.set_attn_implementation("sdpa" if side == "reference" else "eager")
    for batch in batches:
        model(batch)


def with_nudged_inputs(model: nn.Module, inputs: torch.Tensor, side: str) -> None:
    for x in inputs if side == "reference" else inputs.nextafter(2 * inputs):
        model(x)


def run(scratch: Path, full: bool) -> Iterator[Table]:
    count, rounds = (10, 3) if full else (2, 1)
    torch.manual_seed(0)
    tiny = nn.Sequential(*(layer for _ in range(500) for layer in (nn.Linear(16, 16), nn.Tanh())))
    for linear in (layer for layer in tiny if isinstance(layer, nn.Linear)):
        nn.init.orthogonal_(linear.weight)
        nn.init.zeros_(linear.bias)
    (vision, images), (text, tokens) = resnet50(), bert()
    speeds, growths, note = [], [], ""
    workloads: list[tuple[str, nn.Module, Callable[..., None], Callable[[int], Any]]] = [
        (
            "ResNet-50, oneDNN on and off",
            vision,
            with_other_convolutions,
            lambda n: [images(1) for _ in range(n)],
        ),
        (
            "BERT-base, fused and eager attention",
            text,
            with_other_attention,
            lambda n: [tokens(1) for _ in range(n)],
        ),
        (
            "1,000 tiny operators",
            tiny.requires_grad_(False),
            with_nudged_inputs,
            lambda n: torch.randn(n, 4, 16),
        ),
    ]
    for title, model, calls, make_inputs in workloads:
        few, many = scratch / "few", scratch / "many"
        make_pair(few, model, partial(calls, model, make_inputs(1)))
        make_pair(many, model, partial(calls, model, make_inputs(count)), dump=model is not tiny)
        if model is not tiny:
            speeds.append(against_script(title, many, rounds))
        growths.append(growth(title, few, many, rounds))
        if model is vision:
            seconds, _ = compare(many, prefix=("prlimit", f"--data={MEMORY_CAP}"))
            note = f"Allowed {MEMORY_CAP >> 20} MiB, ResNet-50's {gigabytes(many)} take {seconds:.2f} s."
        shutil.rmtree(few)
        shutil.rmtree(many)

    header = [f"{count} calls of", "Dumps", "Traces", "`torch.load` script", "Metrics", "Verdict", "Replay"]
    yield Table("Comparing", header, speeds, "In brackets is the ratio to the script.")
    header = [f"One call to {count} of", "Time", "Peak memory"]
    yield Table(f"Comparing {count} times the calls", header, growths, note)
