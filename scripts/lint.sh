#!/usr/bin/env bash
# Checks the format, lint and types of all the code.
source "$(dirname "$0")/setup.sh"
git ls-files -z '*.cpp' '*.h' | xargs -0 clang-format --dry-run --Werror
ruff check
ruff format --check
mypy

python -c 'import json, sys; print(*sorted({unit["file"] for unit in json.load(sys.stdin)}), sep="\0", end="")' \
  <build/compile_commands.json |
  xargs -0 -n 1 -P "$CMAKE_BUILD_PARALLEL_LEVEL" clang-tidy --quiet -p build --config-file=.clang-tidy
