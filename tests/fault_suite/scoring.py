"""Compares what layerdiff reported with what was planted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .case import Case, Expected

Report = dict[str, Any]


@dataclass(frozen=True)
class Score:
    right_module: bool
    right_cause: bool
    wrong_causes_proved: int
    extra_findings: int
    # Exactly the planted faults were reported; for a correct pair, the verdict was `match`.
    exact: bool


def _is_at(finding: Report, expected: Expected) -> bool:
    return finding["module"] in expected.modules and finding["run"] == expected.run


def score(case: Case, report: Report) -> Score:
    """Credits only the first findings, one per fault, so that a long list of guesses earns nothing."""
    findings = report["findings"]
    planted = sum(not expected.is_warning for expected in case.expected)
    right_module = right_cause = True
    for expected in case.expected:
        if expected.is_warning:
            offered = [warning for warning in report["warnings"] if warning["cause"] == expected.cause]
        else:
            offered = findings[:planted]
        located = [finding for finding in offered if _is_at(finding, expected)]
        right_module &= bool(located)
        right_cause &= any(finding["cause"] == expected.cause for finding in located)
    defensible = {expected.cause for expected in case.expected} | {"unknown"}
    wrong = sum(finding["proved"] and finding["cause"] not in defensible for finding in findings)
    extra = max(0, len(findings) - planted)
    exact = right_cause and not extra and report["verdict"] == ("diverged" if planted else "match")
    return Score(right_module, right_cause, wrong, extra, exact)


def describe_expected(case: Case) -> str:
    parts = [f"{e.cause} at {' or '.join(map(repr, e.modules))} run {e.run}" for e in case.expected]
    return ", ".join(parts) or "match"


def describe_reported(report: Report, limit: int = 4) -> str:
    entries = [("" if finding["proved"] else "unproved ", finding) for finding in report["findings"]]
    entries += [("warning ", warning) for warning in report["warnings"]]
    parts = [f"{label}{e['cause']} at {e['module']!r} run {e['run']}" for label, e in entries[:limit]]
    if len(entries) > limit:
        parts.append(f"{len(entries) - limit} more")
    return ", ".join([report["verdict"], *parts])
