"""Runs clang-tidy on each unit of build/ whose inputs have not passed it before. scripts/lint.sh calls it."""

from __future__ import annotations

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import TypedDict

CHECKOUT = Path(__file__).resolve().parent.parent
TIDY = ["clang-tidy", "--quiet", "-p", "build", "--config-file=.clang-tidy"]


class Unit(TypedDict):
    directory: str
    command: str
    file: str


def digest(data: bytes) -> str:
    """The same in any checkout, though commands and CMake's unity files hold absolute paths."""
    return hashlib.sha256(data.replace(bytes(CHECKOUT), b"")).hexdigest()


@cache
def file_digest(path: Path) -> str:
    return digest(path.read_bytes())


@cache
def settings() -> str:
    version = subprocess.check_output([TIDY[0], "--version"], text=True)
    # The other lines describe the machine.
    return str([re.findall(r"version .*", version), TIDY, file_digest(CHECKOUT / ".clang-tidy")])


def files_read(unit: Unit) -> list[Path]:
    words = shlex.split(unit["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    rule = subprocess.check_output([*words, "-M"], cwd=unit["directory"], text=True)
    return [Path(unit["directory"], name) for name in shlex.split(rule.replace("\\\n", " "))[1:]]


def passes(passed: Path, unit: Unit) -> bool:
    # Whole files, since preprocessing drops comments and macros, and clang-tidy reads both.
    files = [f"{path} {file_digest(path)}" for path in files_read(unit)]
    stamp = passed / digest("\n".join([settings(), unit["command"], *files]).encode())
    if stamp.exists():
        return True
    finished = subprocess.run(
        [*TIDY, unit["file"]], cwd=CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if finished.returncode != 0:
        print(f"clang-tidy fails on {unit['file']}\n{finished.stdout}", flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="holds an empty file for each pass")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the units' paths")
    arguments = parser.parse_args()
    units: list[Unit] = json.loads((CHECKOUT / "build" / "compile_commands.json").read_text())
    units = [unit for unit in units if re.search(arguments.pattern, unit["file"])]
    if not units:
        parser.error(f"no unit matches {arguments.pattern!r}")
    arguments.cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(partial(passes, arguments.cache), units))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
