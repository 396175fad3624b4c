"""Find the layer at which a LibTorch port stops agreeing with PyTorch."""

from layerdiff._comparison import Finding, Report, assert_match, compare
from layerdiff._recording import RecordingError
from layerdiff._session import add, record
from layerdiff._tensors import ReadError, TensorInfo, Tensors
from layerdiff._tensors import open as open

# `open` is left out, so that `import *` does not hide the built-in.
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
]
