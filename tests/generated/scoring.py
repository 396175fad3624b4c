"""Scores layerdiff on generated pairs. Exits 1 if it misses a target."""

import argparse
import collections
import multiprocessing
import sys

import torch

from .recipe import draw
from .trial import Outcome, shrink, try_pair

MOST_FALSE_ALARMS, MOST_INCONCLUSIVE, LEAST_PLACED = 0.005, 0.02, 0.98


def outcome_of(seed):
    return try_pair(draw(seed))[0]


def missed_targets(counts):
    correct = counts[Outcome.MATCHED] + counts[Outcome.FALSE_ALARM] + counts[Outcome.UNSURE_OF_CORRECT]
    faults = counts.total() - counts[Outcome.NEITHER] - correct
    unsure = counts[Outcome.UNSURE_OF_CORRECT] + counts[Outcome.UNSURE_OF_FAULT]
    targets = {
        "no wrong match": counts[Outcome.WRONG_MATCH] == 0,
        f"false alarms on at most {MOST_FALSE_ALARMS:.1%} of correct pairs": counts[Outcome.FALSE_ALARM]
        <= MOST_FALSE_ALARMS * correct,
        f"at most {MOST_INCONCLUSIVE:.0%} inconclusive": unsure <= MOST_INCONCLUSIVE * (correct + faults),
        f"{LEAST_PLACED:.0%} of faults rightly placed": counts[Outcome.PLACED] >= LEAST_PLACED * faults,
    }
    return [target for target, is_met in targets.items() if not is_met]


def main():
    parser = argparse.ArgumentParser(prog="scripts/generated-pairs.sh", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--shrink", action="store_true", help="print a small pair for each failure")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    counts = collections.Counter()
    with multiprocessing.get_context("spawn").Pool(initializer=torch.set_num_threads, initargs=(1,)) as pool:
        for seed, outcome in zip(seeds, pool.imap(outcome_of, seeds)):
            counts[outcome] += 1
            if outcome.is_failure:
                print(f"seed {seed}: {outcome.value}", flush=True)
            if outcome.is_failure and arguments.shrink:
                small = shrink(draw(seed), lambda recipe, outcome=outcome: try_pair(recipe)[0] is outcome)
                print(small, try_pair(small)[1], sep="\n", flush=True)
    for outcome in Outcome:
        print(f"{counts[outcome]:6} {outcome.value}")
    for target in (missed := missed_targets(counts)):
        print(f"missed: {target}", file=sys.stderr)
    return bool(missed)
