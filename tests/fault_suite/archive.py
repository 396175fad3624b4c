"""Makes TorchScript archives, from a Python model into which mistakes may have crept."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from .job import Fault, Form
from .models import MODELS, load_model
from .pipeline import preprocess
from .samples import make_sample
from .weight_faults import WEIGHT_FAULTS, faulty_weights

Edit = Callable[[nn.Module, Fault], object]


def _set(attribute: str, convert: Callable[[float], object] = float) -> Edit:
    return lambda model, fault: setattr(model.get_submodule(fault.where), attribute, convert(fault.value))


def _replace(make: Callable[[nn.Module], nn.Module]) -> Edit:
    def edit(model: nn.Module, fault: Fault) -> None:
        model.set_submodule(fault.where, make(model.get_submodule(fault.where)))

    return edit


def _square(value: float) -> tuple[int, int]:
    return int(value), int(value)


_MODEL_FAULTS: dict[str, Edit] = {
    "eps": _set("eps"),
    "slope": _set("negative_slope"),
    "scale": _set("scaling"),
    "padding": _set("padding", _square),
    "stride": _set("stride", _square),
    "time-first": _set("batch_first", lambda _: False),
    "skipped": _replace(lambda _: nn.Identity()),
    "relu": _replace(lambda _: nn.ReLU()),
    "silu": _replace(lambda _: nn.SiLU()),
    "tanh-gelu": _replace(lambda _: nn.GELU(approximate="tanh")),
    "average-pool": _replace(lambda pool: nn.AvgPool2d(pool.kernel_size, pool.stride, pool.padding)),
    "extra-relu": _replace(lambda layer: nn.Sequential(layer, nn.ReLU())),
    "exported-in-training": lambda model, _: model.train(),
}
ARCHIVE_FAULTS = {*_MODEL_FAULTS, *WEIGHT_FAULTS, "traced-without-padding"}


def _example(name: str, faults: list[Fault]) -> tuple[torch.Tensor, ...]:
    sample = make_sample(name, "spare")
    if any(fault.kind == "traced-without-padding" for fault in faults):
        sample["ids"] = sample["ids"].clip(min=1)
    return tuple(preprocess(MODELS[name], sample).values())


def write_archive(name: str, form: Form, faults: list[Fault], path: Path) -> None:
    model = copy.deepcopy(load_model(name))
    changed = faulty_weights(model.state_dict(), [fault for fault in faults if fault.kind in WEIGHT_FAULTS])
    model.load_state_dict(changed, strict=False)
    for fault in faults:
        if fault.kind in _MODEL_FAULTS:
            _MODEL_FAULTS[fault.kind](model, fault)
    if hasattr(model, "config"):
        # Only the root may return a tuple: it shares its config with submodules whose fields it reads.
        model.config = copy.copy(model.config)
        model.config.return_dict = False
    # TorchScript warns that it is deprecated, and about every branch that tracing fixes.
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        if form == "scripted":
            archive = torch.jit.script(model)
        else:
            archive = torch.jit.trace(model, _example(name, faults), check_trace=False)
        archive.save(str(path))
