"""How the cost of `layerdiff compare` grows with work of awkward shapes."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import layerdiff
import torch
from torch import nn
from torch.nn import functional

from ._harness import Table, peak_memory
from ._recorders import bytes_in

WIDTH = 32
Shape = Callable[[int, bool], object]  # of a size, and whether it is the port


class Residual(nn.Module):
    def __init__(self, is_port: bool) -> None:
        super().__init__()
        self.is_port, self.norm, self.linear = is_port, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        inner = self.linear(self.norm(x))
        activated: torch.Tensor = inner * inner.sigmoid() if self.is_port else functional.silu(inner)
        return x + 0.1 * activated


class Recurrence(Residual):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        state = x[0]
        for frame in x:
            state = super().forward(0.5 * state + frame)
        return state


def many_calls(size: int, is_port: bool) -> None:
    model = nn.Sequential(*(Residual(is_port) for _ in range(10)))
    for _ in range(200 * size):
        model(torch.randn(8, WIDTH))


def long_loop(size: int, is_port: bool) -> None:
    Recurrence(is_port)(torch.randn(200 * size, 8, WIDTH))


def stale_checkpoint(size: int, is_port: bool) -> None:
    x, blocks = torch.randn(8, WIDTH), [Residual(is_port) for _ in range(100 * size)]
    for block in blocks if is_port else ():
        block.linear.weight.add_(torch.randn(WIDTH, WIDTH), alpha=0.01)
    nn.Sequential(*blocks)(x)


def data_set(size: int, is_port: bool) -> None:
    model, pixels = nn.Conv2d(1, 4, 5), torch.randint(256, (6000 * size, 1, 28, 28), dtype=torch.uint8)
    samples = pixels.float().div_(255)[:64] if is_port else [image.float() / 255 for image in pixels[:64]]
    model(torch.stack([(sample - 0.13) / (0.38 if is_port else 0.31) for sample in samples]))


def large_tensor(size: int, is_port: bool) -> None:
    nn.Sequential(nn.Linear(4, 256), nn.LeakyReLU(0.2 if is_port else 0.1))(torch.randn(100_000 * size, 4))


def decoding(tokens: int, is_port: bool) -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    attention = "eager" if is_port else "sdpa"
    model = transformers.GPT2LMHeadModel.from_pretrained(
        "openai-community/gpt2", attn_implementation=attention
    )
    prompt = torch.randint(1000, 40000, (1, 16), generator=torch.Generator().manual_seed(0))
    model.eval().generate(prompt, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False)


def cost(shape: Shape, size: int, status: int, pair: Path, rounds: int) -> tuple[float, float, float]:
    """The traces' bytes, the least seconds, and the most memory."""
    for side in "reference", "port":
        torch.manual_seed(0)
        with torch.no_grad(), layerdiff.record(pair / side):
            shape(size, side == "port")
    command = ("layerdiff", "compare", pair / "reference", pair / "port")
    runs = [peak_memory(*command, status=status) for _ in range(rounds)]
    size_on_disk = bytes_in(pair)
    shutil.rmtree(pair)
    return size_on_disk, min(run[0] for run in runs), max(run[1] for run in runs)


def run(scratch: Path, full: bool) -> Iterator[Table]:
    factor, rounds = (10, 3) if full else (2, 1)
    shapes: list[tuple[str, Shape, tuple[int, int], int]] = [
        ("200 calls of 10 blocks", many_calls, (1, factor), 0),
        ("A loop of 200 steps in one call", long_loop, (1, factor), 0),
        ("100 layers with stale weights", stale_checkpoint, (1, factor), 1),
        ("64 of 6,000 images that are scaled at once", data_set, (1, factor), 1),
        ("A wrong argument on 100 MB", large_tensor, (1, factor), 1),
        ("GPT-2, 64 tokens, fused and eager attention", decoding, (64, 512 if full else 96), 0),
    ]
    rows = []
    for title, shape, sizes, status in shapes:
        small, large = (cost(shape, size, status, scratch / "pair", rounds) for size in sizes)
        units = ((1e6, "MB", 0), (1, "s", 2), (1e6, "MB", 0))
        cells = [
            f"{before / unit:.{digits}f} to {after / unit:.{digits}f} {name} ({after / before:.1f})"
            for before, after, (unit, name, digits) in zip(small, large, units)
        ]
        rows.append([title, f"{sizes[1] / sizes[0]:g}", *cells])
    yield Table("Comparing more", ["From", "Times", "Traces", "Time", "Peak memory"], rows)
