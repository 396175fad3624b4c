"""A pair of programs with its right answer, and the seeded choices that make one from a list of mistakes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache
from random import Random

import torch

from .job import Fault, Form, Job, Kernels, Reference
from .mistakes import OUTPUT, Mistake
from .models import MODELS, load_model
from .pipeline import preprocess
from .samples import make_sample


class Group(str, Enum):
    PLANTED = "One planted fault"
    CORRECT = "Correct pair"
    SEVERAL = "Three unrelated faults"
    BENEATH = "A fault beneath bfloat16"
    SUBTLE = "BERT's eps of 1e-5 for 1e-12"


@dataclass(frozen=True)
class Expected:
    modules: tuple[str, ...]
    cause: str
    run: int = 0

    @property
    def is_warning(self) -> bool:
        return self.cause == "raw-read"


@dataclass(frozen=True)
class Case:
    group: Group
    reference: Reference
    job: Job
    expected: tuple[Expected, ...] = ()

    @property
    def allows_precision(self) -> bool:
        return self.group is not Group.PLANTED and self.job.kernels.dtype != "float32"


@dataclass(frozen=True)
class Recipe:
    """Names a case without loading its model. `draw` takes the seed."""

    name: str
    draw: Callable[[int], Case]


# Settings under which each task's correct port rounds otherwise than its reference.
_NOISE = {
    "image": (Kernels(onednn=False), Kernels(onednn=False, channels_last=True)),
    "sentences": (Kernels(vectorised=False, flash_attention=False),),
    "speech": (Kernels(onednn=False), Kernels(vectorised=False, flash_attention=False)),
    "tokens": (Kernels(onednn=False), Kernels(vectorised=False)),
}


def noisy_kernels(model: str, random: Random) -> Kernels:
    return random.choice(_NOISE[MODELS[model].task])


@cache
def _called_modules(model: str) -> list[tuple[str, str]]:
    """The name and class of each module that a call reaches, in the order in which it reaches them."""
    root = load_model(model)
    names = {module: name for name, module in root.named_modules()}
    called: dict[str, str] = {}

    def note(module: torch.nn.Module, _: object) -> None:
        called[names[module]] = type(module).__name__

    with torch.nn.modules.module.register_module_forward_pre_hook(note), torch.no_grad():
        root(*preprocess(MODELS[model], make_sample(model, "0")).values())
    return list(called.items())


def plant(model: str, mistake: Mistake, random: Random, repeat: int = 0) -> tuple[Fault, Expected]:
    """Chooses the site. Given generators in the same state, each `repeat` gets another one."""
    if mistake.sites is None:
        return mistake.fault, Expected(mistake.blame, mistake.cause)
    sites = [name for name, kind in _called_modules(model) if re.fullmatch(mistake.sites, f"{name}:{kind}")]
    site = random.sample(sites, len(sites))[repeat]
    names = {"site": site, "parent": site.rpartition(".")[0]}
    fault = replace(mistake.fault, where=mistake.fault.where.format(**names))
    if mistake.from_run is not None:
        fault = replace(fault, value=mistake.from_run * len(sites) + sites.index(site))
    blame = tuple(module.format(**names) for module in mistake.blame)
    return fault, Expected(blame, mistake.cause, mistake.from_run or 0)


def planted(
    model: str,
    form: Form,
    *mistakes: Mistake,
    times: int = 1,
    group: Group = Group.PLANTED,
    kernels: Kernels | None = None,
) -> list[Recipe]:
    """`times` programs, each of which makes all of the mistakes."""
    labels = [_label(mistake) for mistake in mistakes]
    stem = "-".join([group.name.lower(), model, form, "+".join(labels)])

    def recipe(repeat: int) -> Recipe:
        def draw(seed: int) -> Case:
            random = Random(f"{seed} {stem}")
            faults, expected = zip(*(plant(model, mistake, random, repeat) for mistake in mistakes))
            calls = 3 if any(finding.run for finding in expected) else 1
            noise = kernels or noisy_kernels(model, Random(f"{seed} {stem} {repeat}"))
            return Case(group, Reference(model, calls), Job(model, form, noise, faults, calls), expected)

        return Recipe(f"{stem}-{repeat + 1}" if times > 1 else stem, draw)

    return [recipe(repeat) for repeat in range(times)]


def _label(mistake: Mistake) -> str:
    where = mistake.fault.where
    detail = "output" if where == OUTPUT else where.partition(".")[2]
    return ".".join(filter(None, [mistake.cause, mistake.fault.kind, detail]))


def fixed(name: str, case: Case) -> list[Recipe]:
    """A case that leaves nothing to the seed."""
    return [Recipe(f"{case.group.name.lower()}-{case.job.model}-{case.job.form}-{name}", lambda _: case)]
