"""Scores layerdiff on programs with planted mistakes, and on correct ones. Exits 1 if it misses a target."""

from __future__ import annotations

import argparse
import collections
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from sketch_scoring import Sketched, grade_sketch, missed_by_sketches

from .case import Recipe
from .catalogue import RECIPES, select
from .models import use_seeded_models
from .runner import Runner
from .scoring import describe_expected, describe_reported
from .summary import markdown, missed_targets


def _executable(name: str) -> Path:
    found = shutil.which(name)
    if found is None:
        raise argparse.ArgumentTypeError(f"{name} is not an executable")
    return Path(found).absolute()


def _parse_arguments() -> tuple[argparse.Namespace, list[Recipe]]:
    parser = argparse.ArgumentParser(prog="python -m fault_suite", description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--layerdiff", type=_executable, help="the layerdiff executable")
    mode.add_argument(
        "--effects", action="store_true", help="only measure how far each fault moves the output"
    )
    parser.add_argument("--port", type=_executable, required=True, help="the suite_port executable")
    parser.add_argument("--work", type=Path, required=True, help="holds exported models and traces")
    parser.add_argument("--seed", type=int, default=0, help="chooses the layers and the kernels")
    parser.add_argument("--quick", action="store_true", help="one case per cause, on the small models")
    parser.add_argument(
        "--only", default="", metavar="PATTERN", help="a glob that matches part of a case's name"
    )
    parser.add_argument("--device", default="cpu", help="where the port's model runs, such as cuda")
    parser.add_argument(
        "--offline", action="store_true", help="only the models that need no download, with seeded weights"
    )
    parser.add_argument("--baselines", action="store_true", help="also score two fixed tolerances")
    parser.add_argument("--sketch", action="store_true", help="also score a sketch of each reference")
    parser.add_argument("--keep", action="store_true", help="keep the traces, and print their paths")
    parser.add_argument(
        "--rescore", action="store_true", help="compare the traces that --keep left for this seed"
    )
    arguments = parser.parse_args()
    if arguments.offline:
        use_seeded_models()
    recipes = select(arguments.quick, arguments.only, arguments.device)
    if not recipes:
        parser.error(f"no case matches {arguments.only!r}")
    return arguments, recipes


def _measure_effects(arguments: argparse.Namespace, recipes: list[Recipe], runner: Runner) -> bool:
    all_count = True
    for recipe in recipes:
        case = recipe.draw(arguments.seed)
        effect = runner.run_unrecorded(recipe.name, case)
        runner.discard(recipe.name)
        all_count &= effect.counts(case.group)
        status = "ok  " if effect.counts(case.group) else "void"
        distances = f"error {effect.error:.1e}, rounding {effect.rounding:.1e}"
        print(f"{status} {recipe.name}: {describe_expected(case)}; {distances}", flush=True)
    return all_count


def _score(arguments: argparse.Namespace, recipes: list[Recipe], runner: Runner) -> bool:
    results, missed, sketched = [], [], collections.Counter()
    for recipe in recipes:
        started = time.monotonic()
        case = recipe.draw(arguments.seed)
        try:
            if not arguments.rescore:
                runner.record(arguments.layerdiff, recipe.name, case)
            result = runner.judge(arguments.layerdiff, recipe.name, case, arguments.baselines)
        except (RuntimeError, FileNotFoundError) as error:
            print(f"FAIL {recipe.name}: {error}", flush=True)
            missed.append(f"a recording of {recipe.name}")
            continue
        results.append(result)
        status = "void" if not result.counts else "ok  " if result.score.exact else "MISS"
        outcome = f"expected {describe_expected(case)}; reported {describe_reported(result.report)}"
        print(f"{status} {recipe.name} ({time.monotonic() - started:.1f} s): {outcome}", flush=True)
        if arguments.sketch:
            report = runner.against_sketch(arguments.layerdiff, recipe.name, case)
            sketched[grade := grade_sketch(result.report, report, not case.allows_precision)] += 1
            print(f"     {grade.value}: {describe_reported(report)}", flush=True)
        if arguments.keep or arguments.rescore:
            print("     traces:", *runner.trace_paths(recipe.name, case), flush=True)
        else:
            runner.discard(recipe.name)
    print(f"\n{markdown(results)}")
    missed += missed_targets(results, whole_suite=len(recipes) == len(RECIPES))
    if arguments.sketch:
        print(*(f"\n{sketched[grade]:6} {grade.value}" for grade in Sketched), sep="")
        missed += missed_by_sketches(sketched)
    for target in missed:
        print(f"missed: {target}", file=sys.stderr)
    return not missed


def main() -> int:
    arguments, recipes = _parse_arguments()
    work = arguments.work.resolve() / ("seeded" if arguments.offline else "")
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="traces-", dir=work) as scratch:
        kept = (arguments.keep or arguments.rescore) and not arguments.effects
        traces = work / f"seed-{arguments.seed}" if kept else Path(scratch)
        runner = Runner(work, arguments.port, traces, arguments.device)
        run = _measure_effects if arguments.effects else _score
        return 0 if run(arguments, recipes, runner) else 1


if __name__ == "__main__":
    sys.exit(main())
