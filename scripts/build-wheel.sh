#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel for x86-64: build-wheel.sh [DIRECTORY]. It needs micromamba, and nothing else.
set -euo pipefail
output=$(realpath -m "${1:-dist}")
cd "$(dirname "$0")/.."
tools=${XDG_CACHE_HOME:-$HOME/.cache}/layerdiff-dev/manylinux-2
if [ ! -x "$tools/new/bin/auditwheel" ]; then
  create=(micromamba create --quiet --yes --override-channels --channel conda-forge --prefix)
  "${create[@]}" "$tools/old" --no-deps libstdcxx-ng=7.5
  "${create[@]}" "$tools/new" gxx_impl_linux-64=12 sysroot_linux-64=2.28 cmake ninja patchelf python=3.12 pip \
    cli11 fmt=9 libzip nlohmann_json xxhash zstd-static
  # Later builds of protobuf need a newer libstdc++ than manylinux has.
  micromamba install --quiet --yes --override-channels --channel conda-forge --prefix "$tools/new" --no-deps \
    libprotobuf=3.13.0.1
  # This compiler would have every library search its own directory.
  sed -i 's/%{!static:-rpath [^}]*}//' "$tools"/new/lib/gcc/*/*/specs
  "$tools/new/bin/python" -m pip install --quiet auditwheel
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The hook shares exceptions and `operator new` with its host, so it has to use the host's libstdc++. Only what
# the oldest one allowed lacks is linked in.
compiler=$tools/new/bin/x86_64-conda-linux-gnu-g++
echo "INPUT($tools/old/lib/libstdc++.so.6 $("$compiler" -print-file-name=libstdc++.a))" >"$work/libstdc++.so"
export PATH=$tools/new/bin:$PATH
CXX=$compiler LDFLAGS="-L$work" python -m pip wheel --quiet --wheel-dir "$work" . \
  --config-settings cmake.define.CMAKE_PREFIX_PATH="$tools/new" \
  --config-settings cmake.define.ZSTD_LIBRARY="$tools/new/lib/libzstd.a"
LD_LIBRARY_PATH=$tools/new/lib auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "$output" "$work"/*.whl
