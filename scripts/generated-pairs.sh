#!/usr/bin/env bash
# Scores layerdiff on random models and their ports. See --help.
source "$(dirname "$0")/setup.sh"
cmake --build build --target layerdiff layerdiff_core layerdiff_onnx standin >&2
PYTHONPATH=tests:build/lib/layerdiff/python exec python -m generated "$@"
