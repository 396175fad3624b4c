"""Decides which module is the model, and declares its tree to the core."""

from __future__ import annotations

from types import FrameType

from torch import nn

from layerdiff import _core
from layerdiff.torch._callers import variables_of
from layerdiff.torch._trees import named_parts, tree_of
from layerdiff.torch._values import is_a

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_LIBRARY_MODULES = ("torch.nn.", "torchvision.transforms.")


def is_plain_function(module: nn.Module) -> bool:
    """Whether this is a library transform, activation or loss: pre- or post-processing, and no model."""
    return all(
        type(part).__module__.startswith(_LIBRARY_MODULES) and not part._parameters and not part._buffers
        for _, part in named_parts(module)
    )


def contains(root: nn.Module, module: nn.Module) -> bool:
    return any(part is module for _, part in named_parts(root))


def _is_child(module: nn.Module, holder: nn.Module) -> bool:
    return any(child is module for child in holder._modules.values())


def enclosing_model(module: nn.Module, caller: FrameType) -> nn.Module:
    """The model that the calling code reached `module` through, as in `model.encoder(x)`."""
    variables = [*variables_of(caller).values(), *caller.f_globals.values()]
    known = {id(value): value for value in variables if is_a(value, nn.Module)}
    has_own_name = known.pop(id(module), None) is not None
    holders: list[nn.Module] = [candidate for candidate in known.values() if contains(candidate, module)]
    if has_own_name:
        # A wrapper made for export holds the model too, so only a loop variable looks further.
        holders = [
            holder
            for holder in holders
            if any(
                isinstance(part, _CONTAINERS) and _is_child(module, part) for _, part in named_parts(holder)
            )
            and not (isinstance(holder, nn.Sequential) and _is_child(module, holder))
        ]
    return min(holders, key=lambda holder: sum(1 for _ in named_parts(holder)), default=module)


def declare(root: nn.Module) -> tuple[int, dict[int, int]]:
    """Returns the core's id for the root, and what to add to it for each module, by `id(module)`."""
    if type(root).__name__ == "OptimizedModule" and (compiled := root._modules.get("_orig_mod")) is not None:
        note = b"torch.compile hides the modules of a model, and may fuse its operators"
        _core.library().layerdiff_note(note)
        _core.library().layerdiff_expect_unseen_kernels()
        first, positions = declare(compiled)
        positions = {**positions, id(root): 0}
        positions.pop(id(compiled), None)
        return first, positions
    tree = tree_of(root)
    first = tree.declare()
    return first, tree.positions if first else {}
