"""Records a pair, compares it, and holds the report against the oracle."""

import enum
import tempfile
from pathlib import Path

import layerdiff
import torch
from product import assert_honest
from sketch_scoring import grade_sketch

from .causes import explained
from .oracle import Truth, truth_of
from .programs import Programs
from .recipe import simpler


class Outcome(enum.Enum):
    MATCHED = "correct pairs that match"
    PLACED = "faults rightly placed"
    NEITHER = "mistakes that count as neither"
    WRONG_MATCH = "wrong matches"
    FALSE_ALARM = "false alarms"
    MISPLACED = "faults placed elsewhere"
    UNSURE_OF_CORRECT = "correct pairs that are inconclusive"
    UNSURE_OF_FAULT = "faults that are inconclusive"

    @property
    def is_failure(self):
        return self not in (Outcome.MATCHED, Outcome.PLACED, Outcome.NEITHER)


def record_pair(recipe, folder, device):
    with torch.no_grad():
        programs = Programs(recipe, torch.float32, device)
        for side in ("reference", "port"):
            with layerdiff.record(Path(folder, side), force=True):
                getattr(programs, side)()
    return Path(folder, "reference"), Path(folder, "port")


def grade(recipe, truth, report):
    if truth is Truth.CORRECT:
        return {"match": Outcome.MATCHED, "diverged": Outcome.FALSE_ALARM}.get(
            report["verdict"], Outcome.UNSURE_OF_CORRECT
        )
    if report["verdict"] != "diverged":
        return Outcome.WRONG_MATCH if report["verdict"] == "match" else Outcome.UNSURE_OF_FAULT
    return Outcome.PLACED if report["findings"][0]["module"] in recipe.mistake().places else Outcome.MISPLACED


def try_pair(recipe, device="cpu"):
    """Returns the outcome and the report."""
    if (truth := truth_of(recipe)) is Truth.NEITHER:
        return Outcome.NEITHER, None
    with tempfile.TemporaryDirectory() as folder:
        report = layerdiff.compare(*record_pair(recipe, folder, device))
    assert_honest(report)
    return grade(recipe, truth, report), report


def grades_of(recipe, device="cpu"):
    """The outcome, and for a fault how it is explained."""
    outcome, report = try_pair(recipe, device)
    is_fault = recipe.mistake() is not None and outcome is not Outcome.NEITHER
    return (outcome, explained(recipe.mistake().name, report)) if is_fault else (outcome,)


def try_sketch(recipe, device="cpu"):
    """Returns how the sketch fares, and its report."""
    with tempfile.TemporaryDirectory() as folder:
        reference, port = record_pair(recipe, folder, device)
        report = layerdiff.compare(layerdiff.sketch(reference, Path(folder, "sketch")), port)
        assert_honest(report)
        switches = {*recipe.switches, *(switch for part in recipe.parts for switch in part.switches)}
        holds_weights = not recipe.mistake() and switches.isdisjoint(("folded", "scale-folded", "permuted"))
        return grade_sketch(layerdiff.compare(reference, port), report, holds_weights), report


def sketch_grades_of(recipe, device="cpu"):
    return try_sketch(recipe, device)[:1]


def shrink(recipe, fails):
    """A recipe that still fails, and that no one step makes simpler."""
    while smaller := next(filter(fails, simpler(recipe)), None):
        recipe = smaller
    return recipe
