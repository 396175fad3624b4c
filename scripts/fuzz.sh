#!/usr/bin/env bash
# Fuzzes the trace reader under ASan and UBSan: fuzz.sh [--full] [LIBFUZZER_FLAG...]
#
# It runs for a minute, or for 20 with --full. CLANG may name a Clang 16 or later, with its runtime.
[ -n "${CLANG:-}" ] || extra_packages=(clang-19 libclang-rt-19-dev llvm-19)  # the last names a crash's frames
source "$(dirname "$0")/setup.sh"

seconds=60
[ "${1:-}" != --full ] || { seconds=1200 && shift; }

cmake --build build --target layerdiff layerdiff_core layerdiff_shim
cmake -S . -B build/fuzz -G Ninja -DLAYERDIFF_TESTS=ON -DPython3_EXECUTABLE="$(command -v python3)" \
  -DCMAKE_CXX_COMPILER="${CLANG:-clang++-19}" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
  -DCMAKE_BUILD_TYPE=None --log-level=WARNING \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
cmake --build build/fuzz --target fuzz_reader fuzz_seeds

cd build/fuzz
mkdir -p corpus
PYTHONPATH=../lib/layerdiff/python python ../../tests/fuzz/record_seeds.py traces
tests/fuzz/fuzz_seeds corpus traces/* ../../tests/format1/*/
tests/fuzz/fuzz_reader -max_total_time="$seconds" -timeout=20 -rss_limit_mb=2048 "$@" corpus
