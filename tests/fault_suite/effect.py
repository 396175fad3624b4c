"""Judges from the programs' own outputs, without layerdiff, whether a case tests what it claims to."""

from __future__ import annotations

import math
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from .case import Case, Group
from .job import Job, Reference
from .pipeline import reference_program
from .workspace import Workspace

# How many times further than rounding a fault must move the output.
_MARGIN = 3


@dataclass(frozen=True)
class Effect:
    """Relative L2 distances from the reference's output. Of several faults, `error` is the weakest's."""

    error: float
    rounding: float

    def counts(self, group: Group) -> bool:
        if group is Group.CORRECT:
            return self.error > 0
        # The point of the subtle case is a fault that hardly shows in the output.
        margin = 1 if group is Group.SUBTLE else _MARGIN
        return self.rounding > 0 and self.error > margin * self.rounding


def run_program(command: list[str]) -> np.ndarray:
    """Runs suite_port, perhaps under a launcher, and returns all that it prints."""
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode != 0:
        raise RuntimeError(
            f"{' '.join(command)} exited with {finished.returncode}:\n{finished.stderr[-2000:]}"
        )
    return np.array([float.fromhex(word) for word in finished.stdout.split()])


def _distance(output: np.ndarray, reference: np.ndarray) -> float:
    if output.shape != reference.shape or not np.isfinite(output).all():
        return math.inf
    return float(np.linalg.norm(output - reference) / np.linalg.norm(reference))


class EffectMeter:
    """Remembers the outputs of the fault-free programs, which many cases share."""

    def __init__(self, workspace: Workspace, scratch: Path) -> None:
        self._workspace = workspace
        self._scratch = scratch
        self._references: dict[Reference, np.ndarray] = {}
        self._candidates: dict[Job, np.ndarray] = {}

    def measure(self, case: Case, output: np.ndarray) -> Effect:
        reference = self._reference(case.reference)
        if case.group is Group.CORRECT:
            error = _distance(output, reference)
            return Effect(error, error)
        outputs = [output]
        if len(case.job.faults) > 1:
            outputs = [self._candidate(case.job.with_faults(fault)) for fault in case.job.faults]
        sound = case.job.with_faults()
        if sound.kernels.dtype != "float32" and not case.allows_precision:
            # The dtype is the fault here, so other float32 kernels supply the yardstick.
            sound = replace(sound, kernels=replace(sound.kernels, dtype="float32", vectorised=False))
        rounding = _distance(self._candidate(sound), self._reference(Reference(sound.model, sound.calls)))
        return Effect(min(_distance(each, reference) for each in outputs), rounding)

    def _reference(self, reference: Reference) -> np.ndarray:
        if reference not in self._references:
            outputs = reference_program(reference)()
            self._references[reference] = np.concatenate([each.double().numpy().ravel() for each in outputs])
        return self._references[reference]

    def _candidate(self, job: Job) -> np.ndarray:
        if job not in self._candidates:
            with TemporaryDirectory(dir=self._scratch) as directory:
                self._candidates[job] = run_program(self._workspace.command(job, Path(directory)))
        return self._candidates[job]
