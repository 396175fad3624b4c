#!/usr/bin/env bash
# Runs the tests of llama.cpp and whisper.cpp with their heavy cases: pretrained models, and every planted fault in
# both types. Arguments go to pytest.
source "$(dirname "$0")/setup.sh"
cmake --build build
OMP_WAIT_POLICY=passive python -m pytest --numprocesses "$CMAKE_BUILD_PARALLEL_LEVEL" --dist worksteal -m '' \
  tests/ggml_runtime "tests/cli/test_docs.py::test_a_walk_through_runs_and_prints_what_it_shows[ggml]" "$@"
