"""What a pair is made of, and how a seed draws that."""

import random
from dataclasses import dataclass, replace
from typing import NamedTuple

from .blocks import BY_NAME, FIRST, INNER

RETURNS = ("tensor", "clamped", "tuple", "dict")
AFTERWARDS = ("", "softmax", "argmax", "topk", "threshold", "rows")
FORMS = ("module", "plain", "traced")
REWRITES = (
    *("reference-warms-up", "port-warms-up", "repeats", "further-call", "sample-by-sample"),
    *("normalises-otherwise", "tuple-for-dict", "only-logits", "ranks-logits", "other-selection"),
)


class Mistake(NamedTuple):
    name: str
    places: list


@dataclass(frozen=True)
class Part:
    kind: str
    variant: str = ""
    switches: tuple = ()  # its rewrites, and the mistake if it is here


@dataclass(frozen=True)
class Recipe:
    parts: tuple
    seed: int = 0  # of the weights and inputs
    returns: str = "tensor"
    afterwards: str = ""
    form: str = "module"
    calls: int = 1
    batch: int = 2
    switches: tuple = ()

    def mistake(self):
        """Its name and the modules at which it is rightly placed, or None for a correct port."""
        for index, part in enumerate(self.parts):
            for name, places in BY_NAME[part.kind].MISTAKES:
                if name in part.switches:
                    # With its units in another order, nothing inside the block has a counterpart.
                    places = [*places, ""] if "permuted" in part.switches else places
                    return Mistake(name, [f"blocks.{index}.{place}".rstrip(".") for place in places])
        return next((Mistake(*it) for it in outer_mistakes(self) if it[0] in self.switches), None)

    @property
    def has_state(self):
        return any(part.kind == "Memory" for part in self.parts)


def outer_mistakes(recipe):
    """Those outside the blocks that this recipe has room for."""
    at_input = ["<input>"]
    mistakes = [("input-shifted", at_input), ("last-input-wrong", at_input), ("scaled:head", ["head"])]
    if recipe.parts[0].kind != "Tokens":
        mistakes += [("input-not-scaled", at_input), ("input-flipped", at_input)]
    if recipe.form != "traced" and not recipe.has_state:
        mistakes += [("leaks", ["", "blocks", "head", f"blocks.{len(recipe.parts) - 1}"])]
    # Nothing shows what plain code returns.
    if recipe.form != "plain":
        mistakes += [(name, [""]) for name in ("sliced", "transposed") if not recipe.afterwards]
        mistakes += [("thrown-away", [""])] * (recipe.returns == "clamped")
        mistakes += [("exchanged", [""])] * (
            recipe.returns in ("tuple", "dict") and "only-logits" not in recipe.switches
        )
    return mistakes + [("wrong-afterwards", ["<output>"])] * (2 * bool(recipe.afterwards))


def draw(seed):
    choose = random.Random(seed)

    def some(names, share):
        return tuple(name for name in names if choose.random() < share)

    blocks = [choose.choice(FIRST), *choose.choices(INNER, k=choose.randint(1, 5))]
    parts = [
        Part(block.__name__, choose.choice(block.VARIANTS), some(block.REWRITES, 0.4)) for block in blocks
    ]
    settings = [choose.choice(options) for options in (RETURNS, AFTERWARDS, FORMS, (1, 2, 3), (1, 2, 3))]
    recipe = Recipe(tuple(parts), seed, *settings, some(REWRITES, 0.25))
    if recipe.has_state:
        # Any other call would change the state, and a traced model has none.
        kept = tuple(name for name in recipe.switches if name not in REWRITES[:5])
        recipe = replace(recipe, switches=kept, form=recipe.form.replace("traced", "module"))

    where = choose.random()
    if where < 0.4:
        index = choose.randrange(len(parts))
        name, _ = choose.choice(blocks[index].MISTAKES)
        parts[index] = replace(parts[index], switches=(*parts[index].switches, name))
        return replace(recipe, parts=tuple(parts))
    if where < 0.6:
        return replace(recipe, switches=(*recipe.switches, choose.choice(outer_mistakes(recipe))[0]))
    return recipe


def simpler(recipe):
    """Each recipe that is one step simpler, and keeps its mistake."""
    parts, found = recipe.parts, []
    for index, part in enumerate(parts):
        if index > 0:
            found.append(replace(recipe, parts=parts[:index] + parts[index + 1 :]))
        for name in part.switches:
            fewer = replace(part, switches=tuple(other for other in part.switches if other != name))
            found.append(replace(recipe, parts=(*parts[:index], fewer, *parts[index + 1 :])))
    found += [
        replace(recipe, switches=tuple(other for other in recipe.switches if other != name))
        for name in recipe.switches
    ]
    plainest = {"returns": "tensor", "afterwards": "", "form": "module", "calls": 1, "batch": 1}
    found += [replace(recipe, **{field: value}) for field, value in plainest.items()]
    return [
        other
        for other in found
        if other != recipe and (other.mistake() is None) == (recipe.mistake() is None)
    ]
