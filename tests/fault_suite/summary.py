"""The score tables, and the targets that the score must meet."""

from __future__ import annotations

from collections.abc import Iterable

from .case import Group
from .runner import BASELINES, Result
from .scoring import Score

MIN_PLANTED = 100
MIN_CORRECT_PAIRS = 30
MIN_RIGHT_MODULE = 0.98
MIN_RIGHT_CAUSE = 0.95


def _only_warns(result: Result) -> bool:
    """Its right answer is a match with a warning, which finds no fault."""
    return any(expected.is_warning for expected in result.case.expected)


def _warned(results: list[Result]) -> list[bool]:
    return [result.score.exact for result in results if result.counts and _only_warns(result)]


def _counted(results: list[Result], group: Group) -> list[Result]:
    return [r for r in results if r.counts and r.case.group is group and not _only_warns(r)]


def _share(outcomes: Iterable[bool]) -> str:
    values = list(outcomes)
    return f"{sum(values)} of {len(values)}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def _overview(results: list[Result]) -> str:
    rules = [rule for rule in BASELINES if any(rule in result.baselines for result in results)]

    def row(title: str, group: Group, outcome: str, for_rules: str | None = None) -> list[str]:
        def cell(scores: Iterable[Score], name: str) -> str:
            return _share(bool(getattr(each, name)) for each in scores)

        counted = _counted(results, group)
        others = [
            cell((r.baselines[rule] for r in counted), for_rules) if for_rules else "" for rule in rules
        ]
        return [title, cell((result.score for result in counted), outcome), *others]

    rows = [
        row("Planted faults: right module", Group.PLANTED, "right_module", "right_module"),
        row("Planted faults: right module and cause", Group.PLANTED, "right_cause"),
        row("Planted faults: a wrong cause presented as proved", Group.PLANTED, "wrong_causes_proved"),
        row("Planted faults: extra findings", Group.PLANTED, "extra_findings"),
        row("Correct pairs: false alarms", Group.CORRECT, "extra_findings", "extra_findings"),
        row("Correct pairs: verdict `match`", Group.CORRECT, "exact", "exact"),
        row(f"{Group.SEVERAL.value}: exactly those three", Group.SEVERAL, "exact"),
        row(f"{Group.BENEATH.value}: found", Group.BENEATH, "exact", "right_module"),
        row(f"{Group.SUBTLE.value}: found", Group.SUBTLE, "exact", "right_module"),
        ["Raw reads: `match` with the warning", _share(_warned(results)), *[""] * len(rules)],
    ]
    return _table(["Measure", "layerdiff", *rules], rows)


def _by_cause(results: list[Result]) -> str:
    scores: dict[str, list[Score]] = {}
    for result in _counted(results, Group.PLANTED):
        scores.setdefault(result.case.expected[0].cause, []).append(result.score)
    rows = [
        [f"`{cause}`", _share(s.right_module for s in each), _share(s.right_cause for s in each)]
        for cause, each in sorted(scores.items())
    ]
    return _table(["Cause", "Right module", "Right module and cause"], rows)


def markdown(results: list[Result]) -> str:
    void = sum(not result.counts for result in results)
    note = f"Not counted, because the outputs were bit-identical or the fault was lost in rounding: {void}."
    return "\n\n".join([_overview(results), _by_cause(results), note])


def missed_targets(results: list[Result], whole_suite: bool) -> list[str]:
    planted = [result.score for result in _counted(results, Group.PLANTED)]
    missed = []
    if sum(score.right_module for score in planted) < MIN_RIGHT_MODULE * len(planted):
        missed.append(f"the right module for {MIN_RIGHT_MODULE:.0%} of planted faults")
    if sum(score.right_cause for score in planted) < MIN_RIGHT_CAUSE * len(planted):
        missed.append(f"the right cause for {MIN_RIGHT_CAUSE:.0%} of planted faults")
    if any(result.score.wrong_causes_proved for result in results if result.counts):
        missed.append("no wrong cause presented as proved")
    if not all(_warned(results)):
        missed.append("a warning for every raw read")
    for group in Group:
        counted = _counted(results, group)
        if group is not Group.PLANTED and not all(result.score.exact for result in counted):
            missed.append(f"the exact answer in every case of: {group.value}")
        # Faults that are all void have tested nothing.
        is_selected = any(result.case.group is group and not _only_warns(result) for result in results)
        needed = int(is_selected and group is not Group.CORRECT)
        if whole_suite:
            needed = {Group.PLANTED: MIN_PLANTED, Group.CORRECT: MIN_CORRECT_PAIRS}.get(group, 1)
        if len(counted) < needed:
            missed.append(f"at least {needed} counted cases of: {group.value}")
    return missed
