"""A quick slice of the generated pairs, and the small pairs that failing ones were cut down to."""

import pytest

from .causes import Explained, explained
from .oracle import Truth, truth_of
from .recipe import Part, Recipe, draw
from .training import draw_training, training_grades_of
from .trial import Outcome, grade, grades_of, shrink, try_pair, try_sketch

FEATURES, TOKENS = Part("Features"), Part("Tokens")
BY_HAND = Part("Recurrence", "cell", ("by-hand",))
EACH_SAMPLE = ("sample-by-sample",)


@pytest.mark.parametrize("seed", range(30))
def test_a_generated_pair_gets_the_oracles_answer(seed):
    grades = grades_of(draw(seed))
    assert not any(grade.is_failure for grade in grades), f"{grades}: {draw(seed)}"


@pytest.mark.parametrize("seed", range(16))
def test_a_generated_training_pair_gets_its_answer(seed):
    grades = training_grades_of(draw_training(seed))
    assert not any(grade.is_failure for grade in grades), f"{grades}: {draw_training(seed)}"


@pytest.mark.parametrize("seed", [*range(30, 45), 5028, 5133, 5150, 5215, 5418, 5455])
def test_a_sketch_gives_the_answer_of_its_trace(seed):
    grade, report = try_sketch(draw(seed))
    assert not grade.is_failure, f"{grade}: {report}"


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe((FEATURES, BY_HAND, BY_HAND)),
        Recipe((FEATURES, Part("Router", "", ("no-softmax",))), switches=EACH_SAMPLE),
        Recipe(
            (TOKENS, Part("Recurrence", "cell"), Part("Router", "", ("products",))), form="traced", calls=2
        ),
        Recipe((TOKENS,), 591, "clamped", "rows", "plain", 2, 3, EACH_SAMPLE),
    ],
)
def test_a_correct_pair_matches(recipe):
    outcome, report = try_pair(recipe)
    assert (outcome, report.warnings) == (Outcome.MATCHED, []), report


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe((TOKENS, Part("Branches", "summed", ("stale:right",))), calls=2),
        Recipe((Part("Tokens", "", ("scaled:words",)), Part("Mlp", "ReLU")), switches=("further-call",)),
        Recipe((FEATURES, Part("Mlp", "SiLU", ("permuted", "no-activation")))),
        Recipe((FEATURES, Part("Mlp", "GELU", ("permuted", "stale:down")))),
        Recipe((FEATURES, Part("Attention", "builtin", ("no-key-bias", "other-mask")))),
        Recipe(
            (FEATURES, Part("Attention", "builtin", ("no-key-bias", "transposed:q"))), switches=EACH_SAMPLE
        ),
        Recipe((TOKENS, Part("Convolution", "dense", ("padding",))), form="plain"),
        Recipe((TOKENS, Part("Memory")), returns="clamped", calls=2, switches=("last-input-wrong",)),
        Recipe((FEATURES, Part("Memory", "", ("no-bias:mix",)), Part("Router")), calls=2),
        Recipe((FEATURES,), switches=(*EACH_SAMPLE, "sliced")),
        Recipe((Part("Patches"),), calls=2, switches=("repeats", "input-shifted")),
    ],
)
def test_a_fault_is_one_finding_in_its_place(recipe):
    outcome, report = try_pair(recipe)
    assert (outcome, len(report.findings)) == (Outcome.PLACED, 1), report
    assert explained(recipe.mistake().name, report) is not Explained.FALSELY, report


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe((FEATURES, Part("Mlp", "ReLU", ("scale-folded", "scaled:down")))),
        Recipe((FEATURES, Part("Mlp", "ReLU", ("products", "permuted", "scale-folded", "stale:up")))),
        Recipe((FEATURES, Part("Mlp", "GELU", ("permuted", "scaled:up")))),
        Recipe((FEATURES, Part("Convolution", "dense", ("folded", "padding")))),
        Recipe((TOKENS, Part("Convolution", "dense", ("folded", "padding")), Part("Memory")), calls=2),
        Recipe((FEATURES, Part("Mlp", "SiLU", ("permuted", "other-activation"))), switches=EACH_SAMPLE),
        draw(1222),  # the keys have no bias, which a wrong scale keeps from healing
        draw(3407),  # a softmax is left out before a ranking, which an earlier fault flips
        Recipe((FEATURES, Part("Norm", "layer", ("by-hand", "no-gain")))),
        Recipe((FEATURES, Part("Recurrence", "layer", ("cell", "ones-first")))),
        Recipe((TOKENS, Part("Memory", "", ("forgets",))), calls=2),
        Recipe((FEATURES,), form="plain", calls=2, switches=("leaks",)),
    ],
)
def test_a_fault_inside_a_rewrite_is_proved_as_what_it_is(recipe):
    assert grades_of(recipe) == (Outcome.PLACED, Explained.PROVED)


def test_layers_before_the_one_by_which_a_call_is_found_are_no_state():
    wrong_table = Part("Tokens", "", ("indexed", "scaled:words"))
    recipe = Recipe((wrong_table, Part("Recurrence", "cell")), form="plain", calls=3, batch=1)
    assert Explained.FALSELY not in grades_of(recipe)


def test_a_proof_of_something_else_is_a_failure():
    def report(*findings):
        keys = ("cause", "message", "proved")
        return {"findings": [dict(zip(keys, it), proof=it[2], fix=it[2]) for it in findings]}

    right, other = ("weights", "up.weight is stale", True), ("weights", "down.weight is stale", True)
    assert explained("stale:up", report(right)) is Explained.PROVED
    assert (
        explained("stale:up", report(other))
        is explained("stale:up", report(right, other))
        is Explained.FALSELY
    )
    assert explained("stale:up", report(("unknown", "", False))) is Explained.NOT


def test_the_oracle_counts_only_what_moves_an_obligation():
    forgets = Part("Memory", "", ("forgets",))
    assert truth_of(Recipe((FEATURES, forgets), calls=1)) is Truth.NEITHER
    assert truth_of(Recipe((FEATURES, forgets), calls=2)) is Truth.FAULT
    assert truth_of(Recipe((FEATURES, Part("Memory", "", ("in-place",))), calls=2)) is Truth.CORRECT


def test_a_wrong_answer_is_a_failure():
    recipe = Recipe((FEATURES,), switches=("scaled:head",))
    elsewhere = {"verdict": "diverged", "findings": [{"module": "blocks.0"}]}
    assert grade(recipe, Truth.FAULT, {"verdict": "match"}) is Outcome.WRONG_MATCH
    assert grade(recipe, Truth.FAULT, elsewhere) is Outcome.MISPLACED
    assert grade(recipe, Truth.CORRECT, elsewhere) is Outcome.FALSE_ALARM


def test_a_failing_pair_shrinks_to_what_makes_it_fail():
    eps = Part("Norm", "rms", ("by-hand", "rsqrt", "eps"))
    large = Recipe((FEATURES, BY_HAND, eps, Part("Router")), 5, "dict", "topk", "traced", 3, 3, ("repeats",))
    small = shrink(large, lambda recipe: any("rsqrt" in part.switches for part in recipe.parts))
    assert small == Recipe((FEATURES, Part("Norm", "rms", ("rsqrt", "eps"))), 5, batch=1)
