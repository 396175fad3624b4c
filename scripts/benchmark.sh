#!/usr/bin/env bash
# Builds layerdiff, installs its peers, and runs the benchmark. Arguments name its sections.
source "$(dirname "$0")/setup.sh"
pip install --quiet -r benchmarks/requirements.txt
cmake --build build --target all codec_driver >&2
PYTHONPATH="$PWD/build/lib/layerdiff/python" python -m benchmarks "$@"
