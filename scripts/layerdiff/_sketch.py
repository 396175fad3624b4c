"""`layerdiff.sketch()`."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from layerdiff._paths import command
from layerdiff._tensors import ReadError


def sketch(trace: str | os.PathLike[str], output: str | os.PathLike[str]) -> Path:
    """Reduces a reference's trace to one small file, which `compare` takes in its place. Returns its path.

    Raises ReadError, with the cause, if the trace is not whole or the file cannot be written.
    """
    finished = subprocess.run(
        [command(), "sketch", f"--output={os.fspath(output)}", "--", trace], capture_output=True, check=False
    )
    if finished.returncode != 0:
        reason = finished.stderr.decode(errors="replace").strip().removeprefix("layerdiff: ")
        raise ReadError(reason or f"layerdiff sketch was ended by signal {-finished.returncode}")
    return Path(output)
