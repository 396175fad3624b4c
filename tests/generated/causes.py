"""What a report may say of each planted mistake. The labels are model-labelled."""

import enum
import re

WRONG_WEIGHT = "weights", r"{layer}\.weight"
OTHER_ORDER = "layout", "permute|another order"
FLIPPED_INPUT = "input-channel-order input-layout input-values", "flip|channels|layout"

# The causes that are right, and what the message of a proved finding has to name.
LABELS = {
    "scaled": WRONG_WEIGHT,
    "stale": WRONG_WEIGHT,
    "transposed:": WRONG_WEIGHT,
    "no-bias": ("weights", "bias"),
    "no-gain": ("weights", "weight"),
    "flipped-kernel": ("weights", r"conv\.weight"),
    "no-statistics": ("weights", "running_var"),
    "gates-exchanged": ("weights", "weight_ih"),
    "stale-state-weight": ("weights", "weight_hh"),
    "eps": ("argument", r"eps is 0\.01"),
    "dilation": ("argument", "dilation is 2"),
    "padding": ("argument", "replicate"),
    "scale": ("argument", r"(scale|mul) is 0\.25 here"),
    "decay": ("argument", r"is 0\.9 here"),
    "position-offset": ("argument", "positions start at 1|start is 1 here|slice starts"),
    "other-mask": ("argument operator", "mask|is_causal|attend"),
    "ones-first": ("argument operator", "new_full|is 1 here and 0"),
    "other-activation": ("operator argument", r"\belu|approximate"),
    "no-activation": ("operator", "reference runs (relu|gelu|silu|tanh)"),
    "no-residual": ("operator", "reference runs add"),
    "other-pool": ("operator", "avg_pool|AveragePool"),
    "worst": ("operator", "argmin"),
    "forgets": ("operator", "state"),
    "leaks": ("operator", "state"),
    "thrown-away": ("operator", "clamp"),
    "exchanged": ("operator weights", "exchanged|the place of|reads the result"),
    "wrong-afterwards": ("operator argument", "dim is|largest is|argmin|constant in gt|rows|slice"),
    "view-for-permute": OTHER_ORDER,
    "merged-wrongly": OTHER_ORDER,
    "transposed": OTHER_ORDER,
    "sliced": ("layout", "output"),
    "input-not-scaled": ("input-scale", "times 255"),
    "input-shifted": ("input-scale input-values", "times 1 plus|off by|runs add"),
    "input-flipped": FLIPPED_INPUT,
    "last-input-wrong": FLIPPED_INPUT,
}


class Explained(enum.Enum):
    PROVED = "faults with the right cause, proved"
    NAMED = "faults with the right cause, not proved"
    NOT = "faults with no cause or another, not proved"
    FALSELY = "faults with a proof or fix that names something else"

    @property
    def is_failure(self):
        return self in (Explained.NOT, Explained.FALSELY)


def explained(mistake, report):
    kind, colon, layer = mistake.partition(":")
    causes, words = LABELS.get(kind + colon) or LABELS[kind]

    def is_right(finding):
        is_named = re.search(words.format(layer=layer), finding["message"], re.IGNORECASE)
        return finding["cause"] in causes.split() and (is_named or not finding["proved"])

    findings = report["findings"]
    if any((finding["proof"] or finding["fix"]) and not is_right(finding) for finding in findings):
        return Explained.FALSELY
    if not findings or not is_right(findings[0]):
        return Explained.NOT
    return Explained.PROVED if findings[0]["proved"] else Explained.NAMED
