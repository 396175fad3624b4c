"""Runs the named sections, or all of them, and prints their tables as Markdown."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import sys
import tempfile
from pathlib import Path


def main() -> None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [module.name for module in modules if not module.name.startswith("_") and not module.ispkg]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(known))
    parser.add_argument("--full", action="store_true", help="the sizes and rounds of the published figures")
    arguments = parser.parse_intermixed_args()
    chosen = arguments.sections or known
    for unknown in set(chosen).difference(known):
        parser.error(f"there is no section {unknown!r}; choose from {', '.join(known)}")
    if not arguments.full:
        print("This is the short form, whose figures are rough. --full gives steadier ones.", file=sys.stderr)
    for name in chosen:
        with tempfile.TemporaryDirectory(prefix="layerdiff-benchmark-") as scratch:
            for table in importlib.import_module(f"benchmarks.{name}").run(Path(scratch), arguments.full):
                print(table.markdown(), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
