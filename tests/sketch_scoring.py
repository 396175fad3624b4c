"""Holds the report against a sketch to the report against the whole trace."""

import enum

LEAST_SAME_LAYER = 0.95


class Sketched(enum.Enum):
    MATCHED = "matches that the sketch gives too"
    OPEN = "matches left open by the sketch, of ports with other weights"
    SAME_LAYER = "faults with the same first layer and cause against the sketch"
    OTHER_CAUSE = "faults with the same first layer and another cause against the sketch"
    OTHER_LAYER = "faults with another first layer against the sketch, or none"
    UNSURE = "inconclusive against both"
    UNSURE_OF_CORRECT = "matches left open by the sketch, of ports with the same weights"
    FALSE_ALARM = "false alarms against the sketch"
    WRONG_MATCH = "wrong matches against the sketch"

    @property
    def is_failure(self):
        return self in (self.OTHER_LAYER, self.UNSURE_OF_CORRECT, self.FALSE_ALARM, self.WRONG_MATCH)


def grade_sketch(whole, sketched, holds_weights):
    verdict = sketched["verdict"]
    if whole["verdict"] == "match":
        if verdict != "inconclusive":
            return Sketched.MATCHED if verdict == "match" else Sketched.FALSE_ALARM
        return Sketched.UNSURE_OF_CORRECT if holds_weights else Sketched.OPEN
    if verdict == "match":
        return Sketched.WRONG_MATCH
    if not whole["findings"]:
        return Sketched.UNSURE
    wanted = whole["findings"][0]
    if not sketched["findings"] or sketched["findings"][0]["module"] != wanted["module"]:
        return Sketched.OTHER_LAYER
    return (
        Sketched.SAME_LAYER if sketched["findings"][0]["cause"] == wanted["cause"] else Sketched.OTHER_CAUSE
    )


def missed_by_sketches(counts):
    same = counts[Sketched.SAME_LAYER] + counts[Sketched.OTHER_CAUSE]
    targets = {
        "no wrong match against a sketch": counts[Sketched.WRONG_MATCH] == 0,
        "no false alarm against a sketch": counts[Sketched.FALSE_ALARM] == 0,
        "a match against a sketch whose weights the port holds": counts[Sketched.UNSURE_OF_CORRECT] == 0,
        f"the same first layer against a sketch for {LEAST_SAME_LAYER:.0%} of faults": same
        >= LEAST_SAME_LAYER * (same + counts[Sketched.OTHER_LAYER]),
    }
    return [target for target, is_met in targets.items() if not is_met]
