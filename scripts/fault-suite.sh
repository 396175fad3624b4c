#!/usr/bin/env bash
# Scores layerdiff on planted mistakes and on correct ports. See --help.
source "$(dirname "$0")/setup.sh"
cmake --build build --target layerdiff layerdiff_shim layerdiff_core suite_port standin >&2
PYTHONPATH=tests:build/lib/layerdiff/python exec python -m fault_suite --layerdiff build/bin/layerdiff \
  --port build/tests/fault_suite/suite_port --work build/fault-suite "$@"
