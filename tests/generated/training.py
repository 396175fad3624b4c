"""Trains the two programs of a generated pair. The port is plain tensor code, with its rewrites."""

import random
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import layerdiff
import torch
from product import assert_honest
from torch.nn import functional

from .causes import Explained
from .programs import CLASSES, Programs, prepare
from .recipe import Recipe, draw
from .trial import Outcome

STEPS = 5
RULES = (
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
    ("Adam", {"lr": 0.003}),
    ("AdamW", {"lr": 0.003, "weight_decay": 0.1}),
    ("RMSprop", {"lr": 0.001, "momentum": 0.5}),
    ("Adagrad", {"lr": 0.01}),
)
# The cause, the step, and what the finding says.
MISTAKES = {
    "rate": ("optimizer", 0, "learning rate"),
    "late-rate": ("optimizer", 3, "learning rate"),
    "decay": ("optimizer", 0, "weight_decay"),
    "left-out": ("optimizer", 0, "does not update head.bias"),
    "no-zero-grad": ("gradient", 1, "zero_grad"),
    "frozen": ("gradient", 0, "no gradient for head.weight"),
    "clipped": ("gradient", 0, "clipped to the norm"),
    "summed": ("argument", 0, "reduction"),
}
# With these the port has other parameters, and rightly trains otherwise.
OTHER_PARAMETERS = ("folded", "scale-folded", "no-key-bias", "permuted")


@dataclass(frozen=True)
class TrainingRecipe:
    model: Recipe
    rule: tuple
    foreach: tuple  # on each side
    mistake: str = ""


def draw_training(seed):
    choose, recipe = random.Random(-seed), draw(seed)
    dropped = (*OTHER_PARAMETERS, recipe.mistake() and recipe.mistake().name)
    parts = [
        replace(part, switches=tuple(name for name in part.switches if name not in dropped))
        for part in recipe.parts
        if part.kind != "Memory"
    ]
    model = Recipe(
        tuple(parts), seed, form=choose.choice(("module", "plain")), calls=STEPS, batch=recipe.batch
    )
    foreach = choose.random() < 0.5, choose.random() < 0.5
    return TrainingRecipe(
        model, choose.choice(RULES), foreach, choose.choice([*MISTAKES, *[""] * len(MISTAKES)])
    )


def train(model, weights, batches, recipe, is_port):
    has = (recipe.mistake if is_port else "").__eq__
    rule, options = recipe.rule
    options = {**options, "foreach": recipe.foreach[is_port]}
    options["lr"] *= 1.2 if has("rate") else 1
    options["weight_decay"] = options.get("weight_decay", 0) + (0.05 if has("decay") else 0)
    for name, weight in weights:
        weight.requires_grad_(not (has("frozen") and name == "head.weight"))
    trained = [weight for name, weight in weights if not (has("left-out") and name == "head.bias")]
    optimiser = getattr(torch.optim, rule)(trained, **options)
    for step, (x, labels) in enumerate(batches):
        if not has("no-zero-grad"):
            optimiser.zero_grad()
        functional.cross_entropy(
            model(x).mean(1), labels, reduction="sum" if has("summed") else "mean"
        ).backward()
        if has("clipped"):
            torch.nn.utils.clip_grad_norm_(trained, 0.01)
        optimiser.param_groups[0]["lr"] *= 0.5 if has("late-rate") and step == 3 else 1
        optimiser.step()


def try_training(recipe):
    with torch.no_grad():
        programs = Programs(recipe.model, torch.float32)
    batches = [
        (prepare(raw, ().__contains__, False), torch.randint(CLASSES, (len(raw),))) for raw in programs.inputs
    ]
    code = getattr(programs.ported, "code", programs.ported)
    held = [
        item for weights in (*(stage[1] for stage in code.stages), code.heads) for item in weights.items()
    ]
    sides = {
        "reference": (programs.model, list(programs.model.named_parameters())),
        "port": (
            programs.ported,
            [(name, it) for name, it in held if it.is_floating_point() and "running" not in name],
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        for side, (model, weights) in sides.items():
            with layerdiff.record(Path(folder, side)):
                train(model, weights, batches, recipe, side == "port")
        report = layerdiff.compare(*(Path(folder, side) for side in sides))
    assert_honest(report)
    return report


def training_grades_of(recipe):
    report = try_training(recipe)
    # The sum of one sample is its mean.
    if not recipe.mistake or (recipe.mistake == "summed" and recipe.model.batch == 1):
        return (
            {"match": Outcome.MATCHED, "diverged": Outcome.FALSE_ALARM}.get(
                report.verdict, Outcome.UNSURE_OF_CORRECT
            ),
        )
    if report.verdict != "diverged":
        return Outcome.WRONG_MATCH if report else Outcome.UNSURE_OF_FAULT, Explained.NOT
    (cause, step, words), finding = MISTAKES[recipe.mistake], report.findings[0]
    is_named = finding.cause == cause and re.search(words, finding.message)
    explained = (Explained.PROVED if is_named else Explained.FALSELY) if finding.proved else Explained.NOT
    return Outcome.PLACED if finding.training_step == step else Outcome.MISPLACED, explained
