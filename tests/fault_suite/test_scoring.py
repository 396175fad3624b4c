"""The score is only worth publishing if wrong answers lose points."""

from __future__ import annotations

from .case import Case, Expected, Group
from .catalogue import RECIPES
from .effect import Effect
from .job import Job, Reference
from .runner import Result
from .scoring import Report, Score, score
from .summary import markdown, missed_targets


def case(group: Group, *expected: Expected) -> Case:
    return Case(group, Reference("resnet18"), Job("resnet18"), expected)


def finding(module: str, cause: str, run: int = 0, proved: bool = True) -> Report:
    return {"module": module, "cause": cause, "run": run, "proved": proved}


def report(*findings: Report, warnings: tuple[Report, ...] = ()) -> Report:
    return {"verdict": "diverged" if findings else "match", "findings": findings, "warnings": warnings}


EPS = case(Group.PLANTED, Expected(("bn1",), "argument"))


def test_the_right_answer_is_exact() -> None:
    assert score(EPS, report(finding("bn1", "argument"))) == Score(True, True, 0, 0, True)


def test_unknown_misses_the_cause_without_being_a_wrong_proof() -> None:
    assert score(EPS, report(finding("bn1", "unknown"))) == Score(True, False, 0, 0, False)


def test_a_wrong_cause_is_counted_only_when_presented_as_proved() -> None:
    assert score(EPS, report(finding("bn1", "weights"))).wrong_causes_proved == 1
    assert score(EPS, report(finding("bn1", "weights", proved=False))).wrong_causes_proved == 0


def test_a_later_guess_or_another_run_earns_nothing() -> None:
    assert not score(EPS, report(finding("conv1", "argument"), finding("bn1", "argument"))).right_module
    assert not score(EPS, report(finding("bn1", "argument", run=1))).right_module


def test_a_raw_read_must_be_a_warning() -> None:
    raw_read = case(Group.PLANTED, Expected(("<output>",), "raw-read"))
    assert score(raw_read, report(warnings=(finding("<output>", "raw-read"),))).exact
    assert not score(raw_read, report(finding("<output>", "raw-read"))).right_cause


def test_an_inconclusive_correct_pair_misses_a_target_unless_it_was_bit_identical() -> None:
    pair = case(Group.CORRECT)
    inconclusive = {**report(), "verdict": "inconclusive"}

    def missed(error: float) -> list[str]:
        result = Result(pair, Effect(error, error), inconclusive, score(pair, inconclusive))
        return missed_targets([result], whole_suite=False)

    assert missed(1e-7)
    assert not missed(0)


def test_cases_have_names_of_their_own() -> None:
    names = [recipe.name for recipe in RECIPES]
    assert len(set(names)) == len(names)


def test_a_void_case_passes_nothing_and_a_raw_read_is_counted_apart() -> None:
    def result(planted: Case, error: float) -> Result:
        return Result(planted, Effect(error, 1e-6), report(), Score(True, True, 0, 0, True))

    subtle = case(Group.SUBTLE, Expected(("norm",), "argument"))
    assert missed_targets([result(subtle, 1e-5)], whole_suite=False) == []
    assert missed_targets([result(subtle, 1e-7)], whole_suite=False) != []
    raw_read = case(Group.PLANTED, Expected(("<output>",), "raw-read"))
    table = markdown([result(EPS, 1), result(raw_read, 1)])
    assert "right module | 1 of 1" in table and "with the warning | 1 of 1" in table
