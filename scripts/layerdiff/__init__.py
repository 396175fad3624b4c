"""Find the layer at which a LibTorch port stops agreeing with PyTorch."""

from layerdiff._added_arrays import add
from layerdiff._comparison import Finding, Report, assert_match, compare
from layerdiff._record import record
from layerdiff._recording import RecordingError
from layerdiff._sketch import sketch
from layerdiff._tensors import ReadError, TensorInfo, Tensors
from layerdiff._tensors import open as open

# `open` and the subpackages are left out, so that `import *` hides neither the built-in nor `torch`.
__all__ = [
    "Finding",
    "ReadError",
    "RecordingError",
    "Report",
    "TensorInfo",
    "Tensors",
    "add",
    "assert_match",
    "compare",
    "record",
    "sketch",
]
