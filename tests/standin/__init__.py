"""Loads the device that stands in for a GPU (device.h). That changes PyTorch for the rest of the process."""

import contextlib
import ctypes
import functools
import types

import torch
from product import BUILD

NAME = "cuda_standin"
LIBRARY = BUILD / "tests" / "standin" / "libstandin.so"
STREAMS = 3
# For standin_ignore.
IGNORED = {"nothing": 0, "queries": 1, "waits between streams": 2, "waits on the host": 3}


@contextlib.contextmanager
def unannounced():
    """Its operators reach no callback, like the kernels of a CUDA graph."""
    torch.autograd._enable_record_function(False)
    yield
    torch.autograd._enable_record_function(True)


@functools.cache
def load():
    library = ctypes.CDLL(str(LIBRARY))
    module = types.ModuleType(NAME)
    module.is_available = lambda: True
    module._is_in_bad_fork = lambda: False
    module.manual_seed_all = lambda seed: None  # it draws with the CPU's generator
    torch._register_device_module(NAME, module)
    return library
