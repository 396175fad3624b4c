#!/usr/bin/env bash
# Runs tests under the sanitizers: sanitize.sh [--full] [PYTEST_ARGUMENT...]
#
# ASan and UBSan get the unit tests and those of verdicts, damaged traces and ONNX's table, and TSan the unit tests that
# have threads. --full takes 1,000 seeded corruptions in place of 30.
source "$(dirname "$0")/setup.sh"

selection=(tests/verdict/test_verdict.py tests/formats/test_damage.py tests/onnx_runtime/test_table.py)
[ "${1:-}" != --full ] || { selection+=(-m 'slow or not slow') && shift; }

configure() {
  cmake -S . -B "build/$1" -G Ninja -DLAYERDIFF_TESTS=ON -DPython3_EXECUTABLE="$(command -v python3)" \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$2" --log-level=WARNING
}

configure thread "-g1 -fsanitize=thread"
cmake --build build/thread --target recorder_tests
setarch -R build/thread/tests/unit/recorder_tests --gtest_brief=1  # TSan needs a fixed address layout

configure address "-g1 -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined -fno-sanitize-recover=all"
cmake --build build/address --target unit_tests layerdiff replay_nodes
build/address/tests/unit_tests --gtest_brief=1

# The hook runs inside programs that were built without a sanitizer, so it is the ordinary one.
cmake --build build --target layerdiff layerdiff_arrays layerdiff_core layerdiff_shim
cp -a build/lib build/address/
# A sanitizer's own exit status, 1, would pass for "diverged". LibTorch keeps what it allocates.
ASAN_OPTIONS=abort_on_error=1:detect_leaks=0 UBSAN_OPTIONS=abort_on_error=1 LAYERDIFF_SANITIZED=1 \
  LAYERDIFF_BUILD=build/address python -m pytest "${selection[@]}" "$@"
