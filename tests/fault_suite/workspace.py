"""Turns descriptions of programs into files, command lines and traces."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable, Container
from dataclasses import asdict
from pathlib import Path

import safetensors.numpy
import safetensors.torch

from .archive import ARCHIVE_FAULTS, write_archive
from .job import Fault, Job, Reference
from .models import MODELS, load_model
from .pipeline import reference_program
from .samples import SAMPLE_FAULTS, sample_arrays
from .weight_faults import WEIGHT_FAULTS, faulty_weights


def _split(faults: list[Fault], kinds: Container[str]) -> tuple[list[Fault], list[Fault]]:
    return [f for f in faults if f.kind in kinds], [f for f in faults if f.kind not in kinds]


def reference_name(reference: Reference) -> str:
    modes = [mode for mode in ("training", "autocast") if getattr(reference, mode)]
    return "-".join([reference.model, f"x{reference.calls}", *modes])


class Workspace:
    """Keeps correct weights and archives in `work` between runs, and reference traces in `references`."""

    def __init__(self, work: Path, port: Path, references: Path | None = None, device: str = "cpu") -> None:
        self._port = port.resolve()
        self._device = device
        self._exports = work.resolve() / "exports"
        self.references = references or work.resolve() / "references"
        self._recorded: set[Reference] = set()

    def reference_trace(self, reference: Reference | str) -> Path:
        """Records the reference, once in this object's life. A string names a model."""
        import layerdiff  # Imported late, so that the programs can be checked without it.

        if isinstance(reference, str):
            reference = Reference(reference)
        trace = self.references / reference_name(reference)
        if reference not in self._recorded:
            program = reference_program(reference)
            if trace.exists():
                shutil.rmtree(trace)
            self.references.mkdir(parents=True, exist_ok=True)
            with layerdiff.record(str(trace)):
                program()
            self._recorded.add(reference)
        return trace

    def command(self, job: Job, directory: Path) -> list[str]:
        """Writes the job's own files into `directory`, and returns the command line that runs it."""
        directory = directory.resolve()
        directory.mkdir(parents=True, exist_ok=True)
        in_samples, faults = _split(list(job.faults), SAMPLE_FAULTS)
        inputs = directory / "inputs.safetensors"
        safetensors.numpy.save_file(sample_arrays(job.model, in_samples), inputs)
        if job.form == "nn":
            in_weights, faults = _split(faults, WEIGHT_FAULTS)
            source = {"weights": self._weight_files(job, in_weights, directory)}
        else:
            in_archive, faults = _split(faults, ARCHIVE_FAULTS)
            source = {"archive": self._archive(job, in_archive, directory)}
        spec = MODELS[job.model]
        description = {
            **asdict(job),
            **source,
            "faults": [asdict(fault) for fault in faults],
            "inputs": inputs,
            "device": self._device,
            "task": spec.task,
            "mean": spec.mean,
            "deviation": spec.deviation,
        }
        job_file = directory / "job.json"
        job_file.write_text(json.dumps(description, indent=1, default=str))
        return [str(self._port), str(job_file)]

    def _weight_files(self, job: Job, faults: list[Fault], directory: Path) -> list[Path]:
        def write_all(path: Path) -> None:
            safetensors.torch.save_file(load_model(job.model).state_dict(), path)

        correct = self._export(f"{job.model}.safetensors", write_all)
        if not faults:
            return [correct]
        changed = directory / "weights.safetensors"
        safetensors.torch.save_file(faulty_weights(load_model(job.model).state_dict(), faults), changed)
        return [correct, changed]

    def _archive(self, job: Job, faults: list[Fault], directory: Path) -> Path:
        if not faults:
            return self._export(
                f"{job.model}-{job.form}.pt", lambda path: write_archive(job.model, job.form, [], path)
            )
        path = directory / "model.pt"
        write_archive(job.model, job.form, faults, path)
        return path

    def _export(self, name: str, write: Callable[[Path], None]) -> Path:
        path = self._exports / name
        if not path.exists():
            self._exports.mkdir(parents=True, exist_ok=True)
            # Renamed when complete, so that an interrupted run leaves no broken file for the next to trust.
            partial = path.with_suffix(".partial")
            write(partial)
            partial.rename(path)
        return path
