#!/usr/bin/env bash
# Builds layerdiff and tests it on a GPU, with no network and within 9 minutes. The most telling stage is first.
#
#   scripts/test-gpu.sh FOLDER [tests] [pairs] [benchmark] [faults]
#
# It needs CMake, g++, a python3 with PyTorch, and the FOLDER that scripts/pack-dependencies.sh makes. A stage
# that runs out of time has failed; name it to run it alone. LAYERDIFF_TEST_DEVICE=cuda_standin rehearses on a CPU.
set -euo pipefail
prefix=$(realpath "${1:?usage: test-gpu.sh FOLDER [STAGE...]}") && shift
[ $# -gt 0 ] || set -- tests pairs benchmark faults
cd "$(dirname "$0")/.."
deadline=530  # seconds
export LAYERDIFF_TEST_DEVICE=${LAYERDIFF_TEST_DEVICE:-cuda} LAYERDIFF_BUILD=build-gpu OMP_WAIT_POLICY=passive
export PYTHONPATH=$PWD/build-gpu/python:$PWD/build-gpu/lib/layerdiff/python:$PWD/tests PATH=$PWD/build-gpu/bin:$PATH
workers=$((($(nproc) + 1) / 2))
export workers prefix

build() {
  [ -d build-gpu/python ] || for wheel in "$prefix"/wheels/*.whl; do python3 -m zipfile -e "$wheel" build-gpu/python; done
  cmake -S . -B build-gpu -DLAYERDIFF_TESTS=ON -DCMAKE_PREFIX_PATH="$prefix" -DPython3_EXECUTABLE="$(command -v python3)"
  cmake --build build-gpu -j "$(nproc)" --target gpu_tests
}

tests() {
  python3 -m pytest -q --numprocesses "$workers" -k on_cuda tests/record/test_devices.py tests/verdict/test_device_operators.py
}

pairs() { python3 -m generated --device "$LAYERDIFF_TEST_DEVICE" --first 200000 --count "$((25 * workers))"; }

benchmark() {
  [ "$LAYERDIFF_TEST_DEVICE" = cuda ] || export LAYERDIFF_TEST_DEVICE=cpu
  python3 -m benchmarks recording_gpu
}

faults() {
  printf '%s\n' resnet18-nn-{'[a-i]','[j-z]'} resnet18-{scripted,traced} resnet50-{nn,'[st]'} recurrent-{nn,'[st]'} |
    xargs -P "$workers" -I PART python3 -m fault_suite --offline --device "$LAYERDIFF_TEST_DEVICE" --seed 1225 \
      --only PART --layerdiff layerdiff --port build-gpu/tests/fault_suite/suite_port --work build-gpu/faults/PART
}

export -f build tests pairs benchmark faults
in_time() { [ $SECONDS -lt $deadline ] && timeout --kill-after 5 $((deadline - SECONDS)) bash -euo pipefail -c "$1"; }

for stage in "$@"; do
  [[ $stage =~ ^(tests|pairs|benchmark|faults)$ ]] || { echo "There is no stage '$stage'" >&2 && exit 2; }
done
[ "$LAYERDIFF_TEST_DEVICE" != cuda ] || python3 -c 'import torch; torch.zeros(1, device="cuda")' 2>/dev/null || {
  echo "PyTorch cannot use a CUDA device here" >&2
  exit 1
}
mkdir -p build-gpu
in_time build >build-gpu/build.log 2>&1 || { tail -n 40 build-gpu/build.log >&2 && exit 1; }
summary="built after $SECONDS s" status=0
for stage in "$@"; do
  outcome=passed
  in_time "$stage" || outcome=FAILED status=1
  [ $outcome = passed ] || [ $SECONDS -lt $deadline ] || outcome="RAN OUT OF TIME"
  summary+=$'\n'"$stage $outcome after $SECONDS s"
done
echo "$summary"
exit $status
