"""The accelerator of the tests: CUDA, or the stand-in if LAYERDIFF_TEST_DEVICE names that."""

import os

import pytest
import standin
import torch

ACCELERATOR = os.environ.get("LAYERDIFF_TEST_DEVICE", "cuda")
if ACCELERATOR == standin.NAME:
    standin.load()

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
needs_accelerator = pytest.mark.skipif(
    ACCELERATOR != standin.NAME and not torch.cuda.is_available(), reason="there is no CUDA device"
)
DEVICES = [pytest.param("cpu", id="on_cpu"), pytest.param(ACCELERATOR, id="on_cuda", marks=needs_accelerator)]
