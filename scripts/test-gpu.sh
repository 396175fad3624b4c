#!/usr/bin/env bash
# Builds and runs the GPU tests and benchmark with no network, and fails if there is no CUDA device.
#
#   scripts/test-gpu.sh [PREFIX]
#
# Needs CMake, g++, and a python3 with PyTorch. PREFIX holds whatever else the system lacks: include/, lib/,
# and pytest in python/. `scripts/pack-dependencies.sh PREFIX` makes one. The benchmark also needs timm,
# transformers, and its two models in the Hugging Face cache.
set -euo pipefail
prefix=$(realpath "${1:-/usr}")
cd "$(dirname "$0")/.."
export PYTHONPATH="$prefix/python${PYTHONPATH:+:$PYTHONPATH}"
device=${LAYERDIFF_TEST_DEVICE:-cuda}
python3 -c 'import sys, torch; torch.zeros(1, device=sys.argv[1])' "$device" 2>/dev/null || {
  echo "PyTorch cannot use the device '$device' here" >&2
  exit 1
}
cmake -S . -B build-gpu -DLAYERDIFF_TESTS=ON -DCMAKE_PREFIX_PATH="$prefix" -DPython3_EXECUTABLE="$(command -v python3)"
cmake --build build-gpu -j "$(nproc)" --target layerdiff layerdiff_shim layerdiff_core scenarios
LAYERDIFF_BUILD=build-gpu python3 -m pytest tests/record/test_devices.py -k "on_$device"
PATH="$PWD/build-gpu/bin:$PATH" PYTHONPATH="$PWD/build-gpu/lib/layerdiff/python:$PYTHONPATH" \
  python3 -m benchmarks recording_gpu
