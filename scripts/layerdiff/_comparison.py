"""`layerdiff.compare()` and `layerdiff.assert_match()`."""

from __future__ import annotations

import dataclasses
import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Union

from layerdiff._paths import command

_Path = Union[str, "os.PathLike[str]"]


@dataclasses.dataclass(frozen=True, eq=False)
class _Fields(Mapping[str, Any]):
    """An object of `compare --json`. Each of its fields is an item, and an attribute too."""

    _json: dict[str, Any]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._json:
            raise AttributeError(f"{type(self).__name__} has no field {key!r}")
        return self._json[key]

    def __getitem__(self, key: str) -> Any:
        return self._json[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._json)

    def __len__(self) -> int:
        return len(self._json)


class Finding(_Fields):
    """One source of error, with `module`, `run`, `op`, `cause`, `message`, `proof`, `fix` and more."""

    def __repr__(self) -> str:
        return f"<Finding at {self.module!r}, run {self.run}: {self.message} [{self.cause}]>"

    def __str__(self) -> str:
        lines = [f"at {self.module or '<model>'}, run {self.run}: {self.message} [{self.cause}]"]
        lines += [f"  {key}: {self[key]}" for key in ("proof", "fix", "hint") if self[key]]
        for line in self.difference:
            if line["reference"] != line["candidate"]:
                lines += [f"  {side}: {text}" for side, text in line.items() if text]
        return "\n".join(lines)


class Report(_Fields):
    """What `layerdiff compare` found. It is true only for a match."""

    @property
    def findings(self) -> list[Finding]:
        return [Finding(finding) for finding in self["findings"]]

    @property
    def warnings(self) -> list[Finding]:
        return [Finding(warning) for warning in self["warnings"]]

    def __bool__(self) -> bool:
        return bool(self.verdict == "match")

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}, {len(self['findings'])} findings>"

    def __str__(self) -> str:
        lines = [self.verdict.upper(), *map(str, self.findings), *self.doubts]
        lines += [f"warning {warning}" for warning in self.warnings]
        lines.append("{compared} of {reference} reference tensors compared".format_map(self.coverage))
        lines += [f"note: {note}" for note in self.notes]
        # Names come from users' programs, and pytest prints this.
        return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in "\n".join(lines))


def compare(
    reference: _Path,
    candidate: _Path,
    *,
    allow: str | Iterable[str] = (),
    partial: bool = False,
    sensitivity: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    device: str | None = None,
    map: _Path | None = None,
    html: _Path | None = None,
    repro: _Path | None = None,
) -> Report:
    """Compares two traces, tensor files or directories of such files, as `layerdiff compare` does.

    A side that cannot be used makes the report inconclusive, with the cause among its `doubts`. A wrong
    option raises ValueError.
    """
    options = [("allow", cause) for cause in ([allow] if isinstance(allow, str) else allow)]
    options += [
        (flag, str(value))
        for flag, value in (("atol", atol), ("rtol", rtol), ("device", device))
        if value is not None
    ]
    options += [
        (flag, os.fspath(path))
        for flag, path in (("map", map), ("html", html), ("repro", repro))
        if path is not None
    ]
    flags = [f"--{flag}={value}" for flag, value in options]
    flags += [f"--{flag}" for flag, is_on in (("partial", partial), ("sensitivity", sensitivity)) if is_on]
    sides = [
        os.path.join(".", side) if str(side).startswith("-") else side for side in (reference, candidate)
    ]
    finished = subprocess.run(
        [command(), "compare", "--json", *flags, *sides], capture_output=True, check=False
    )
    if not finished.stdout:
        reason = finished.stderr.decode(errors="replace").strip()
        if finished.returncode < 0:
            raise RuntimeError(f"layerdiff compare was ended by signal {-finished.returncode}. {reason}")
        raise ValueError(reason)
    return Report(json.loads(finished.stdout))


def assert_match(reference: _Path, candidate: _Path, **options: Any) -> Report:
    """Like `compare`, and raises AssertionError with the findings unless the verdict is a match."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = compare(reference, candidate, **options)
    if not report:
        raise AssertionError(f"layerdiff: {report}")
    return report
