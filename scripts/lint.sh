#!/usr/bin/env bash
# Checks the format, lint and types of all the code. A regular expression limits clang-tidy to some units.
source "$(dirname "$0")/setup.sh"
git ls-files -z '*.cpp' '*.h' | xargs -0 clang-format --dry-run --Werror
ruff check
ruff format --check
mypy --cache-dir "$development_cache/mypy"
python scripts/tidy.py --cache "$development_cache/clang-tidy" --jobs "$CMAKE_BUILD_PARALLEL_LEVEL" "$@"
