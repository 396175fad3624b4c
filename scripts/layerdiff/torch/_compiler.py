"""Keeps the module hooks out of the way of torch.compile and torch.export."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as module_hooks

Hook = Callable[..., object]
_HOOK_TABLES: tuple[dict[int, Hook], ...] = (
    module_hooks._global_forward_pre_hooks,
    module_hooks._global_forward_hooks,
)


def wrapped_by_compile(module: nn.Module) -> nn.Module | None:
    """The model that `torch.compile` made this a wrapper for."""
    return module._modules.get("_orig_mod") if type(module).__name__ == "OptimizedModule" else None


def never_compile(functions: Sequence[Hook]) -> None:
    """Otherwise Dynamo takes these for the program's code. Before PyTorch 2.7 it makes them do nothing."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


@contextlib.contextmanager
def _lifted(hooks: Sequence[Hook]) -> Iterator[None]:
    lifted = [(table, key, hook) for table in _HOOK_TABLES for key, hook in table.items() if hook in hooks]
    for table, key, _ in lifted:
        del table[key]
    try:
        yield
    finally:
        for table, key, hook in lifted:
            table[key] = hook


@contextlib.contextmanager
def _wrapping(owner: object, name: str, hooks: Sequence[Hook]) -> Iterator[None]:
    original = getattr(owner, name)

    @functools.wraps(original)
    def without_hooks(*arguments: object, **keywords: object) -> object:
        with _lifted(hooks):
            return original(*arguments, **keywords)

    setattr(owner, name, without_hooks)
    try:
        yield
    finally:
        if getattr(owner, name) is without_hooks:
            setattr(owner, name, original)


@contextlib.contextmanager
def hidden_from_compiler(hooks: Sequence[Hook]) -> Iterator[None]:
    """Any global hook makes a strict export fail, and a compiled module warn."""

    def has_hooks_of_its_own() -> bool:
        tables = (*_HOOK_TABLES, module_hooks._global_backward_hooks, module_hooks._global_backward_pre_hooks)
        return any(hook not in hooks for table in tables for hook in table.values())

    with contextlib.ExitStack() as patches:
        for name in ("export", "export_for_training"):
            if hasattr(torch.export, name):
                patches.enter_context(_wrapping(torch.export, name, hooks))
        names = vars(module_hooks)
        if "_has_any_global_hook" in names:
            patches.callback(names.update, _has_any_global_hook=names["_has_any_global_hook"])
            names["_has_any_global_hook"] = has_hooks_of_its_own
        yield
