#!/usr/bin/env bash
# Tests one build of layerdiff with several PyTorch releases: test-versions.sh [--full] [RELEASE...]
#
# A release is a version on PyPI, `newest`, or the directory of an environment that has PyTorch and pytest.
# Traces from each are compared with those from each of the others.
# The short form does the main job with an old release and the tests' own. --full takes five releases, and
# adds the tests of the hook, of Python and of verdicts. --quick does the main job alone with those five.
source "$(dirname "$0")/setup.sh"
shopt -s inherit_errexit

own_release=$(python3 -c 'import importlib.metadata as m; print(m.version("torch").split("+")[0])')
releases=(2.5.1 2.9.1 2.11.0 2.13.0 newest)
selection=(tests/record/test_release.py)
case ${1:-} in
  --full) selection+=(tests/record/test_{hook,hosts,python}.py tests/verdict/test_verdict.py) && shift ;;
  --quick) shift ;;
  *) releases=(2.5.1 "$own_release") ;;
esac
[ $# -gt 0 ] || set -- "${releases[@]}"

# Prints the directory of an environment with this release, which it installs if need be.
environment_for() {
  local release=$1 directory
  [ ! -d "$release" ] || { realpath "$release" && return; }
  [ "$release" != newest ] || release=$(pip index versions torch 2>/dev/null | sed -n '1s/.*(\(.*\))/\1/p')
  [ "$release" != "$own_release" ] || { dirname "$(dirname "$(command -v python3)")" && return; }
  directory=$development_cache/t$release
  if [ ! -x "$directory/bin/pytest" ]; then
    echo "Installing PyTorch $release in $directory" >&2
    python3 -m venv --without-pip "$directory"
    local install=(pip --python "$directory/bin/python" install --quiet --no-compile --no-cache-dir)
    "${install[@]}" --no-deps "torch==$release" >&2
    # `import torch` loads the CUDA libraries even on a CPU, but not Triton.
    sed -n '/triton/d; /extra ==/d; s/^Requires-Dist: //p' "$directory"/lib/*/site-packages/torch-*.dist-info/METADATA |
      "${install[@]}" --no-warn-conflicts -r /dev/stdin numpy pytest >&2
  fi
  echo "$directory"
}

# Builds the test programs for this interpreter's PyTorch, and prints a tree that has them beside build/'s product.
test_programs_for() {
  local tree
  [ "$1" != "$(command -v python3)" ] || { echo build && return; }
  tree=build/versions/$(cksum <<<"$1" | cut -d' ' -f1)
  cmake -S . -B "$tree/cmake" -G Ninja -DLAYERDIFF_TESTS=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
    -DPython3_EXECUTABLE="$1" --log-level=WARNING >/dev/null
  cmake --build "$tree/cmake" --target scenarios >&2
  ln -sfn ../../bin ../../lib cmake/tests "$tree"
  echo "$tree"
}

cmake --build build --target layerdiff layerdiff_shim layerdiff_core scenarios
traces=$PWD/build/versions/traces
rm -rf "$traces" && mkdir -p "$traces"

failed=()
for release in "$@"; do
  python=$(environment_for "$release")/bin/python3
  tree=$(test_programs_for "$python")
  LAYERDIFF_BUILD=$tree LAYERDIFF_RELEASE_TRACES=$traces "$python" -m pytest -q -p torchscript "${selection[@]}" ||
    failed+=("$release")
done
[ ${#failed[@]} = 0 ] || { echo "Failed with: ${failed[*]}" >&2 && exit 1; }
echo "Passed with: $*"
