"""Says whether a port is at fault, by running both programs in float64. It never asks layerdiff."""

import enum
import math

import torch

from .programs import Programs

ROUNDING_MARGIN = 100
LEAST_FAULT = 1e-4
MOST_FOR_A_REWRITE = 1e-9


class Truth(enum.Enum):
    CORRECT = "correct"
    FAULT = "fault"
    NEITHER = "neither"  # a mistake that moves no obligation well beyond rounding


def distance(wanted, got):
    if wanted.shape != got.shape:
        return math.inf
    if not wanted.is_floating_point():
        return float(not torch.equal(wanted, got))
    difference = (got.double() - wanted).norm()
    return float(difference / wanted.norm()) if difference else 0.0


@torch.no_grad()
def truth_of(recipe):
    exact = Programs(recipe, torch.float64)
    calls = list(zip(exact.reference(), exact.port(), Programs(recipe, torch.float32).reference()))
    moved = rounding = 0.0
    for wanted, pieces, rounded in calls:
        for name in pieces[0]:
            moved = max(moved, distance(wanted[name], torch.cat([piece[name] for piece in pieces])))
        rounding = max(rounding, distance(wanted["logits"], rounded["logits"]))
    if recipe.mistake() is None:
        assert moved <= MOST_FOR_A_REWRITE, f"a rewrite changes the meaning of {recipe}"
        return Truth.CORRECT
    return Truth.FAULT if moved > max(LEAST_FAULT, ROUNDING_MARGIN * rounding) else Truth.NEITHER
