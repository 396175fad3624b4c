"""Takes one case from its programs to its score."""

from __future__ import annotations

import json
import shutil
import subprocess
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .case import Case, Group
from .effect import Effect, EffectMeter, run_program
from .scoring import Report, Score, score
from .workspace import Workspace, reference_name

BASELINES = {
    "max abs > 1e-4": ["--atol", "1e-4", "--rtol", "0"],
    "abs and rel 1e-5": ["--atol", "1e-5", "--rtol", "1e-5"],
}


@dataclass(frozen=True)
class Result:
    case: Case
    effect: Effect
    report: Report
    score: Score
    baselines: dict[str, Score] = field(default_factory=dict)

    @property
    def counts(self) -> bool:
        return self.effect.counts(self.case.group)


def compare(layerdiff: Path, reference: Path, candidate: Path, *options: str) -> Report:
    """A comparison that fails without a report is returned as one that found nothing, with the reason."""
    command = [str(layerdiff), "compare", str(reference), str(candidate), "--json", *options]
    finished = subprocess.run(command, capture_output=True, text=True)
    try:
        return json.loads(finished.stdout)
    except json.JSONDecodeError:
        verdict = f"no report (exit {finished.returncode}: {finished.stderr.strip()[-300:]})"
        return {"verdict": verdict, "findings": [], "warnings": []}


def _allowed(case: Case) -> list[str]:
    return ["--allow", "precision"] if case.allows_precision else []


class Runner:
    """Each case has a directory under `traces`, which holds its job, its trace and its measured effect."""

    def __init__(self, work: Path, port: Path, traces: Path, device: str) -> None:
        traces.mkdir(parents=True, exist_ok=True)
        self._traces = traces
        self._workspace = Workspace(work, port, references=traces / "references", device=device)
        self._meter = EffectMeter(self._workspace, traces)

    def trace_paths(self, name: str, case: Case) -> tuple[Path, Path]:
        return self._workspace.references / reference_name(case.reference), self._traces / name / "trace"

    def run_unrecorded(self, name: str, case: Case) -> Effect:
        return self._meter.measure(case, run_program(self._workspace.command(case.job, self._traces / name)))

    def record(self, layerdiff: Path, name: str, case: Case) -> None:
        self.discard(name)
        self._workspace.reference_trace(case.reference)
        _, trace = self.trace_paths(name, case)
        command = self._workspace.command(case.job, self._traces / name)
        output = run_program([str(layerdiff), "run", "-o", str(trace), "--", *command])
        effect = self._meter.measure(case, output)
        (self._traces / name / "effect.json").write_text(json.dumps(asdict(effect)))

    def judge(self, layerdiff: Path, name: str, case: Case, baselines: bool) -> Result:
        effect = Effect(**json.loads((self._traces / name / "effect.json").read_text()))
        traces = self.trace_paths(name, case)
        report = compare(layerdiff, *traces, *_allowed(case))
        # A fixed rule stops at the first layer, so it has nothing to say about several faults.
        rules = BASELINES if baselines and case.group is not Group.SEVERAL else {}
        scores = {rule: score(case, compare(layerdiff, *traces, *options)) for rule, options in rules.items()}
        return Result(case, effect, report, score(case, report), scores)

    def against_sketch(self, layerdiff: Path, name: str, case: Case) -> Report:
        reference, trace = self.trace_paths(name, case)
        sketch = self._traces / f"{reference.name}.sketch"
        if not sketch.exists():
            run_program([str(layerdiff), "sketch", str(reference), "-o", str(sketch)])
        return compare(layerdiff, sketch, trace, *_allowed(case))

    def discard(self, name: str) -> None:
        if (self._traces / name).exists():
            shutil.rmtree(self._traces / name)
