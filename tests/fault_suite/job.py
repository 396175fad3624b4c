"""Plain descriptions of the two programs in a comparison."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

Form = Literal["nn", "scripted", "traced"]


@dataclass(frozen=True)
class Kernels:
    """The candidate's numeric settings. The defaults are the reference's."""

    threads: int = 2
    onednn: bool = True
    vectorised: bool = True
    flash_attention: bool = True
    channels_last: bool = False
    dtype: str = "float32"


@dataclass(frozen=True)
class Fault:
    """One mistake. `where` names a module or a parameter, or is `<input>` or `<output>`."""

    kind: str
    where: str = ""
    value: float = 0.0


@dataclass(frozen=True)
class Reference:
    """The eager PyTorch program."""

    model: str
    calls: int = 1
    training: bool = False
    autocast: bool = False


@dataclass(frozen=True)
class Job:
    """The C++ program."""

    model: str
    form: Form = "nn"
    kernels: Kernels = Kernels()
    faults: tuple[Fault, ...] = ()
    calls: int = 1
    warm_up_calls: int = 0

    def with_faults(self, *faults: Fault) -> Job:
        return replace(self, faults=faults)


def scaled_weight(layer: str, factor: float) -> Fault:
    return Fault("scaled", f"{layer}.weight", factor)
