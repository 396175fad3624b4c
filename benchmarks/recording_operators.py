"""The fixed costs of recording: for each tiny operator, for each token, and for an unselected run."""

from __future__ import annotations

import functools
import subprocess
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from layerdiff._paths import command

from benchmarks import _tiny
from benchmarks._harness import Table, alternate
from benchmarks._models import resnet50
from benchmarks._recorders import measure, plain, recorded


def _in_cpp(program: Path, scratch: Path, full: bool) -> list[str]:
    """The whole process is timed, so starting it, and the end of its recording, count too."""
    calls, rounds = (500, 3) if full else (200, 1)
    words: list[str | Path] = [program, "tiny-operators", f"calls={calls}"]
    recording: list[str | Path] = [command(), "run", "--force", "-o", scratch / "cpp", "--"]
    idle: list[str | Path] = [program, "tiny-operators", "calls=0"]
    sides = {"idle": idle, "off": words, "on": recording + words}
    seconds = alternate(
        {
            name: functools.partial(subprocess.run, side, check=True, capture_output=True)
            for name, side in sides.items()
        },
        rounds,
    )
    spans = seconds["off"] - seconds["idle"], seconds["on"] - seconds["off"]
    return ["C++, plain tensor code", *(f"{span / calls / _tiny.OPERATORS * 1e6:.1f}" for span in spans)]


def tiny_operators(scratch: Path, full: bool) -> Table:
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(_tiny.in_modules(10), _tiny.new_input())  # type: ignore[no-untyped-call]
    models = {
        "Python, in 10 modules": _tiny.in_modules(10),
        "Python, a module each": _tiny.as_layers(),
        "TorchScript, in 10 modules": traced,
    }
    calls, rounds = (30, 7) if full else (10, 3)
    rows = []
    for name, model in models.items():
        costs = measure({"off": plain(model), "on": recorded(model)}, _tiny.new_input, calls, rounds, scratch)
        off, on = (costs[side].later / _tiny.OPERATORS * 1e6 for side in ("off", "on"))
        rows.append([name, f"{off:.1f}", f"{on - off:.1f}"])
    if (program := command().parents[1] / "tests" / "scenarios").exists():
        rows.append(_in_cpp(program, scratch, full))
    return Table("Microseconds for each of 1,000 tiny operators", ["Model", "Plain", "layerdiff adds"], rows)


def decoding(scratch: Path, full: bool) -> Table:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2").eval()
    tokens, rounds = (32, 3) if full else (8, 1)

    def generate(prompt: torch.Tensor) -> object:
        return model.generate(prompt, min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False)

    sides = {"off": plain(generate), "on": recorded(generate)}
    costs = measure(sides, lambda: torch.randint(1000, 40000, (1, 16)), 1, rounds, scratch)
    off, on = costs["off"], costs["on"]
    rows = [
        [name, f"{tokens / without:.1f}", f"{tokens / recording:.1f}", f"{without / recording:.2f}"]
        for name, without, recording in (
            ("First, with the weights", off.first, on.first),
            ("Later", off.later, on.later),
        )
    ]
    header = ["Prompt", "Plain", "Recorded", "ratio"]
    return Table(f"GPT-2 tokens a second, decoding {tokens} after a prompt of 16", header, rows)


def unselected(scratch: Path, full: bool) -> Table:
    """Only a later run is selected. After the last selected run the hook has detached, and costs less."""
    model, images = resnet50()
    sides = {"off": plain(model), "on": recorded(model, runs="1000")}
    costs = measure(sides, lambda: images(1), 10, 60 if full else 2, scratch)
    off, on = costs["off"].later, costs["on"].later
    row = [f"{off * 1e3:.1f}", f"{(on - off) * 1e3:.1f}", f"{on / off - 1:.1%}"]
    return Table(
        "A run of ResNet-50 that is not selected", ["Plain call, ms", "layerdiff adds, ms", "share"], [row]
    )


def run(scratch: Path, full: bool) -> Iterator[Table]:
    yield tiny_operators(scratch, full)
    yield decoding(scratch, full)
    yield unselected(scratch, full)
