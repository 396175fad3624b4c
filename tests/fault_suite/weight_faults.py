"""Mistakes in a checkpoint. They reach a torch::nn port as a weight file, and TorchScript in its archive."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .job import Fault

State = dict[str, torch.Tensor]


def _stale(state: State, fault: Fault) -> torch.Tensor:
    """The weight as it might have been some training steps earlier."""
    weight = state[fault.where]
    steps = torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    return weight + fault.value * weight.std() * steps


def _from_another_layer(state: State, fault: Fault) -> torch.Tensor:
    names = list(state)
    position = names.index(fault.where)
    role = fault.where.rpartition(".")[2]
    for name in names[position + 1 :] + names[:position]:
        if name.endswith(f".{role}") and state[name].shape == state[fault.where].shape:
            return state[name]
    raise ValueError(f"no other layer has a {role} shaped like {fault.where}")


WEIGHT_FAULTS: dict[str, Callable[[State, Fault], torch.Tensor]] = {
    "scaled": lambda state, fault: state[fault.where] * fault.value,
    "transposed": lambda state, fault: state[fault.where].transpose(-2, -1),
    "rounded-to-half": lambda state, fault: state[fault.where].half().float(),
    "stale": _stale,
    "from-another-layer": _from_another_layer,
}


def faulty_weights(state: State, faults: list[Fault]) -> State:
    """Only the tensors that the faults change."""
    return {fault.where: WEIGHT_FAULTS[fault.kind](state, fault).contiguous().clone() for fault in faults}
