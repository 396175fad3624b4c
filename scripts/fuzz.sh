#!/usr/bin/env bash
# Fuzzes the trace reader under ASan and UBSan, for 20 minutes. Arguments go to libFuzzer.
# It needs Clang 16 or later with its runtime: apt-get install clang-19 libclang-rt-19-dev, or set CLANG.
source "$(dirname "$0")/setup.sh"
cmake --build build --target layerdiff layerdiff_core layerdiff_shim
cmake -S . -B build/fuzz -G Ninja -DLAYERDIFF_TESTS=ON -DPython3_EXECUTABLE="$(command -v python3)" \
  -DCMAKE_CXX_COMPILER="${CLANG:-clang++-19}" -DCMAKE_BUILD_TYPE=None --log-level=WARNING \
  -DCMAKE_CXX_FLAGS="-O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all"
cmake --build build/fuzz --target fuzz_reader fuzz_seeds

cd build/fuzz
mkdir -p corpus
PYTHONPATH=../lib/layerdiff/python python ../../tests/fuzz/record_seeds.py traces
tests/fuzz/fuzz_seeds corpus traces/* ../../tests/format1/*/
tests/fuzz/fuzz_reader -max_total_time=1200 -timeout=20 -rss_limit_mb=2048 "$@" corpus
