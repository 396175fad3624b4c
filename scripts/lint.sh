#!/usr/bin/env bash
# Checks the format, lint and types of all the code.
source "$(dirname "$0")/setup.sh"
git ls-files -z '*.cpp' '*.h' | xargs -0 clang-format --dry-run --Werror
ruff check
ruff format --check
mypy

# clang cannot read GCC's precompiled headers, so this configuration has none. It builds nothing.
cmake -S . -B build/lint -G Ninja -DLAYERDIFF_TESTS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
  -DPython3_EXECUTABLE="$(command -v python3)" >/dev/null
python -c 'import json, sys; print(*(unit["file"] for unit in json.load(sys.stdin)), sep="\0", end="")' \
  <build/lint/compile_commands.json |
  xargs -0 -n 1 -P "$CMAKE_BUILD_PARALLEL_LEVEL" clang-tidy --quiet -p build/lint --config-file=.clang-tidy
