"""Scores layerdiff on generated pairs. Exits 1 if it misses a target."""

import argparse
import collections
import functools
import multiprocessing
import sys

import standin
import torch
from sketch_scoring import Sketched, missed_by_sketches

from .causes import Explained
from .recipe import draw
from .training import draw_training, training_grades_of
from .trial import Outcome, grades_of, shrink, sketch_grades_of, try_pair, try_sketch

MOST_FALSE_ALARMS, MOST_INCONCLUSIVE, LEAST_PLACED, LEAST_EXPLAINED = 0.005, 0.02, 0.98, 0.95


def prepare(device):
    torch.set_num_threads(1)
    if device == standin.NAME:
        standin.load()


def grades_for(grader, device, seed):
    return grader(draw(seed), device)


def training_grades_for(seed):
    return training_grades_of(draw_training(seed))


def missed_targets(counts):
    correct = counts[Outcome.MATCHED] + counts[Outcome.FALSE_ALARM] + counts[Outcome.UNSURE_OF_CORRECT]
    faults = sum(counts[grade] for grade in Explained)
    named = counts[Explained.PROVED] + counts[Explained.NAMED]
    unsure = counts[Outcome.UNSURE_OF_CORRECT] + counts[Outcome.UNSURE_OF_FAULT]
    targets = {
        "no wrong match": counts[Outcome.WRONG_MATCH] == 0,
        f"false alarms on at most {MOST_FALSE_ALARMS:.1%} of correct pairs": counts[Outcome.FALSE_ALARM]
        <= MOST_FALSE_ALARMS * correct,
        f"at most {MOST_INCONCLUSIVE:.0%} inconclusive": unsure <= MOST_INCONCLUSIVE * (correct + faults),
        f"{LEAST_PLACED:.0%} of faults rightly placed": counts[Outcome.PLACED] >= LEAST_PLACED * faults,
        f"{LEAST_EXPLAINED:.0%} of faults with the right cause": named >= LEAST_EXPLAINED * faults,
        "no proof or fix that names something else": counts[Explained.FALSELY] == 0,
    }
    return [target for target, is_met in targets.items() if not is_met]


def main():
    parser = argparse.ArgumentParser(prog="scripts/generated-pairs.sh", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--shrink", action="store_true", help="print a small pair for each failure")
    parser.add_argument("--device", default="cpu", help="where the ports run, such as cuda")
    parser.add_argument("--sketch", action="store_true", help="score sketches against the whole traces")
    parser.add_argument("--training", action="store_true", help="train each pair for a few steps, on the CPU")
    parser.add_argument(
        "--onnx", choices=("torchscript", "dynamo"), help="export each port with this exporter"
    )
    arguments = parser.parse_args()
    grader, attempt = (sketch_grades_of, try_sketch) if arguments.sketch else (grades_of, try_pair)
    prepare(device := arguments.device)
    if arguments.onnx:
        from .exported import exported_grades_of, try_exported  # which need ONNX Runtime

        grader, attempt, device = exported_grades_of, try_exported, arguments.onnx
    seeds = range(arguments.first, arguments.first + arguments.count)
    grade_seed = training_grades_for if arguments.training else functools.partial(grades_for, grader, device)
    counts = collections.Counter()
    with multiprocessing.get_context("spawn").Pool(initializer=prepare, initargs=(device,)) as pool:
        for seed, grades in zip(seeds, pool.imap(grade_seed, seeds)):
            counts.update(grades)
            failures = [grade for grade in grades if grade.is_failure]
            if failures:
                print(f"seed {seed}: {'; '.join(grade.value for grade in failures)}", flush=True)
            if failures and arguments.shrink and not arguments.training:
                small = shrink(draw(seed), lambda recipe, grades=grades: grader(recipe, device) == grades)
                print(small, attempt(small, device)[1], sep="\n", flush=True)
    for grade in Sketched if arguments.sketch else [*Outcome, *Explained]:
        print(f"{counts[grade]:6} {grade.value}")
    for target in (missed := (missed_by_sketches if arguments.sketch else missed_targets)(counts)):
        print(f"missed: {target}", file=sys.stderr)
    return bool(missed)
