"""PyTorch 2.16 still has TorchScript, but no longer under its public names. Importing this puts them back."""

import torch
from torch.jit import _async, _freeze, _script, _serialization, _trace

for module, names in {
    _async: ["fork", "wait"],
    _freeze: ["freeze", "optimize_for_inference"],
    _script: ["script"],
    _serialization: ["load", "save"],
    _trace: ["trace", "trace_module"],
}.items():
    for name in names:
        setattr(torch.jit, name, getattr(module, name))
