"""The same pairs, with the port exported to ONNX and run in ONNX Runtime."""

import tempfile
from dataclasses import replace
from pathlib import Path

import layerdiff
import onnxruntime
import torch
from onnx_runtime.exporting import export
from product import assert_honest

from .causes import explained
from .oracle import Truth, truth_of
from .programs import Programs
from .trial import Outcome, grade


def exportable(recipe):
    """A graph keeps no state, and what a host does with its outputs is not seen."""
    parts = tuple(part for part in recipe.parts if part.kind != "Memory")
    switches = tuple(name for name in recipe.switches if name not in ("leaks", "wrong-afterwards"))
    return replace(recipe, parts=parts, switches=switches, afterwards="", form="module")


def record_exported(recipe, folder, exporter):
    programs = Programs(recipe, torch.float32)
    example = programs.further[: programs.rows]
    returned = programs.ported(example)
    keys = list(returned) if isinstance(returned, dict) else None
    model = export(
        programs.ported, {"x": example}, Path(folder, "port.onnx"), exporter == "dynamo", outputs=keys
    )
    with layerdiff.record(Path(folder, "reference"), force=True):
        programs.reference()
    with layerdiff.record(Path(folder, "port"), force=True):
        session = onnxruntime.InferenceSession(model)
        programs.ported = lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[-1])
        programs.port()
    return Path(folder, "reference"), Path(folder, "port")


def try_exported(recipe, exporter):
    """Returns the outcome and the report."""
    if (truth := truth_of(recipe := exportable(recipe))) is Truth.NEITHER:
        return Outcome.NEITHER, None
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        try:
            traces = record_exported(recipe, folder, exporter)
        except torch.onnx.errors.UnsupportedOperatorError:
            return Outcome.NEITHER, None
        report = layerdiff.compare(*traces)
    assert_honest(report)
    return grade(recipe, truth, report), report


def exported_grades_of(recipe, exporter):
    outcome, report = try_exported(recipe, exporter)
    mistake = exportable(recipe).mistake()
    return (
        (outcome, explained(mistake.name, report))
        if mistake and outcome is not Outcome.NEITHER
        else (outcome,)
    )
