#!/usr/bin/env bash
# Builds layerdiff with other compilers, which then build the backend too: test-compilers.sh [COMPILER...]
# Each build runs the unit tests and the main job. The default is the oldest g++ and clang that are supported.
if [ $# = 0 ]; then
  set -- g++-11 clang++-16
  extra_packages=(g++-11 clang-16)
fi
source "$(dirname "$0")/setup.sh"
cmake --build build --target scenarios standin

for compiler in "$@"; do
  tree=build/compilers/$(basename "$compiler")
  cmake -S . -B "$tree/cmake" -G Ninja -DLAYERDIFF_TESTS=ON -DCMAKE_CXX_COMPILER="$compiler" \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DPython3_EXECUTABLE="$(command -v python3)" --log-level=WARNING >/dev/null
  cmake --build "$tree/cmake" --target layerdiff layerdiff_shim layerdiff_core layerdiff_arrays unit_tests
  "$tree/cmake/tests/unit_tests" --gtest_brief=1
  # The programs under test stay those of the usual compiler, as a user's would.
  ln -sfn cmake/bin cmake/lib ../../tests "$tree"
  CXX=$compiler LAYERDIFF_CACHE=$PWD/$tree/cache LAYERDIFF_BUILD=$tree \
    python -m pytest -q tests/record/test_{release,hook,devices}.py
done
echo "Passed with: $*"
