#!/usr/bin/env bash
# Builds everything and runs every test. Arguments go to pytest.
extra_packages=(chromium)
command -v npm >/dev/null || extra_packages+=(npm)  # it fetches axe-core
command -v cargo >/dev/null || extra_packages+=(cargo-web)  # Debian's plain cargo is too old for tch
source "$(dirname "$0")/setup.sh"
cmake --build build
ctest --test-dir build --output-on-failure
# The workers share the cores, so OpenMP must not spin. Each starts with its own part of the files, which keeps
# a module's fixtures in one worker, and takes from another's end when it has finished.
OMP_WAIT_POLICY=passive python -m pytest --numprocesses "$CMAKE_BUILD_PARALLEL_LEVEL" --dist worksteal "$@"
