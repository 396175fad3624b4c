#!/usr/bin/env bash
# Builds layerdiff, installs its peers, and runs the benchmark: benchmark.sh [--full] [SECTION...]
source "$(dirname "$0")/setup.sh"
cmake --build build --target layerdiff layerdiff_shim layerdiff_core layerdiff_onnx layerdiff_ggml codec_driver scenarios >&2

# The peers get an environment on top of the tests', so that what they require cannot change a test.
peers=$(python -c 'import sys; print(sys.prefix)')-peers
if ! cmp -s benchmarks/requirements.txt "$peers/requirements.txt"; then
  echo "Installing the peers in $peers" >&2
  python -m venv --clear --without-pip "$peers"
  python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
    >"$("$peers/bin/python" -c 'import site; print(site.getsitepackages()[0])')/tests.pth"
  torch_version=$(python -c 'import importlib.metadata as m; print(m.version("torch"))')
  "$peers/bin/python" -m pip install --quiet "torch==$torch_version" -r benchmarks/requirements.txt >&2
  cp benchmarks/requirements.txt "$peers/"
fi
PATH="$PATH:$development_cache/llama.cpp-9222/bin" PYTHONPATH="$PWD/build/lib/layerdiff/python" "$peers/bin/python" -m benchmarks "$@"
