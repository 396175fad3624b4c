"""Where the native parts are: inside the package for a wheel, around it for a CMake tree."""

from pathlib import Path


def _prefix() -> Path:
    package = Path(__file__).resolve().parent
    bundled = package / "_native"
    return bundled if bundled.is_dir() else package.parents[3]


def command() -> Path:
    return _prefix() / "bin" / "layerdiff"


def core_library() -> Path:
    return _prefix() / "lib" / "layerdiff" / "liblayerdiff_core.so"
