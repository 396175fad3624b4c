"""Recording llama.cpp, beside its own `llama-eval-callback`, which prints a few values of each node."""

from __future__ import annotations

import json
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from ._harness import Table, peak_memory

_EXAMPLES = Path(__file__).parents[1] / "examples" / "ggml"
_SENTENCE = "The capital of France is Paris, and the capital of Germany is Berlin."


def run(scratch: Path, full: bool) -> Iterator[Table]:
    if not shutil.which("llama-eval-callback"):
        print("llama.cpp is not on the PATH, so its section is left out", file=sys.stderr)
        return
    files = {kind: scratch / f"{kind}.gguf" for kind in ("F32", "Q4_0")}
    peak_memory(sys.executable, _EXAMPLES / "convert.py", files["F32"])
    peak_memory("llama-quantize", files["F32"], files["Q4_0"], "Q4_0")
    rows = []
    for kind, file in files.items():
        for sentences in (1, 16):
            text = ["-m", file, "-p", " ".join([_SENTENCE] * sentences)]
            tokens = len(json.loads(peak_memory("llama-tokenize", *text, "--ids", "--log-disable")[2]))
            prompt = [*text, "-c", 512, "-t", 2]
            plain = ["llama-completion", *prompt, "-n", 1, "-no-cnv", "--no-warmup"]
            commands = [
                plain,
                ["llama-eval-callback", *prompt],
                ["layerdiff", "run", "--force", "-o", scratch / "port", "--", *plain],
            ]
            _warm_up, *rounds = [
                [peak_memory(*command)[:2] for command in commands] for _ in range(10 if full else 2)
            ]
            medians = [[statistics.median(figures) for figures in zip(*side)] for side in zip(*rounds)]
            size = sum(path.stat().st_size for path in (scratch / "port").rglob("*.chunk"))
            figures = [f"{seconds:.2f} s, {memory / 1e6:.0f} MB" for seconds, memory in medians]
            figures[2] += f" ({medians[2][0] / medians[1][0]:.2f})"
            rows.append([f"{kind}, {tokens} tokens", *figures, f"{size / 1e6:.0f} MB"])
    yield Table(
        "llama.cpp",
        ["SmolLM2-135M's prompt", "Plain", "`llama-eval-callback`", "Recorded", "The trace"],
        rows,
        "The time and peak memory are of the whole process. In brackets is the time against the callback's.",
    )
