"""Drives an installation of layerdiff as a user would."""

import json
import os
import subprocess
from pathlib import Path

TESTS = Path(__file__).resolve().parent
CHECKOUT = TESTS.parent
BUILD = CHECKOUT / os.environ.get("LAYERDIFF_BUILD", "build")
SCENARIOS = BUILD / "tests" / "scenarios"
SUITE_PORT = BUILD / "tests" / "fault_suite" / "suite_port"


def execute(*command, env=None, **options):
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, env=environment, timeout=900, **options)


def succeed(*command, **options):
    finished = execute(*command, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


def empty_cache(directory):
    """Variables under which layerdiff has to build what it needs, with ccache behind its compiler."""
    return {"LAYERDIFF_CACHE": directory, "PATH": f"{TESTS / 'compiler'}:{os.environ['PATH']}"}


def faults(report):
    return [(finding["module"], finding["cause"]) for finding in report["findings"]]


def assert_honest(report):
    """Every finding shows a difference, and only a proved one has a proof or a fix."""
    for finding in [*report["findings"], *report["warnings"]]:
        assert any(line["reference"] != line["candidate"] for line in finding["difference"]), finding
        assert bool(finding["proof"]) == bool(finding["fix"]) == finding["proved"], finding


def assert_full_match(report):
    assert (report["verdict"], report["findings"], report["doubts"]) == ("match", [], [])
    assert report["coverage"]["missing"] == []
    assert report["coverage"]["compared"] == report["coverage"]["reference"] > 0


class Product:
    def __init__(self, executable):
        self.executable = executable

    def __call__(self, *arguments, **options):
        return execute(self.executable, *arguments, **options)

    def record(self, trace, *command, flags=(), **options):
        """Returns the program's output."""
        finished = succeed(self.executable, "run", "-o", trace, *flags, "--", *command, **options)
        assert "layerdiff: recorded" in finished.stderr, finished.stderr
        return finished.stdout

    def compare(self, reference, candidate, *flags, **options):
        finished = self("compare", reference, candidate, "--json", *flags, **options)
        report = json.loads(finished.stdout)
        assert finished.returncode == ["match", "diverged", "inconclusive"].index(report["verdict"])
        assert_honest(report)
        return report

    def show(self, trace, *arguments):
        return json.loads(succeed(self.executable, "show", trace, *arguments, "--json").stdout)["processes"][
            0
        ]

    def names(self, trace):
        return [(tensor["run"], tensor["name"]) for tensor in self.show(trace)["tensors"]]
