"""Decides which module is the model, and declares its tree to the core."""

from __future__ import annotations

from types import FrameType

from torch import nn

from layerdiff import _core
from layerdiff.torch import _compiler
from layerdiff.torch._trees import tree_of

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_LIBRARY_MODULES = ("torch.nn.", "torchvision.transforms.")


def is_plain_function(module: nn.Module) -> bool:
    """Whether this is a library transform, activation or loss: pre- or post-processing, and no model."""
    return all(
        type(part).__module__.startswith(_LIBRARY_MODULES) and not part._parameters and not part._buffers
        for part in module.modules()
    )


def contains(root: nn.Module, module: nn.Module) -> bool:
    return any(part is module for part in root.modules())


def enclosing_model(module: nn.Module, caller: FrameType) -> nn.Module:
    """The model that the calling code reached `module` through, as in `model.encoder(x)`."""
    variables = [*caller.f_locals.values(), *caller.f_globals.values()]
    known = {id(value): value for value in variables if issubclass(type(value), nn.Module)}
    has_own_name = known.pop(id(module), None) is not None
    holders: list[nn.Module] = [candidate for candidate in known.values() if contains(candidate, module)]
    if has_own_name:
        # A wrapper made for export holds the model too, so only a loop variable looks further.
        holders = [
            holder
            for holder in holders
            if any(isinstance(part, _CONTAINERS) and module in part.children() for part in holder.modules())
            and not (isinstance(holder, nn.Sequential) and module in holder.children())
        ]
    return min(holders, key=lambda holder: sum(1 for _ in holder.modules()), default=module)


def declare(root: nn.Module) -> tuple[int, dict[int, int]]:
    """Returns the core's id for the root, and what to add to it for each module, by `id(module)`."""
    if (compiled := _compiler.wrapped_by_compile(root)) is not None:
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
