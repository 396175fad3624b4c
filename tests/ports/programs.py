import os
import runpy
import sys
from pathlib import Path
from unittest import mock

from product import BUILD

PORTS = BUILD / "tests" / "ports" / "ports"
# The Rust build and the AOTInductor package take minutes, so they outlive the checkout.
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "layerdiff-dev"


def run_script(script, *arguments):
    """Runs a script in this process, to spare it the imports. Returns its globals."""
    with mock.patch.object(sys, "argv", [str(word) for word in (script, *arguments)]):
        return runpy.run_path(str(script))
