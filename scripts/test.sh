#!/usr/bin/env bash
# Builds everything and runs every test. Arguments go to pytest.
source "$(dirname "$0")/setup.sh"
cmake --build build
ctest --test-dir build --output-on-failure
python -m pytest "$@"
